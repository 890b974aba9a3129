# A streaming job on Dataflow, from and to Pub/Sub. Put in your project and bucket, then:
#   isoline check configs/dataflow-streaming.yaml    (offline, no credentials)
#   isoline run configs/dataflow-streaming.yaml      (add --update to replace the running job)
source:
  pubsub:
    subscription: projects/my-project/subscriptions/telemetry
key: machine
time: timestamp
features: [temperature, pressure, vibration]
detector:
  alarm_rate: 0.001
# Saved by dataflow-batch.yaml. Without this line, each key warms up on its first events.
start_from: gs://my-bucket/isoline/models
output:
  path: gs://my-bucket/isoline/live
  pubsub:
    topics:
      alarms: projects/my-project/topics/alarms
      incidents: projects/my-project/topics/incidents
beam:
  runner: DataflowRunner
  project: my-project
  region: europe-west1
  temp_location: gs://my-bucket/temp
  job_name: isoline-live
  max_num_workers: 10
