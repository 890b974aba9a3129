"""`StreamMonitor` in a notebook: many keys, data frames, saving, and references."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline import LevelSetDetector, StreamMonitor
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.state import StateError, pack, unpack
from tests.models.streams import (
    KINDS,
    SPEC,
    START,
    assert_same_records,
    machine_events,
    plain_records,
    records_of,
)

FORMAT_1 = Path(__file__).parents[1] / "saved" / "v1" / "models"


def noise(rows, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 2)), columns=["a", "b"])


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([3, 40, 5000]))
def test_a_keys_records_do_not_depend_on_other_keys_or_on_cuts(seed, size):
    events = machine_events(keys=3, rows=300, seed=seed)
    for i, event in enumerate(events):  # The keys start at different times, and differ in their features.
        event |= {"m0": {}, "m1": {"c": None}, "m2": {"d": event["a"] ** 2} if i > 400 else {}}[
            event["machine"]
        ]
    events = [event for event in events if event["t"] - START >= 7 * int(event["machine"][1])]
    monitor = StreamMonitor(**SPEC)
    parts = [monitor.process(events[start : start + size]) for start in range(0, len(events), size)]
    alone = [plain_records([e for e in events if e["machine"] == key], **SPEC) for key in monitor.monitors]
    expected = {kind: [record for each in alone for record in each[kind]] for kind in KINDS}
    assert_same_records(records_of(*parts, monitor.finish()), expected)


def test_every_record_shows_each_column_of_the_key():
    events = [event | {"site": "a|b", "id": 7} for event in machine_events(keys=1)]
    for records in plain_records(events, **SPEC | {"key": ["site", "machine", "id"]}).values():
        assert {(r["site"], r["machine"], r["input_id"]) for r in records} == {("a|b", "m0", "7")}


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_results_convert_to_the_callers_frame_in_its_order(form):
    events = machine_events()[::-1]
    results = StreamMonitor(**SPEC).process(table := form(events))
    frames = {kind: results.to_frame(kind) for kind in (*KINDS, "rejected")}
    assert {type(frame) for frame in frames.values()} == {type(table)}
    assert [len(frames[kind]) for kind in KINDS] == [len(getattr(results, kind)) for kind in KINDS]
    scores = pa.table(frames["scores"]).to_pylist()
    assert [(s["key"], s["time"].timestamp()) for s in scores] == [(e["machine"], e["t"]) for e in events]
    assert {s["id"]: s["causes"] for s in scores if s["alarm"]} == {
        a["id"]: a["causes"] for a in results.alarms
    }
    assert scores[0]["cause"] == "c"


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_datetime_index_is_the_time_and_comes_back(zone):
    frame = noise(300).set_axis(pd.date_range("2026-01-05", periods=300, freq="min", tz=zone))
    frame.iloc[5] = np.nan
    results = StreamMonitor().process(frame)
    assert results.scores == StreamMonitor(time="index").process(frame.reset_index()).scores
    assert results.to_frame().index.equals(frame.index.delete(5)) and len(results.rejected) == 1


@pytest.mark.parametrize("cut", [10, 910])
def test_a_saved_monitor_goes_on_as_the_original_would(cut):
    events, monitor = machine_events(), StreamMonitor(**SPEC)
    first = monitor.process(events[:cut])
    monitor = StreamMonitor.from_bytes(monitor.to_bytes())
    found = records_of(first, monitor.process(events[cut:]), monitor.finish())
    assert_same_records(found, plain_records(events, **SPEC))


@pytest.mark.parametrize("field", ["progress", "names", "key", "drift_start", "incident", "kept"])
@pytest.mark.parametrize("value", [b"x", -1, [[1]], {"n": 1}])
def test_altered_state_is_refused(field, value):
    monitor = StreamMonitor(**SPEC)
    monitor.process(machine_events(keys=1, rows=100))
    state = unpack("StreamMonitor", monitor.to_bytes())
    state["keys"]["0"][field] = value
    with pytest.raises(StateError):
        StreamMonitor.from_bytes(pack("StreamMonitor", state))


def test_models_pass_between_a_detector_a_folder_and_a_monitor(tmp_path):
    detector, monitor = LevelSetDetector(), StreamMonitor(drift=None)
    detector.learn_many(noise(1000))
    monitor.add_detector(detector)
    monitor.save_models(tmp_path)
    opened = StreamMonitor.from_models(tmp_path, detector={"alarm_rate": 0.01})
    assert opened.spec.drift is None and opened.monitors[""].detector.alarm_rate == 0.01
    opened, new = StreamMonitor.from_models(tmp_path), noise(50, seed=1)[["b", "a"]]
    assert opened.process(new).to_frame()["score"].tolist() == pytest.approx(detector.process_many(new).score)
    with pytest.raises(StateError, match=r"detector\.lags = 0, not 1"):
        StreamMonitor(start_from=tmp_path, detector={"lags": 1})


def test_a_monitor_of_format_1_opens_with_its_open_incident():
    monitor = StreamMonitor.from_models(FORMAT_1)
    later = noise(60).assign(machine="m", t=START + 60 * np.arange(400, 460))
    results = monitor.process(later)
    closed = results.incidents[0]
    assert (closed["id"], closed["status"], closed["kind"]) == ("m:395:1700023640000000", "closed", "anomaly")
    assert (closed["start_n"], closed["end_n"], closed["count"]) == (395, 400, 6)
    assert closed["causes"][0]["feature"] == "a"
    assert [(s["n"], s["ready"], s["late"]) for s in results.scores] == [
        (n, True, False) for n in range(401, 461)
    ]


def test_retuning_keeps_the_models_and_takes_effect():
    monitor = StreamMonitor(drift=None)
    monitor.process(noise(5000))
    monitor.retune(alarm_rate=0.05)
    results = monitor.process(noise(4000, seed=1))
    assert results.scores[0]["ready"] and 120 < len(results.alarms) < 300
    with pytest.raises(ValueError, match="lags cannot be changed"):
        monitor.retune(lags=2)
    with pytest.raises(AttributeError, match="use retune"):
        monitor.alarm_rate = 0.1


@pytest.mark.parametrize("as_file", [False, True])
def test_drift_alone_against_a_reference_with_no_time(as_file, tmp_path):
    noise(3000).to_csv(path := tmp_path / "train.csv", index=False)
    drift = {"window": 500, "reference": path if as_file else noise(3000)}
    live = noise(1000, seed=1).assign(t=START + np.arange(1000))
    live.loc[500:, "b"] += 2
    results = StreamMonitor(time="t", detector=None, drift=drift).process(live)
    assert not results.drift[0]["drift"] and results.drift[-1]["drift"]
    assert results.drift[-1]["contributions"][0]["feature"] == "b"
    assert not results.alarms and not results.fits


def test_the_last_drift_window_is_tested_once_at_the_end():
    monitor = StreamMonitor(time="t", drift={"window": "1d", "reference": noise(3000)})
    assert not monitor.process(noise(100, seed=1).assign(t=START + np.arange(100))).drift
    [window] = monitor.finish().drift
    assert (window["start_n"], window["end_n"], window["time"]) == (1, 100, "2023-11-15T00:00:00.000000Z")
    assert not monitor.finish().drift


def test_one_time_in_the_future_does_not_stop_windows_of_time():
    monitor, times = StreamMonitor(time="t", drift={"window": "1d"}), START + 300 * np.arange(288 * 10)
    times[1000] += 86_400 * 3650
    events = noise(len(times)).assign(t=times)
    parts = [monitor.process(events[start:end]) for start, end in ((0, 1001), (1001, None))]
    assert len(parts[1].drift) >= 6 and not any(score["late"] for score in parts[1].scores)


@pytest.mark.parametrize("events", [np.zeros((5, 2)), pd.Series([1.0]), "a.csv", [{"a": 1}, 2]])
def test_events_without_names_are_refused_with_the_remedy(events):
    with pytest.raises(TypeError, match="give dicts, or a pandas"):
        StreamMonitor().process(events)


@pytest.mark.parametrize("is_earlier", [False, True])
def test_a_monitor_that_does_not_learn_sees_slow_wear(is_earlier):
    monitor, times = StreamMonitor(key="k", time="t"), START + 60 * np.arange(20_000)
    monitor.process(noise(5000).assign(k="old", t=times[:5000]))
    monitor.retune(learn=False)
    worn = noise(20_000, seed=1).assign(k="old", t=times + (-1 if is_earlier else 1) * 10**7)
    worn["b"] += np.linspace(0, 10, len(worn))
    results = monitor.process(worn)
    scores = results.to_frame()
    assert scores["alarm"][:500].mean() < 0.02 and scores["alarm"][-4000:].mean() > 0.95
    assert not results.fits and not scores["late"].any()
    assert {record["kind"] for record in results.incidents} == {"anomaly"}
    others = monitor.process([{"k": "new", "t": START, "a": 1}, {"k": "old", "t": START, "z": 1}]).rejected
    assert "no trained model" in others[0]["reason"] and "['a', 'b']" in others[1]["reason"]


def test_bands_are_in_the_blocks_columns_whatever_features_each_key_has():
    monitor = StreamMonitor(key="k")
    monitor.process([{"k": "x", "a": 0}, {"k": "y", "b": 100}])
    for each in monitor.monitors.values():
        each.keeps_bands = True
    events = pd.concat([noise(200)[["a"]].assign(k="x"), (100 + noise(200)[["b"]]).assign(k="y")])
    low, expected, high = monitor.process(events).outputs[-1].table.bands[:, [199, 399]]
    np.testing.assert_allclose(expected, [[0, np.nan], [np.nan, 100]], atol=1)
    assert (np.diag(low) < np.diag(expected)).all() and (np.diag(expected) < np.diag(high)).all()


def test_threads_that_share_a_monitor_lose_no_event():
    monitor = StreamMonitor(key="k", time="t")
    blocks = [noise(100, i).assign(k=np.arange(100) % 5, t=START + i) for i in range(40)]
    with ThreadPoolExecutor(4) as threads:
        numbers = [(s["key"], s["n"]) for each in threads.map(monitor.process, blocks) for s in each.scores]
    assert sorted(numbers) == [(str(key), n) for key in range(5) for n in range(1, 801)]


def test_drift_alone_can_watch_categories():
    drift = {"categorical": ["shop"], "window": 500}
    events = noise(3000).assign(shop=[*"abcd"] * 500 + [*"aaab"] * 250)
    monitor = StreamMonitor(detector=None, drift=drift)
    [first, *_] = [record for record in monitor.process(events).drift if record["drift"]]
    assert first["end_n"] > 2000 and first["changes"][0]["gained"][0]["category"] == "a"
    with pytest.raises(StateError, match="categorical"):
        KeyMonitor.restore(StreamMonitor().spec, monitor.monitors[""].get_state())
    with pytest.raises(ValueError, match=r"move it to detector\.categorical"):
        StreamMonitor(drift=drift)
