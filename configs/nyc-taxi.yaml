# Half-hourly taxi passengers in New York: realKnownCause/nyc_taxi.csv of the Numenta Anomaly Benchmark.
# Put the file in data/, then: isoline run configs/nyc-taxi.yaml
source: {path: data/nyc_taxi.csv}
time: timestamp
detector:
  seasonality: week   # The file's times are local, with no zone, so the default of UTC reads them as they stand.
  alarm_rate: 0.005   # One half hour in four days.
output: {path: out}
