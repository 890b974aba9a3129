"""L2Drift's interfaces, windows and saved state."""

import copy
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng
from river import base, checks, datasets, forest

from benchmarks.drift_streams import usual
from isoline import L2Drift
from isoline.models.events.rows import Rows
from isoline.models.state import StateError, pack

NAMES = tuple("abcde")
HOUR = 3_600_000_000


def messy(seed, n=4000):
    """Gaps, empty rows, a constant, counts, a feature that comes late, two jumps, and uneven times."""
    rng = default_rng(seed)
    values = rng.normal(size=(n, 5))
    values[:, 1], values[:, 2] = 7.0, rng.poisson(2, n)
    values[: rng.integers(n), 4] = np.nan
    for at in rng.integers(600, n, 2):
        values[at:, 0] += 4
    values[rng.random((n, 5)) < 0.05] = np.nan
    values[rng.random(n) < 0.02] = np.nan
    values[rng.random(n) < 0.01, 3] = np.inf
    seconds = rng.choice([-20, 0, 15, 30, 9000], n, p=[0.05, 0.15, 0.5, 0.299, 0.001]).cumsum()
    return Rows(NAMES, values, (1_700_000_000 + seconds) * 1_000_000)


def one_by_one(detector, events):
    windows = []
    for n, event in enumerate(events, 1):
        before = detector.last_window
        detector.update(event)
        closed = detector.last_window is not before
        assert detector.drift_detected == (closed and detector.last_window.drift)
        if closed:
            assert detector.last_window.seen == n
            windows.append(detector.last_window)
    return windows


def as_events(rows):
    for values, time in zip(rows.values.tolist(), rows.times.tolist(), strict=True):
        present = [(name, value) for name, value in zip(rows.names, values, strict=True) if value == value]
        yield dict(reversed(present)) | {"t": time // 1_000_000}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    window=st.sampled_from([32, 100, 512, 700, "2m", "1h", "4h"]),
    cuts=st.lists(st.integers(0, 4000), max_size=30),
    pinned=st.booleans(),
    lags=st.sampled_from([0, 0, 2]),
)
def test_loop_chunks_and_restore_agree(seed, window, cuts, pinned, lags):
    def new():
        detector = L2Drift(window, time="t", lags=lags)
        return detector.pin(messy(seed + 1)[:600]) if pinned else detector

    rows = messy(seed)
    expected = new().update_many(rows)
    assert expected
    assert one_by_one(new(), as_events(rows)) == expected
    detector, windows, cuts = new(), [], [0, *sorted(cuts), len(rows)]
    for start, stop in pairwise(cuts):
        windows += detector.update_many(rows[start:stop])
        restored = L2Drift.from_bytes(detector.to_bytes())
        assert (restored.last_window, restored.drift_detected) == (
            detector.last_window,
            detector.drift_detected,
        )
        detector = restored
    assert windows == expected


def test_the_first_window_is_the_reference_and_the_rest_tile():
    windows = L2Drift().update_many(usual(default_rng(0), 2100))
    assert [(w.start, w.end, w.seen, w.time) for w in windows] == [
        (end - 512, end, end, None) for end in (1024, 1536, 2048)
    ]


def test_scalars_arrays_and_tables_agree():
    values = default_rng(0).normal(size=3000) + 3 * (np.arange(3000) > 1500)
    expected = L2Drift().update_many(values)
    assert sum(window.drift for window in expected) == 1
    assert one_by_one(L2Drift(), values) == expected == L2Drift().update_many(values[:, None])
    named = one_by_one(L2Drift(), ({"x": value} for value in values))
    assert [window.l2 for window in named] == [window.l2 for window in expected]
    for table in pd.DataFrame, pl.DataFrame, pa.table:
        assert L2Drift().update_many(table({"x": values})) == named


def test_windows_of_time_end_on_the_clock():
    times = pd.date_range("2024-01-01", periods=4000, freq="10s", tz="UTC")
    table = pd.DataFrame({"t": times, "x": default_rng(0).normal(size=4000)})
    windows = L2Drift(timedelta(hours=1), time="t").update_many(table)
    midnight = int(datetime(2024, 1, 1, tzinfo=UTC).timestamp()) * 1_000_000
    assert [(w.start, w.end, w.seen, w.time) for w in windows] == [
        (360 * hour - 360, 360 * hour, 360 * hour + 1, midnight + hour * HOUR) for hour in range(2, 12)
    ]


def test_a_sparse_window_of_time_stays_open_until_it_can_be_tested():
    rows = Rows(("x",), default_rng(0).normal(size=(400, 1)), np.arange(400) * HOUR // 5)
    assert {w.end - w.start for w in L2Drift("1h").update_many(rows)} == {20}


def test_a_new_feature_is_no_drift_and_is_then_watched():
    rows = default_rng(0).normal(size=(6000, 2))
    rows[:1500, 1] = np.nan
    rows[4000:, 1] += 3
    (window,) = (w for w in L2Drift().update_many(rows) if w.drift)
    assert 4000 < window.end <= 4064 and next(iter(window.contributions)) == 1


@pytest.mark.parametrize(("before", "after"), [(5.0, 5.5), (0.0, 1.0), (None, np.nan), (None, 0.0)])
def test_a_constant_that_moves_or_a_sensor_that_stops_is_drift(before, after):
    rows = usual(default_rng(0), 4000)
    if before is not None:
        rows[:, 3] = before
    rows[2000:, 3] = after
    (window,) = (w for w in L2Drift().update_many(rows) if w.drift)
    assert 2000 < window.end <= 2128 and next(iter(window.contributions)) == 3


@pytest.mark.parametrize("value", [0.0, 1e9 + 0.1])
def test_a_constant_stream_is_quiet(value):
    windows = L2Drift().update_many(np.full((3000, 3), value))
    assert windows and all(w.l2 < 0.01 and w.p_value > 0.5 for w in windows)


def test_empty_events_are_counted_but_not_learned():
    detector = L2Drift()
    assert one_by_one(detector, [{}, None, {"a": None}, {"a": "?"}] * 256) == []
    assert [w.end for w in detector.update_many(pd.DataFrame({"a": default_rng(0).random(1024)}))] == [2048]


def test_a_change_in_the_mix_of_categories_names_the_field():
    rng = default_rng(0)
    kinds = [
        *rng.choice(list("abc"), 3000, p=[0.6, 0.3, 0.1]),
        *rng.choice(list("abc"), 1000, p=[0.2, 0.3, 0.5]),
    ]
    table = pd.DataFrame({"kind": kinds, "x": rng.normal(size=4000)})
    window = next(w for w in L2Drift(categorical=["kind"]).update_many(table) if w.drift)
    assert window.end > 3000 and next(iter(window.contributions)) == "kind"


def test_lags_show_a_change_in_rhythm():
    noise = default_rng(0).normal(size=4001)
    values = np.concatenate([noise[:3000], (noise[3001:] - noise[3000:-1]) / np.sqrt(2)])
    assert not any(w.drift for w in L2Drift().update_many(values))
    assert [w.end > 3000 for w in L2Drift(lags=1).update_many(values) if w.drift] == [True]


def test_seasonality_shows_a_shift_that_the_cycle_hides():
    steps = np.arange(96 * 60)
    values = (
        10 * np.sin(steps * 2 * np.pi / 96) + default_rng(0).normal(size=len(steps)) + 2 * (steps >= 5000)
    )
    rows = Rows(("x",), values[:, None], steps * HOUR // 4)
    assert not any(w.drift for w in L2Drift().update_many(rows))
    ends = [w.end for w in L2Drift(seasonality="day", time="t").update_many(rows) if w.drift]
    assert ends and 5000 < ends[0] < 5200


def test_state_is_small_and_does_not_grow():
    detector, rng = L2Drift(), default_rng(0)
    for n in 5000, 500_000:
        detector.update_many(usual(rng, n))
        state = detector.get_state()
        assert len(detector.to_bytes()) < 22_000
        assert len(pack("", {name: part for name, part in state.items() if name != "fitted"})) < 13_000


def test_the_fitted_part_changes_only_with_the_revision():
    detector, rows, saved = L2Drift(), messy(0), {}
    for start in range(0, len(rows), 50):
        state = detector.get_state()
        fitted = pack("", state["fitted"])
        assert saved.setdefault(detector.revision, fitted) == fitted
        L2Drift.from_state(state).update_many(rows[start:])
        detector.update_many(rows[start : start + 50])
        assert pack("", state["fitted"]) == fitted
    assert 1 < len(saved) < 20


def test_damaged_bytes_are_refused():
    with pytest.raises(StateError, match="damaged"):
        L2Drift.from_bytes(L2Drift().to_bytes()[:-1])


def test_a_copy_is_independent_and_a_clone_is_new():
    detector, rows = L2Drift(256, seed=3), usual(default_rng(0), 2000)
    first = detector.update_many(rows)
    assert copy.deepcopy(detector).update_many(rows) == detector.update_many(rows)
    assert detector.clone().update_many(rows) == first


@pytest.mark.parametrize("check", list(checks.yield_checks(L2Drift())), ids=lambda check: check.__name__)
def test_river_checks(check):
    check(L2Drift())


def test_it_serves_as_the_drift_detector_of_a_river_model():
    assert isinstance(L2Drift(), base.DriftDetector)
    model = forest.ARFClassifier(
        n_models=2, drift_detector=L2Drift(256), warning_detector=L2Drift(256), seed=0
    )
    for n, (x, y) in enumerate(datasets.Bananas().take(3500)):
        model.learn_one(x, y != (n > 3000))
    assert model.n_drifts_detected() > 0


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: L2Drift(8), "window: 8 is not a window"),
        (lambda: L2Drift("1 fortnight"), "such as 30s"),
        (lambda: L2Drift(false_alarm_rate=0), "false_alarm_rate"),
        (lambda: L2Drift("1h").update({"x": 1}), "name their field with time="),
        (lambda: L2Drift("1h", time="t").update({"x": 1}), "'t' is missing"),
        (lambda: L2Drift("1h").update_many(np.ones((3, 2))), "needs a time in every row"),
        (lambda: L2Drift().pin(np.ones((199, 2))), "needs 200 rows with a value, not 199"),
        (lambda: L2Drift().update([1.0, 2.0]), "a dict or a number, not list"),
        (lambda: L2Drift().update_many([{"x": 1}]), "2-D"),
    ],
)
def test_mistakes_get_a_clear_error(act, message):
    with pytest.raises((ValueError, TypeError), match=message):
        act()
