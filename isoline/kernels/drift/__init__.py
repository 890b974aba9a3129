"""The drift test's compiled steps. Start reading at `feed.py`, which follows one event."""
