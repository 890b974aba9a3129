"""What `watch` writes for a given input."""

import gc
import shutil
import time
import weakref
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import orjson
import pytest

from isoline.pipeline.beam.run import run_job
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.limits import MAX_LINE_BYTES
from isoline.pipeline.report import write_report
from isoline.pipeline.watch import keys, memory, outputs
from tests.models.streams import machine_events
from tests.watch.helpers import (
    KINDS,
    append,
    assert_as_in_plain_run,
    contents,
    lines_of,
    messy_lines,
    records,
    settings,
    watch_steps,
    watch_to_end,
)

EVENTS = machine_events(keys=3)


def in_pieces(path, data, count, seed=0):
    """Steps that append the data, cut anywhere, also within a line."""
    cuts = [0, *np.sort(np.random.default_rng(seed).integers(len(data), size=count)), len(data)]
    return [partial(append, path, [data[a:b]]) for a, b in pairwise(cuts)]


def as_csv(events, delimiter=","):
    rows = [list(events[0]), *(event.values() for event in events)]
    return "".join(delimiter.join(map(str, row)) + "\r\n" for row in rows)


def test_it_gives_the_records_and_counts_of_a_batch_run():
    append("events.jsonl", messy_lines())
    live, batch = watch_to_end(settings()), run_job(make_job(settings("batch")))
    for kind in KINDS:
        assert records("out", kind)
        in_order = partial(sorted, key=lambda record: (record["id"], record.get("status")))
        assert in_order(records("out", kind)) == in_order(records("batch", kind)), kind
    assert live == {name: batch[name] for name in live}
    assert live["rows_in"] == len(messy_lines()) == live["rows_scored"] + live["rows_rejected"]


@pytest.mark.parametrize("drift", [{"window": 128}, {"window": "4m"}])
def test_the_files_do_not_depend_on_how_the_input_arrives(drift):
    steps = in_pieces("events.jsonl", b"".join(messy_lines(keys=5)), 300)
    watch_steps(settings(drift=drift), steps)
    watch_to_end(settings(drift=drift))
    watch_to_end(settings("whole", drift=drift))
    assert contents("out") == contents("whole")


def test_a_second_run_on_the_same_input_adds_nothing():
    append("events.jsonl", lines_of(EVENTS))
    watch_to_end(settings())
    before = contents("out")
    watch_to_end(settings())
    assert contents("out") == before


def test_hostile_lines_are_rejected_and_the_stream_goes_on(caplog):
    long = b'{"a": "' + b"x" * (3 * MAX_LINE_BYTES) + b'"}\n'
    deep = b'{"a":' * 50_000 + b"1" + b"}" * 50_000 + b"\n"
    wide = orjson.dumps({f"f{j}": j for j in range(20_000)}) + b"\n"
    good = lines_of(EVENTS[:2])
    append(
        "events.jsonl", [b"\xef\xbb\xbf", good[0], long, deep, b"\r\n", wide, b"\xff\xfe\n", good[1].strip()]
    )
    watch_to_end(settings())
    reasons = {record["row"]: record["reason"] for record in records("out", "rejected")}
    assert "row 2 was rejected" in caplog.text
    assert list(reasons) == [2, 3, 5, 6]
    assert "longer than" in reasons[2] and "nested" in reasons[3] and "fields" in reasons[5]
    assert [record["row"] for record in records("out", "scores")] == [1, 7]


def test_an_event_out_of_order_is_scored_and_marked_late():
    append("events.jsonl", lines_of([*EVENTS[3:30], EVENTS[0]]))
    assert watch_to_end(settings())["rows_late"] == 1
    assert records("out", "scores")[-1]["late"]


def test_csv_with_decimal_commas_across_a_restart_and_a_rotation():
    first, second = (as_csv(part, ";").replace(".", ",").encode() for part in (EVENTS[:1500], EVENTS[1500:]))
    job, steps = settings(path="events.csv"), in_pieces("events.csv", first, 40)
    watch_steps(job, [partial(append, "events.csv", [b""]), *steps[:20]])
    watch_steps(job, steps[20:])
    Path("events.csv").rename("events.csv.1")
    append("events.csv", [second])
    assert watch_to_end(job)["rows_rejected"] == 0
    assert_as_in_plain_run(partial(records, "out"), EVENTS)


def test_csv_lines_may_end_in_a_carriage_return():
    append("events.csv", [as_csv(EVENTS[:50]).replace("\n", "").encode()])
    assert watch_to_end(settings(path="events.csv"))["rows_scored"] == 50


def test_an_ambiguous_csv_is_refused_until_the_job_settles_it():
    Path("events.csv").write_text("machine,t,a\nm,01/02/2024,1\nm,02/02/2024,2\n")
    with pytest.raises(JobError, match="time_format"):
        watch_to_end(settings(path="events.csv"))
    assert (
        watch_to_end(settings(source={"path": "events.csv", "time_format": "day-first"}))["rows_scored"] == 2
    )


def test_keys_that_leave_memory_come_back_unchanged(monkeypatch):
    monkeypatch.setattr(keys, "_IDLE_SECONDS", 0)
    job = settings(checkpoint={"every": 1e-9})
    steps = in_pieces("events.jsonl", b"".join(lines_of(EVENTS)), 20)
    for part in steps[:7], steps[7:]:
        watch_steps(job, part)
    watch_to_end(job)
    assert_as_in_plain_run(partial(records, "out"), EVENTS)


def test_models_that_do_not_fit_in_memory_wait_in_the_checkpoint(monkeypatch):
    loaded, save = [], keys.Keys.saving
    monkeypatch.setattr(keys.Keys, "saving", lambda self: loaded.append(self.in_memory) or save(self))
    job = settings(checkpoint={"memory": 0.3})
    watch_steps(job, in_pieces("events.jsonl", b"".join(messy_lines(keys=6)), 20))
    watch_to_end(job)
    assert 0 < max(loaded) < 3
    watch_to_end(settings("roomy"))
    assert contents("out") == contents("roomy")


def test_an_idle_key_expires_with_its_incident_closed_and_its_model_saved():
    events = machine_events(keys=1)
    steps = [partial(append, "events.jsonl", lines_of(events)), *[int] * 2, partial(time.sleep, 0.4)]
    watch_steps(settings(idle_expiry=0.3, save_models="models"), steps)
    assert records("out", "incidents")[-1]["status"] == "closed"
    assert len(list(Path("models").glob("*.isoline"))) == 1
    append("events.jsonl", lines_of(events[-1:]))
    watch_to_end(settings())
    assert records("out", "scores")[-1]["n"] == 1


def test_models_primed_on_history_need_no_warm_up():
    append("history.jsonl", lines_of(EVENTS[:900]))
    append("events.jsonl", lines_of(EVENTS[900:]))
    run_job(make_job(settings("batch", "history.jsonl", save_models="models")))
    assert watch_to_end(settings(start_from="models"))["rows_in_warm_up"] == 0
    assert_as_in_plain_run(lambda kind: records("batch", kind) + records("out", kind), EVENTS, ["scores"])


def test_a_pinned_reference_is_used():
    append("events.jsonl", lines_of(EVENTS[:1200]))
    append("train.jsonl", lines_of({**event, "a": event["a"] + 3} for event in EVENTS[:1200]))
    assert watch_to_end(settings(drift={"window": 128, "reference": "train.jsonl"}))["drifts"]
    assert records("out", "drift")[0]["contributions"][0]["feature"] == "a"


def test_a_column_that_only_the_reference_has_is_no_drift():
    append("events.jsonl", lines_of(EVENTS[600:1200]))
    append("train.jsonl", lines_of(event | {"target": n % 5} for n, event in enumerate(EVENTS[:1200])))
    assert not watch_to_end(settings(drift={"window": 128, "reference": "train.jsonl"}))["drifts"]
    assert records("out", "drift")


def test_a_classifier_job_gives_the_predictions_and_counts_of_a_batch_run():
    append("events.jsonl", lines_of({**event, "bad": event["a"] > 0} for event in EVENTS))
    job = {name: value for name, value in settings().items() if name not in ("detector", "drift")}
    job |= {"classifier": {}, "label": "bad"}
    watch_steps(job, [])
    live, batch = watch_to_end(job), run_job(make_job(job | {"output": {"path": "batch", "scores": True}}))
    assert live == {name: batch[name] for name in live}
    assert records("out", "predictions") == sorted(
        records("batch", "predictions"), key=lambda each: each["row"]
    )


def test_large_outputs_go_on_in_further_files(monkeypatch):
    monkeypatch.setattr(outputs, "FILE_BYTES", 100_000)
    watch_steps(settings(), in_pieces("events.jsonl", b"".join(lines_of(EVENTS)), 30))
    watch_to_end(settings())
    watch_to_end(settings("whole"))
    assert contents("out") == contents("whole")
    assert len(list(Path("out").glob("scores-*"))) > 3
    assert_as_in_plain_run(partial(records, "out"), EVENTS)


def test_an_output_file_that_is_taken_away_gets_a_successor():
    lines = lines_of(EVENTS[:30])
    steps = [
        partial(append, "events.jsonl", lines[:10]),
        int,
        partial(shutil.move, "out/scores-00000.jsonl", "x"),
    ]
    watch_steps(settings(), steps)
    append("events.jsonl", lines[10:])
    watch_to_end(settings())
    assert [record["row"] for record in records("out", "scores")] == list(range(11, 31))


def test_the_report_has_a_history_that_outlasts_a_restart():
    for part in EVENTS[:1200], EVENTS[1200:]:
        append("events.jsonl", lines_of(part))
        watch_steps(settings(), [int, int])
    timelines = [*map(orjson.loads, Path("out/history/report-timelines.jsonl").read_bytes().splitlines())]
    assert {each["key"] for each in timelines} == {"m0", "m1", "m2"}
    assert "m2" in Path(write_report("out")).read_text()
    watch_to_end(settings())


def test_one_time_in_the_future_makes_nothing_late_and_stops_no_window():
    events = machine_events(keys=1, rows=3000)
    events[500]["t"] += 10 * 365 * 86_400
    append("events.jsonl", lines_of(events))
    summary = watch_to_end(settings(drift={"window": "4m"}))
    assert summary["rows_late"] <= 1 and len(records("out", "drift")) >= 10
    assert all(each["kind"] == "anomaly" for each in records("out", "incidents"))


def test_young_keys_with_many_features_keep_to_the_memory_limit(monkeypatch):
    held, make_room = [], keys.Keys._make_room

    def measure(self):
        held.append(sum(model.nbytes for model in self._models if model is not None))
        make_room(self)

    monkeypatch.setattr(keys.Keys, "_make_room", measure)
    values = np.random.default_rng(0).normal(size=(20 * 100, 40)).round(3).tolist()
    rows = ({"k": n % 100} | {f"f{j}": value for j, value in enumerate(row)} for n, row in enumerate(values))
    lines, job = lines_of(rows), {"source": {"path": "events.jsonl"}, "key": "k", "checkpoint": {"memory": 2}}
    summary = watch_steps(
        job, [partial(append, "events.jsonl", lines[at : at + 200]) for at in range(0, 2000, 200)]
    )
    assert summary["rows_scored"] == 2000 and 1.5e6 < max(held) < 2.5e6


def test_models_that_do_not_learn_judge_as_they_were_saved():
    append("history.jsonl", lines_of(EVENTS[:1200]))
    watch_to_end(settings("trained", "history.jsonl", save_models="models"))
    creeping = [
        event | {"a": event["a"] + n / 100} for n, event in enumerate(machine_events(1, 4000, 1)[:1500])
    ]
    events = [event | {"t": event["t"] + 400} for event in creeping]
    append("events.jsonl", lines_of([*events, events[0] | {"machine": "new"}]))
    watch_to_end(settings(start_from="models", learn=False))
    assert all(each["alarm"] for each in records("out", "scores")[-300:])
    assert ["no trained model" in each["reason"] for each in records("out", "rejected")] == [True]


def test_without_a_detector_only_drift_is_found():
    append(
        "events.jsonl", lines_of(event | {"a": event["a"] + 3 * (n > 1500)} for n, event in enumerate(EVENTS))
    )
    watch_steps(settings(detector=None), [int, int])
    summary = watch_to_end(settings(detector=None))
    assert summary["drifts"] and not (summary["alarms"] or summary["incidents"] or summary["notes"])


@pytest.mark.parametrize(
    ("gigabytes", "count", "features", "megabytes"),
    [(16, 100_000, 1, 4500), (16, 10_000, 8, 4500), (16, 6000, 200, 1250), (2, 100_000, 1, 1200)],
)
def test_the_default_memory_holds_a_fleet_that_can_fit_and_respects_the_machine(
    monkeypatch, gigabytes, count, features, megabytes
):
    monkeypatch.setattr(memory, "_machine_bytes", lambda: gigabytes * 10**9)
    assert memory.default_limit(count, features) == megabytes * 1e6


def test_garbage_waits_for_the_end_of_a_step_and_is_not_exempted(monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    monkeypatch.setattr(memory, "_MANY_OBJECTS", 1000)
    with memory.collecting_afterwards():
        garbage, kept = weakref.ref(Cycle()), [[] for _ in range(5000)]
        assert garbage() is not None
    is_exempt = not any(each is kept for each in gc.get_objects())
    gc.unfreeze()
    assert garbage() is None and is_exempt and gc.isenabled()
