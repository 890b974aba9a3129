# A batch job on Dataflow, from and to Cloud Storage. Put in your project and bucket, then:
#   isoline check configs/dataflow-batch.yaml    (offline, no credentials)
#   isoline run configs/dataflow-batch.yaml
source:
  path: gs://my-bucket/telemetry/*.parquet
key: machine
time: timestamp
features: [temperature, pressure, vibration]
detector:
  alarm_rate: 0.001
output:
  path: gs://my-bucket/isoline/history
  format: parquet
# The streaming job starts from these models, and so needs no warm-up.
save_models: gs://my-bucket/isoline/models
beam:
  runner: DataflowRunner
  project: my-project
  region: europe-west1
  temp_location: gs://my-bucket/temp
  job_name: isoline-history
  max_num_workers: 10
