"""`isoline watch`: a job on one machine, live, with no runner. Start reading at `command.py`."""
