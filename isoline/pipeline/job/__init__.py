"""The job file: its settings, and loading it."""
