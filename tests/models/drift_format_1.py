"""The drift models in `FOLDER`, which format 1 saved, and the stream that they saw."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

FOLDER = Path(__file__).parents[1] / "saved" / "v1" / "drift"

# Options, whether it was pinned to events 50,000 to 52,000, and the events that it saw.
MODELS = {
    "new": ({}, False, 0),
    "sampling": ({}, False, 300),
    "learning": ({"window": 700}, False, 610),
    "learned": ({"window": 256, "false_alarm_rate": 0.0001, "seed": 7}, False, 3003),
    "pinned": ({}, True, 700),
    "timed": ({"window": "4h", "time": "t", "lags": 1, "categorical": ["shift"]}, False, 3003),
}


def stream(start, end, options):
    """From a hash, so that it never changes with a library's generators."""
    digests = b"".join(hashlib.sha256(b"%d" % i).digest() for i in range(start, end))
    uniform = (np.frombuffer(digests, "<u4").reshape(-1, 8) + 0.5) / 2**32
    table = pd.DataFrame({"b": 50 + 5 * ndtri(uniform[:, 0]), "a": ndtri(uniform[:, 1])})
    if "time" in options:
        table["t"] = 1_700_000_000 + 60 * np.arange(start, end)
        table["shift"] = np.where(uniform[:, 2] < 0.7, "day", "night")
    return table
