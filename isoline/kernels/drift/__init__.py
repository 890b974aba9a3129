"""The drift test's compiled steps. Start reading at `sketch.py`."""
