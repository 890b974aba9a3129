# Half-hourly taxi passengers in New York: realKnownCause/nyc_taxi.csv of the Numenta Anomaly Benchmark.
# Put the file in data/, then: isoline run configs/nyc-taxi.yaml
source: {path: data/nyc_taxi.csv}
time: timestamp
output: {path: out}
