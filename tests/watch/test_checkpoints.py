"""Models that are saved a few at a time, paths that are respelled, and jobs that are retuned."""

import os
import random
import shutil
from functools import partial
from pathlib import Path

import pytest

from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.watch import command, keys
from isoline.pipeline.watch.compatibility import check_checkpoint
from tests.models.streams import START, machine_events
from tests.watch.helpers import (
    append,
    contents,
    in_steps,
    lines_of,
    messy_lines,
    records,
    settings,
    watch_and_crash,
    watch_steps,
    watch_to_end,
)

LINES = lines_of(machine_events(keys=1, rows=1000))


@pytest.fixture
def slow_saving(monkeypatch):
    """One model at a time, as in a fleet so large that a round of saving lasts for many steps."""
    monkeypatch.setattr(command, "_SAVING_SHARE", 0)
    monkeypatch.setattr(command, "_SAVING_SECONDS", 0)


@pytest.mark.parametrize(("seed", "memory"), [(0, None), (1, None), (2, 0.5), (3, 1)])
def test_crashes_during_rounds_of_saving_leave_the_files_of_an_unbroken_run(slow_saving, seed, memory):
    chance, job = random.Random(seed), settings(checkpoint={"every": 1e-9, "memory": memory})
    steps, mid_round = in_steps(messy_lines(keys=12, rows=300), 45), 0
    while steps:
        count = chance.randint(1, 25)
        watch_and_crash(job, steps[:count])
        mid_round += Path("out/checkpoint/journal.older").exists()
        steps = steps[count:]
    watch_to_end(job)
    watch_to_end(settings("unbroken"))
    assert mid_round and contents("out") == contents("unbroken")


def test_a_key_that_expired_during_a_round_does_not_catch_up_on_its_former_life(slow_saving, monkeypatch):
    events, job = machine_events(keys=20, rows=5), settings(idle_expiry=1000, checkpoint={"every": 1e-9})
    gone = []
    monkeypatch.setattr(keys.Keys, "last_seen_before", lambda self, _: [k for k in gone if k in self.slots])
    ticks = in_steps(lines_of(events), 20)
    watch_and_crash(job, [*ticks[:3], partial(gone.append, "m19"), gone.clear, ticks[3]])
    ticks[4]()
    watch_to_end(job)
    assert [each["n"] for each in records("out", "scores") if each["key"] == "m19"] == [1, 2, 3, 1, 2]


def test_a_journal_that_saved_models_depend_on_must_be_whole(slow_saving):
    job = settings(checkpoint={"every": 1e-9})
    watch_and_crash(job, in_steps(lines_of(machine_events(keys=12, rows=3)), 12))
    os.truncate("out/checkpoint/journal.older", 10)
    with pytest.raises(JobError, match="journal is damaged"):
        watch_to_end(job)


@pytest.mark.parametrize("stop", [watch_steps, watch_and_crash])
@pytest.mark.parametrize("path", ["{cwd}/events.jsonl", "link.jsonl", "here/events.jsonl", "event*.jsonl"])
def test_the_same_file_by_another_path_is_not_read_again(stop, path):
    Path("events.jsonl").touch()
    os.symlink("events.jsonl", "link.jsonl")
    os.symlink(".", "here")
    stop(settings(), in_steps(LINES[:600], 300))
    append("events.jsonl", LINES[600:800])
    watch_to_end(settings(path=path.format(cwd=os.getcwd())))
    append("events.jsonl", LINES[800:])
    watch_to_end(settings())
    assert [each["row"] for each in records("out", "scores")] == list(range(1, 1001))


def test_a_file_that_was_renamed_along_with_the_job_is_not_read_again():
    append("events.jsonl", LINES[:600])
    watch_to_end(settings())
    os.rename("events.jsonl", "moved.jsonl")
    append("moved.jsonl", LINES[600:])
    assert watch_to_end(settings(path="moved.jsonl"))["rows_in"] == 1000


def test_a_new_alarm_rate_keeps_the_models_and_takes_effect():
    lines = lines_of(machine_events(keys=1, rows=6000)[:2900])
    append("events.jsonl", lines[:1400])
    cold = watch_to_end(settings(detector={"alarm_rate": 0.001}))["rows_in_warm_up"]
    append("events.jsonl", lines[1400:])
    assert watch_to_end(settings(detector={"alarm_rate": 0.05}))["rows_in_warm_up"] == cold
    later = sum(alarm["n"] > 1400 for alarm in records("out", "alarms"))
    assert 40 <= later <= 120  # 75 are due


def test_a_retune_after_a_crash_leaves_the_records_that_were_written():
    watch_and_crash(settings(), in_steps(LINES, 250))
    before = records("out", "alarms")
    watch_steps(settings(detector={"alarm_rate": 0.2}), [])
    assert before and records("out", "alarms") == before


def test_a_job_that_was_refused_on_its_first_rows_can_be_put_right():
    Path("events.csv").write_text("machine,t,a\nm,1700000000,1\nm,1700000060,2\n")
    with pytest.raises(JobError, match="mashine"):
        watch_to_end(settings(path="events.csv", key="mashine"))
    assert watch_to_end(settings(path="events.csv"))["rows_scored"] == 2


def test_a_model_that_is_turned_on_later_is_saved_whole():
    for part, drift in enumerate([None, {"window": 128}, {"window": 128}, {"window": 128}]):
        append("events.jsonl", LINES[[0, 300, 301, 302][part] : [300, 301, 302, 1000][part]])
        watch_steps(settings(drift=drift), [int, int])
    assert records("out", "drift")[0]["start_n"] > 300


def test_check_reports_what_watch_would_refuse_and_changes_nothing():
    assert check_checkpoint(make_job(settings())) is None and not Path("out").exists()

    def check_while_running():
        before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
        assert check_checkpoint(make_job(settings(detector={"alarm_rate": 0.1}))) == Path("out/checkpoint")
        with pytest.raises(JobError, match=r"detector\.lags = 0"):
            check_checkpoint(make_job(settings(detector={"lags": 1})))
        with pytest.raises(JobError, match="cut off"):
            check_checkpoint(make_job(settings(path="other.jsonl")))
        assert before == {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    append("events.jsonl", LINES[:100])
    watch_steps(settings(), [int, int, check_while_running])
    Path("out/checkpoint/checkpoint.sqlite").write_bytes(b"damaged" * 100)
    with pytest.raises(JobError, match="cannot be read"):
        check_checkpoint(make_job(settings()))


def test_a_checkpoint_of_format_1_keeps_its_open_incident_and_replays_its_journal():
    """It was killed with m0 in an incident since event 393, and with events 401 to 410 in its journal."""
    shutil.copytree(Path(__file__).parents[1] / "saved/v1/killed-watch", ".", dirs_exist_ok=True)
    job = settings(output={"path": "results"})
    (opened,) = records("results", "incidents")
    calm = [
        {"machine": f"m{k}", "t": START + t, "a": t % 7 / 7 - 0.4} for t in range(410, 470) for k in (0, 1)
    ]
    append("events.jsonl", lines_of(calm))
    summary = watch_steps(job, [int] * 3)
    first, closed = (each for each in records("results", "incidents") if each["id"] == opened["id"])
    assert first == opened and (closed["status"], closed["start_n"]) == ("closed", 393)
    assert (summary["rows_scored"], summary["keys"]) == (940, 2)
    assert watch_to_end(job)["rows_in_warm_up"] == summary["rows_in_warm_up"] < 200
