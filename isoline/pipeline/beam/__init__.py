"""`isoline run`: a job as a Beam pipeline. Start reading at `run.py`."""
