import gc
import tempfile
from typing import NamedTuple
from unittest import mock

import apache_beam as beam
import grpc
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

from isoline import LevelSetDetector
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.transforms import Monitor
from isoline.transforms.loopback import loopback_only
from tests.models.streams import (
    KINDS,
    SPEC,
    START,
    assert_same_records,
    machine_events,
    plain_records,
    shuffled,
)
from tests.transforms.helpers import run, stamped

EVENTS = machine_events(keys=3)


class Reading(NamedTuple):
    machine: str
    t: int
    a: float
    b: float
    c: float


def batches(events):
    return [pa.RecordBatch.from_pylist(events[start : start + 400]) for start in range(0, len(events), 400)]


@pytest.fixture(scope="module")
def expected():
    return plain_records(EVENTS, **SPEC)


@pytest.mark.parametrize(
    "form",
    [list, batches, lambda es: [beam.Row(**e) for e in es], lambda es: [Reading(**e) for e in es]],
    ids=["dicts", "arrow", "rows", "tuples"],
)
def test_shuffled_input_gives_the_records_of_a_plain_run(form, expected):
    assert all(expected[kind] for kind in KINDS)
    assert_same_records(run(form(shuffled(EVENTS)), Monitor(**SPEC)), expected)


def test_seasons_lags_categories_and_gaps_give_the_scores_of_the_detectors_loop():
    options = {"seasonality": "day", "timezone": "Europe/Paris", "lags": 1, "categorical": ["mode"]}
    events = [
        {"t": START + 3600 * hour, "a": event["a"] + hour % 24, "mode": "xyz"[hour % 3]}
        | ({"b": event["b"]} if hour > 100 and hour % 11 else {})
        for hour, event in enumerate(machine_events(keys=1))
    ]
    detector, expected = LevelSetDetector(time="t", **options), []
    for event in events:
        expected.append(detector.score_one(event))
        detector.learn_one(event)
    scores = run(shuffled(events), Monitor(time="t", detector=options), ["scores"])["scores"]
    assert [s["score"] for s in sorted(scores, key=lambda s: s["n"])] == pytest.approx(expected, abs=1e-5)
    assert max(expected) > 3


def test_the_runners_own_shuffle_gives_the_same_records(expected):
    assert_same_records(
        run(batches(shuffled(EVENTS)), Monitor(**SPEC), runner="BundleBasedDirectRunner"), expected
    )


def test_blocks_that_waited_on_disk_go_with_the_pipeline(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create(EVENTS[:9]) | Monitor(**SPEC)
    assert list(tmp_path.rglob("*.blocks"))
    del pipeline
    gc.collect()
    assert not list(tmp_path.rglob("*.blocks"))


def test_two_worker_processes_give_the_same_records(expected):
    options = {"direct_num_workers": 2, "direct_running_mode": "multi_processing"}
    assert_same_records(run(shuffled(EVENTS), Monitor(**SPEC), **options), expected)


def test_a_local_runs_ports_are_on_loopback():
    with mock.patch("grpc.server") as make_server:
        listen = make_server.return_value.add_insecure_port
        with loopback_only():
            grpc.server(None).add_insecure_port("[::]:0")
    listen.assert_called_once_with("localhost:0")


def test_repeated_bundles_give_the_same_records(expected):
    with beam.Pipeline("FnApiRunner", argv=["--direct_runner_bundle_repeat=1"]) as pipeline:
        outputs = pipeline | beam.Create(shuffled(EVENTS)) | Monitor(**SPEC)
        for kind in KINDS:
            check = lambda records, kind=kind: assert_same_records({kind: records}, expected, [kind])  # noqa: E731
            assert_that(outputs[kind], check, label=kind)


def test_a_model_spans_the_inputs_windows(expected):
    windowed = (
        beam.Create(EVENTS)
        | beam.Map(lambda e: stamped([e])[0])
        | beam.WindowInto(beam.window.SlidingWindows(60, 60))
    )
    assert_same_records(run(windowed, Monitor(**SPEC)), expected)


def test_rows_in_equal_rows_scored_plus_rejected(expected):
    bad = [
        EVENTS[0] | {"t": "soon"},
        EVENTS[0] | {"a": float("inf")},
        {"machine": "m0", "t": 1},
        "a line of text",
    ]
    records = run(EVENTS + bad, Monitor(**SPEC), kinds=["rejected", "timeline"])
    assert len(records["rejected"]) == records.counter("rejected") == len(bad)
    assert sum(record["events"] for record in records["timeline"]) == records.counter("events") == len(EVENTS)
    worst = max(record["peak_score"] * record["count"] ** 0.5 for record in expected["incidents"])
    assert max(record["severity"] for record in records["timeline"]) == pytest.approx(worst)
    assert records.counter("alarms") == len(expected["alarms"])
    assert records.counter("refits") == len(expected["fits"])


def test_score_batches_and_models_are_built_on_demand():
    with beam.Pipeline("FnApiRunner") as pipeline:
        outputs = pipeline | beam.Create(EVENTS) | Monitor(**SPEC)
        assert "scores" not in list(outputs)
        assert_that(outputs.score_batches | beam.Map(len) | beam.CombineGlobally(sum), equal_to([2700]))
        seen = outputs.models | beam.MapTuple(
            lambda key, severity, name, data: (key, KeyMonitor.from_bytes(data).seen)
        )
        assert_that(seen, equal_to([("m0", 900), ("m1", 900), ("m2", 900)]), "models")
        with pytest.raises(AttributeError, match="the outputs are"):
            _ = outputs.anomalies


def test_a_job_carries_on_from_saved_models(tmp_path, expected):
    folder = str(tmp_path / "models")
    first = run(EVENTS[:900], Monitor(**SPEC, save_models=folder))
    second = run([*EVENTS[900:], EVENTS[0] | {"machine": "../new"}], Monitor(**SPEC, start_from=folder))
    assert [score["key"] for score in second["scores"] if not score["ready"]] == ["../new"]
    known = {kind: [r for r in first[kind] + second[kind] if r["key"] != "../new"] for kind in KINDS}
    assert_same_records(known, expected, ["scores", "alarms", "fits"])
    with pytest.raises(ValueError, match=r"detector.lags = 0, not 1"):
        beam.Pipeline() | beam.Create([]) | Monitor(**SPEC | {"detector": {"lags": 1}}, start_from=folder)
    with pytest.raises(ValueError, match="holds no saved models"):
        run(EVENTS, Monitor(**SPEC, start_from=str(tmp_path / "misspelt")))


def test_shards_share_a_key_evenly_and_keep_the_alarm_rate():
    values = np.random.default_rng(0).normal(size=(3, 120_000))
    table = pa.table({"t": np.arange(120_000), **dict(zip("abc", values, strict=True))})
    records = run([table], Monitor(time="t", detector={"alarm_rate": 0.01}, shards=4), ["alarms", "timeline"])
    assert [record["events"] for record in records["timeline"]] == pytest.approx([30_000] * 4, rel=0.03)
    assert 0.75 < len({alarm["id"] for alarm in records["alarms"]}) / 1200 < 1.3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"shards": 2, "detector": {"lags": 1}}, "cannot be used with shards"), ({"keys": "machine"}, "keys")],
)
def test_mistakes_are_refused_when_the_transform_is_made(options, message):
    with pytest.raises(ValueError, match=message):
        Monitor(**options)
