"""`isoline run` on Kafka and Pub/Sub. Start reading at `run.py`."""
