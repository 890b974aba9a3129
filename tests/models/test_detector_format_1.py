"""Detectors that release 0.1.0 saved after the first rows of these streams open ready to go on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from isoline import LevelSetDetector

SAVED = Path(__file__).parents[1] / "saved/v1/detectors"
CASES = {
    "independent": ({}, 20_000),
    "wandering": ({"alarm_rate": 0.002, "lags": 1}, 5000),
    "total": ({}, 3000),
    "daily": ({"seasonality": "day", "time": "t"}, 2000),
    "categories": ({"categorical": ["shop"]}, 3000),
    "young": ({}, 40),
}


def stream(name, rows):
    """With a spike in its last row. NumPy promises never to change these draws."""
    a, b = np.random.RandomState(0).normal(size=(rows, 2)).T
    table = pd.DataFrame({"a": a, "b": b})
    if name == "wandering":
        table["a"] = 30 * table["a"].ewm(alpha=0.01).mean()
    if name == "total":
        table["a"] = (100 + a).cumsum()
    if name == "daily":
        table["t"] = 1_700_000_000 + 600 * table.index
        table["a"] += 20 * np.sin(table["t"] * 2 * np.pi / 86_400)
    if name == "categories":
        table["shop"] = (table.index % 5).astype(str)
        table["a"] += 100 * (table.index % 5)
    table.loc[rows - 1, "a"] += 25
    return table


@pytest.mark.parametrize("name", CASES)
def test_a_detector_of_format_1_goes_on_with_no_new_warm_up(name):
    options, rows = CASES[name]
    detector = LevelSetDetector.from_bytes((SAVED / f"{name}.isoline").read_bytes())
    assert {option: getattr(detector, option) for option in options} == options
    result = detector.process_many(stream(name, rows + 600)[rows:])
    assert result.ready.all()
    assert result.alarm[-1]
    assert result.alarm.sum() <= 6
    assert (result.urgencies[:-1] < 3).all()
    assert rows <= detector.last_fit.n <= rows + 600
    assert LevelSetDetector.from_bytes(detector.to_bytes()).to_bytes() == detector.to_bytes()
