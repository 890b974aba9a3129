"""The detector's compiled steps. Start reading at `stream.py`."""
