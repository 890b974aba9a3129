"""The `isoline` command. Start reading at `main.py`."""
