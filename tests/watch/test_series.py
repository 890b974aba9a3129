"""The files of a glob, and JSON numbers in quotes: `watch` finds what `run` finds."""

from functools import partial
from pathlib import Path

import pytest

from isoline.pipeline.beam.run import run_job
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job
from tests.models.streams import machine_events
from tests.pipeline.helpers import csv_text, jsonl_text
from tests.watch.helpers import append, contents, lines_of, records, settings, watch_steps, watch_to_end

EVENTS = machine_events(2, 600)


def assert_as_in_run(path):
    run_job(make_job(settings("batch", path)))
    for kind in "scores", "alarms":
        live, batch = ({each["id"]: each for each in records(out, kind)} for out in ("out", "batch"))
        assert live
        assert live.keys() == batch.keys()
        for name, record in live.items():
            assert (record["source"], record["row"]) == (batch[name]["source"], batch[name]["row"])
            assert record["score"] == pytest.approx(batch[name]["score"], abs=1e-5)


@pytest.mark.parametrize(("suffix", "text_of"), [("csv", csv_text), ("jsonl", jsonl_text)])
def test_a_glob_is_read_in_order_across_restarts(suffix, text_of):
    job = settings(path=f"part-*.{suffix}")
    for number in range(12):
        Path(f"part-{number}.{suffix}").write_text(text_of(EVENTS[100 * number :][:100]).rstrip())
    for _ in range(4):
        watch_steps(job, [lambda: None] * 3)
    assert watch_to_end(job)["rows_scored"] == len(EVENTS)
    assert_as_in_run(f"part-*.{suffix}")


def test_files_are_read_as_they_appear_and_grow():
    lines = lines_of(EVENTS)
    writes = [partial(append, f"{at // 400}.jsonl", lines[at : at + 200]) for at in range(0, 1200, 200)]
    steps = [step for write in writes for step in (lambda: None, write, lambda: None)]
    assert watch_steps(settings(path="*.jsonl"), steps)["rows_scored"] == len(EVENTS)
    assert_as_in_run("*.jsonl")


def test_a_file_that_grows_after_it_was_left_is_not_passed_over():
    lines = lines_of(EVENTS)
    append("a.jsonl", lines[:10])
    append("b.jsonl", lines[10:20])
    watch_to_end(settings(path="*.jsonl"))
    before = contents("out")
    append("a.jsonl", lines[20:30])
    with pytest.raises(JobError, match=r"a\.jsonl changed"):
        watch_to_end(settings(path="*.jsonl"))
    assert contents("out") == before


@pytest.mark.parametrize("old", ["app.log.1", "app.log.2.gz"])
def test_a_glob_over_rotated_copies_is_refused(old):
    for name in "app.log", old:
        append(name, lines_of(EVENTS[:3]))
    with pytest.raises(JobError, match="only the live one"):
        watch_to_end(settings(path="app.log*"))


def test_quoted_numbers_are_features_and_ids_that_happen_to_be_digits_are_not():
    lines = lines_of(
        event | {"a": str(event["a"]), "trace": "123" if n == 700 else "9f3c"}
        for n, event in enumerate(EVENTS)
    )
    for part in lines[:700], lines[700:]:
        append("events.jsonl", part)
        summary = watch_to_end(settings())
    assert "a" in summary["features"]
    assert "trace" not in summary["features"]
    assert_as_in_run("events.jsonl")


def test_the_summary_names_a_feature_that_never_came():
    append("events.jsonl", lines_of(EVENTS))
    assert watch_to_end(settings(features=["a", "typo"]))["left_out"] == {"typo": "has no numbers"}
