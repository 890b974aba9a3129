# Space Shuttle telemetry that comes with river: 49,097 rows of 9 sensors, 7% of them labelled anomalous.
source:
  dataset: Shuttle

# The detector never sees the label. The report rates the alarms against it.
label: target

detector:
  alarm_rate: 0.01

output:
  path: out
