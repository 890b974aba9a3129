"""What the summary says when much of the input could not be scored, in `run` and in `watch`."""

import numpy as np
import pytest

from isoline.pipeline.beam.run import run_job
from isoline.pipeline.job.loading import make_job
from tests.models.streams import machine_events
from tests.watch.helpers import append, lines_of, records, settings, watch_to_end

JOB = {"source": {"path": "events.jsonl"}, "key": "card", "label": "fraud", "output": {"scores": True}}
either_way = pytest.mark.parametrize("run", [watch_to_end, lambda job: run_job(make_job(job))])


def payments(cards, rows):
    amounts = np.random.default_rng(0).normal(size=(rows, len(cards))).tolist()
    return [
        {"card": card, "amount": amount + 50 * (n % 300 == 5), "fraud": int(n % 300 == 5)}
        for n, row in enumerate(amounts)
        for card, amount in zip(cards, row, strict=True)
    ]


@either_way
def test_faults_in_warm_up_count_as_missed_and_the_summary_says_why(run):
    append("events.jsonl", lines_of(payments(["busy"], 700) + payments(range(100), 10)))
    summary = run(JOB)
    found = sum(each["alarm"] and each["label"] for each in records("out", "scores"))
    assert found and summary["recall"] == found / 103
    (note,) = summary["notes"]
    assert "of 1,700 rows fell in warm-up" in note and "100 of 101 keys" in note and "fewer values" in note


@either_way
def test_a_healthy_run_has_no_such_note_and_a_mostly_rejected_one_has(run):
    append("events.jsonl", lines_of(payments(["a", "b"], 400)))
    assert not run(JOB)["notes"]
    append("events.jsonl", [b"{broken\n"] * 801)
    assert "801 of 1,601 rows were rejected" in run(JOB)["notes"][0]


def test_a_row_with_no_time_counts_alike_alone_and_among_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [*lines_of(machine_events(rows=20)), b"{}"]
    for part in lines[:-1], lines[-1:]:
        append("events.jsonl", part)
        apart = watch_to_end(settings(path="events.jsonl"))
    together = watch_to_end(settings("together", path="events.jsonl"))
    assert (apart["rows_rejected"], apart["missing_cells"]) == (1, together["missing_cells"])
