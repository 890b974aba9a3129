# Space Shuttle telemetry that comes with river: 49,097 rows of 9 sensors, 7% of them labelled anomalous.
source:
  dataset: Shuttle

# The detector never sees the label. The summary and the report rate the alarms against it.
label: target

# Anomalies are common in this stream, so flag about as many rows, and keep the least likely out of the fits.
detector:
  alarm_rate: 0.07
  contamination: 0.1

output:
  path: out
