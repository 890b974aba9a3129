"""Many keys together: silences, keys of several columns, and the options that reach the models."""

import time

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.test_stream import TestStream as Script

from isoline import LevelSetDetector, StreamMonitor
from isoline.transforms import Monitor, yaml
from tests.models.streams import SPEC, START, assert_same_records, machine_events, plain_records, shuffled
from tests.transforms.helpers import STREAMING, out_of_order, run, script, stamped
from tests.transforms.one_group import OneGroup

HOLES = {"m0": range(0), "m1": range(200, 400), "m2": range(500, 900)}
GAPPY = [event for event in machine_events(keys=3) if event["t"] - START not in HOLES[event["machine"]]]


def in_batch(events, transform, **more):
    return run(shuffled(events), transform, **more)


def in_stream(events, transform, **more):
    steps = [(stamped(bundle), watermark) for bundle, watermark in out_of_order(events)]
    return run(script(steps), transform, **more, **STREAMING)


def silences(records):
    found = [record for record in records["incidents"] if record["kind"] == "silence"]
    return sorted((record["key"], record["status"], record["outcome"]) for record in found)


both_ways = pytest.mark.parametrize("through", [in_batch, in_stream])


@both_ways
def test_a_key_that_pauses_or_stops_is_silent_and_the_end_of_the_input_is_not(through):
    records = through(GAPPY, Monitor(**SPEC, keep=["t"]))
    assert silences(records) == [
        ("m1", "closed", "recovered"),
        ("m1", "open", None),
        ("m2", "closed", "ended"),
        ("m2", "open", None),
    ]
    assert_same_records(records, plain_records(GAPPY, **SPEC, keep=["t"]))


def test_a_silence_opens_while_the_key_is_away_whatever_its_own_clock_says():
    events = [
        event | {"t": event["t"] - 7200 * (event["machine"] != "m1"), "at": event["t"]} for event in GAPPY
    ]
    group = OneGroup(**SPEC, ignore=["at"])
    for second in range(START, START + 300, 10):
        group.feed([e for e in events if second <= e["at"] < second + 10], lambda e: e["at"]).advance(
            second + 10
        )
        assert silences(group.records) == [("m1", "open", None)] * (second >= START + 260)


def test_a_stream_that_stops_altogether_is_silent_once_real_time_has_passed():
    stream = Script().add_elements(stamped(machine_events(rows=100))).advance_watermark_to(START + 1000)
    stream = stream.advance_processing_time(int(time.time()) + 3600).advance_watermark_to_infinity()
    assert [each[:2] for each in silences(run(stream, Monitor(**SPEC), **STREAMING))] == [
        (key, status) for key in ("m0", "m1") for status in ("closed", "open")
    ]


def test_without_a_watermark_a_key_is_missed_by_the_clock_but_not_for_our_own_stall(monkeypatch):
    group, events = OneGroup(**SPEC), machine_events(rows=300)
    group.step = group.step._replace(has_watermark=False)
    for event in events:
        second = event["t"] - START
        monkeypatch.setattr(time, "time_ns", lambda at=second + 3600 * (second >= 100): at * 10**9)
        if event["machine"] == "m0" or second < 200:
            group.feed([event])
        assert second > 259 or not silences(group.records)
    assert silences(group.records) == [("m1", "open", None)]


@both_ways
def test_a_key_of_several_columns_and_drift_alone(through):
    events = [event | {"site": "a|b"} for event in machine_events(rows=860)]
    spec = SPEC | {"key": ["site", "machine"], "detector": None}
    records = through(events, Monitor(**spec))
    assert_same_records(records, plain_records(events, **spec))
    assert {(window["site"], window["machine"]) for window in records["drift"]} == {
        ("a|b", "m0"),
        ("a|b", "m1"),
    }
    assert max(window["end_n"] for window in records["drift"]) == 860


@both_ways
def test_a_model_trained_in_python_judges_a_job_and_does_not_learn(through, tmp_path):
    detector, monitor = LevelSetDetector(), StreamMonitor(key="machine", time="t")
    for row in np.random.default_rng(1).normal(size=(2000, 3)):
        detector.learn_one(dict(zip("abc", row, strict=True)))
    monitor.add_detector(detector, "m0")
    monitor.save_models(tmp_path)
    events = [event | {"a": event["a"] + (event["t"] - START) / 30} for event in machine_events(rows=600)]
    records = through(events, Monitor(key="machine", time="t", start_from=str(tmp_path), learn=False))
    assert np.mean([score["alarm"] for score in records["scores"] if score["n"] > 400]) > 0.95
    assert (len(records["fits"]), len(records["scores"]), len(records["rejected"])) == (0, 600, 600)


@both_ways
def test_drift_is_tested_against_a_given_table(through):
    drift = {"window": 128, "reference": machine_events(rows=400, seed=1)}
    events = [event | {"a": event["a"] + 2} for event in machine_events(rows=130)]
    records = through(events, Monitor(**SPEC | {"drift": drift}))
    assert {window["key"] for window in records["drift"] if window["drift"]} == {"m0", "m1"}
    assert_same_records(records, plain_records(events, **SPEC | {"drift": drift}))


@pytest.mark.parametrize("groups", [0, 3])
def test_how_keys_are_grouped_changes_no_record(groups):
    events = machine_events(keys=5, rows=200)
    assert_same_records(in_stream(events, Monitor(**SPEC, key_groups=groups)), plain_records(events, **SPEC))


@both_ways
def test_keys_with_features_of_their_own_give_the_records_of_a_plain_run(through):
    rng = np.random.default_rng(0)
    events = [
        {"machine": f"m{k}", "t": START + t} | {f"x{k}.{j}": rng.normal() for j in range(40)}
        for t in range(40)
        for k in range(4)
    ]
    assert_same_records(through(events, Monitor(**SPEC)), plain_records(events, **SPEC))


def test_the_totals_of_quiet_keys_are_those_of_their_timelines():
    class Totals(beam.PTransform):
        def expand(self, events):
            out = events | Monitor(**SPEC)
            return {
                "timeline": out.timeline,
                "keys": out.histories | beam.FlatMap(lambda each: each.totals()),
            }

    events = [
        event
        for event in machine_events(keys=300, rows=80)
        if event["t"] - START <= int(event["machine"][1:]) % 80
    ]
    records = run(events, Totals(), ["timeline", "keys"])
    timelines = {record["id"]: record for record in records["timeline"]}
    assert all(totals.items() <= timelines[totals["id"]].items() for totals in records["keys"])
    assert sum(totals["events"] for totals in records["keys"]) == len(events)


def test_rows_for_beam_yaml_show_the_key_columns_and_an_incidents_kept_fields():
    class AsDicts(beam.PTransform):
        def expand(self, events):
            out = events | yaml.Monitor(**SPEC | {"key": ["site", "machine"]}, keep=["owner"])
            return {
                kind: out[kind] | kind >> beam.Map(lambda row: row._asdict())
                for kind in ("incidents", "drift")
            }

    events = [event | {"site": "north", "owner": "ops"} for event in machine_events(keys=1)]
    records = run(events, AsDicts(), ["incidents", "drift"])
    assert {(row["site"], row["machine"], row["owner"]) for row in records["incidents"]} == {
        ("north", "m0", "ops")
    }
    assert {row["site"] for row in records["drift"]} == {"north"}
