import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from isoline import LevelSetDetector, StreamMonitor
from isoline.models.events.rows import Rows
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.records import SCHEMAS
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.splitting import split_events
from isoline.models.state import StateError
from tests.models.streams import KINDS, SPEC, START, assert_same_records, machine_events, plain_records


def table(values):
    return pa.table(dict(zip("abc", values.T, strict=True)))


def closed_incidents(results):
    return [record for record in results.incidents if record["status"] == "closed"]


def test_scores_are_those_of_the_detectors_own_loop():
    events = machine_events(keys=1)
    detector, expected = LevelSetDetector(alarm_rate=0.01), []
    for event in events:
        x = {name: event[name] for name in "abc"}
        expected.append(detector.explain_one(x))
        detector.learn_one(x)
    scores = plain_records(events, **SPEC)["scores"]
    assert [(s["alarm"], s["ready"]) for s in scores] == [(e.alarm, e.ready) for e in expected]
    assert [s["score"] for s in scores] == pytest.approx([e.score for e in expected], abs=1e-5)
    assert not scores[0]["ready"] and scores[-1]["alarm"]


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"on_drift": "adapt", "drift": {"window": "2m"}},
        {"on_drift": "adapt", "detector": {"lags": 1, "categorical": ["mode"], "alarm_rate": 0.01}},
    ],
)
def test_records_do_not_depend_on_cuts_or_restores(more):
    rng = np.random.default_rng(1)
    events = machine_events(keys=1, rows=2500)
    for i, event in enumerate(events):
        event |= {"a": event["a"] + 6 * (i > 1800), "mode": "rare" if i == 900 else "xy"[i % 2]}
        event |= {"b": None} if rng.random() < 0.05 else {"d": rng.normal()} if i > 700 else {}
    spec = MonitorSpec(**SPEC | more)
    monitor, records, large, revision = KeyMonitor(spec, "m0"), {kind: [] for kind in KINDS}, b"", None
    cuts = sorted(
        {0, len(events), *range(1245, 1265), *range(1800, 1860), *rng.integers(2500, size=25).tolist()}
    )
    for start, end in pairwise(cuts):
        output = monitor.process(split_events(spec, events[start:end])[0]["m0"])
        records["scores"] += output.table.to_records()
        for kind, record in output.tagged():
            records[kind].append(record)
        small, changed = monitor.to_parts(with_large=monitor.revision != revision)
        large = changed or large
        monitor = KeyMonitor.restore(spec, KeyMonitor.state_from_parts(small, large))
        revision = monitor.revision
    for kind, record in monitor.finish().tagged():
        records[kind].append(record)
    assert any(record["drift"] for record in records["drift"])
    assert_same_records(records, plain_records(events, **SPEC | more))


def test_records_are_strict_json_with_the_fields_of_their_schemas():
    for kind, records in plain_records(machine_events(), **SPEC).items():
        assert json.loads(json.dumps(records, allow_nan=False)) == records
        assert {tuple(record) for record in records} == {tuple(SCHEMAS[kind].names)}
        assert len({(record["id"], record.get("status")) for record in records}) == len(records)


def test_a_long_burst_is_one_incident_that_names_its_feature():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(5700, 3))
    values[5000:5500] = [0, 9, 0] + 0.01 * rng.normal(size=(500, 3))
    results = StreamMonitor().process(table(values))
    (incident,) = closed_incidents(results)
    assert sum(5450 < alarm["n"] <= 5500 for alarm in results.alarms) >= 45
    assert incident["start_n"] <= 5001 and incident["end_n"] >= 5500
    cause = incident["causes"][0]
    assert (cause["feature"], round(cause["observed"])) == ("b", 9) and abs(cause["expected"]) < 4


@pytest.mark.parametrize("before", [5000, 500_000])
def test_a_lasting_step_is_one_incident_and_then_normal(before):
    values = np.random.default_rng(0).normal(size=(before + 13_000, 3))
    values[before:, 0] += 8
    values[-100, 2] += 10
    results = StreamMonitor().process(table(values))
    during = [i for i in closed_incidents(results) if i["end_n"] > before and i["start_n"] < before + 3000]
    later = [alarm["n"] for alarm in results.alarms if alarm["n"] > before + 3000]
    assert len(during) == 1
    assert len(later) < 3 * 0.001 * 10_000
    assert len(values) - 99 in later


def test_adapting_to_drift_ends_the_alarms_sooner():
    values = np.random.default_rng(0).normal(size=(6000, 3))
    values[4000:, 0] += 8
    report, adapt = (StreamMonitor(on_drift=mode).process(table(values)) for mode in ("report", "adapt"))
    assert report.drift == adapt.drift
    assert next(record for record in adapt.drift if record["drift"])["contributions"][0]["feature"] == "a"
    assert len(adapt.alarms) < len(report.alarms) / 4


def test_a_lasting_change_from_a_pinned_reference_is_adapted_to_once():
    values = np.random.default_rng(0).normal(size=(8000, 3))
    values[3000:, 0] += 8
    monitor = StreamMonitor(on_drift="adapt")
    monitor.monitors[""] = KeyMonitor(monitor.spec)
    monitor.monitors[""].drift.pin(Rows(("a", "b", "c"), values[:2000]))
    results = monitor.process(table(values[2000:]))
    assert sum(record["drift"] for record in results.drift) > 5
    assert all(score["ready"] for score in results.scores[2000:])
    assert len(results.fits) < 2 * len(StreamMonitor().process(table(values[2000:])).fits)


def test_an_event_older_than_one_already_seen_is_scored_and_marked_late():
    monitor = StreamMonitor(time="t")
    scores = [monitor.process({"t": START + t, "x": 1.0}).scores[0] for t in (5, 9, 7, 8, 9, 10)]
    assert [score["late"] for score in scores] == [False, False, True, True, False, False]
    assert scores[2]["time"] == "2023-11-14T22:13:27.000000Z"


def test_ever_new_fields_are_rejected_past_the_limit_and_the_key_goes_on():
    monitor = StreamMonitor(detector={"lags": 255}, drift=None)
    results = monitor.process(
        [{"x": 1.0, f"new{i}": 2.0, "_row": i} for i in range(6)] + [{"x": 3.0, "_row": 6}]
    )
    assert [score["row"] for score in results.scores] == [0, 1, 2, 6]
    assert [record["row"] for record in results.rejected] == [3, 4, 5]
    assert "more than 4 features" in results.rejected[0]["reason"]


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, iter])
def test_tables_give_the_records_of_dicts(form):
    events = machine_events(rows=300)
    assert_same_records(plain_records(form(events), **SPEC), plain_records(events, **SPEC))


def test_text_that_is_not_valid_unicode_can_still_be_written_and_saved():
    monitor = StreamMonitor(key="k", keep=["note"], detector={"categorical": ["mode"]})
    results = monitor.process(
        json.loads(r'{"k": "\ud800", "x\ud800": 1, "note": "\ud800", "mode": "\ud800"}')
    )
    (score,) = results.outputs[-1].table.to_arrow().to_pylist()
    assert score["key"] == score["note"] == r"\ud800"
    assert KeyMonitor.from_bytes(monitor.monitors[score["key"]].to_bytes()).seen == 1


def test_one_bad_cell_in_a_frame_costs_one_row():
    results = StreamMonitor(features=["x"]).process(pd.DataFrame({"x": [1.0, "broken", 3.0]}))
    assert (len(results.scores), [r["reason"] for r in results.rejected]) == (
        2,
        ["x: 'broken' is not a number"],
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [({"features": ["b"]}, r"features \['a'\]"), ({"detector": {"lags": 2}}, "detector.lags = 0, not 2")],
)
def test_a_model_is_not_restored_into_another_job(change, message):
    state = KeyMonitor(MonitorSpec(features=["a"])).get_state()
    with pytest.raises(StateError, match=message):
        KeyMonitor.restore(MonitorSpec(**{"features": ["a"]} | change), state)


def test_the_monitor_does_not_import_beam():
    code = "import sys; from isoline import StreamMonitor; assert 'apache_beam' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
