"""The classifier's compiled steps. Start reading at `classifying.py`."""
