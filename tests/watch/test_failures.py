"""Kills, signals, a full disk, and checkpoints that are damaged, in use or another job's."""

import os
import resource
import shutil
import signal
import socket
import subprocess
from functools import partial
from pathlib import Path

import pytest

from isoline.pipeline.errors import JobError
from isoline.pipeline.watch.checkpoint import CheckpointStore
from tests.integration.servers import free_port
from tests.models.streams import machine_events
from tests.watch.helpers import (
    Command,
    append,
    contents,
    feed_and_kill,
    in_steps,
    lines_of,
    messy_lines,
    records,
    settings,
    watch_and_crash,
    watch_steps,
    watch_to_end,
)

LINES = messy_lines()
DATABASE, JOURNAL = Path("out/checkpoint/checkpoint.sqlite"), Path("out/checkpoint/journal")


def crash_after(lines):
    """Leaves the lines in the journal and their records in the output, with no checkpoint after them."""
    watch_and_crash(settings(checkpoint={"every": 3600, "memory": 0.3}), in_steps(lines, 100))


def assert_finishes_as_if_unbroken(path="events.jsonl"):
    watch_to_end(settings(path=path))
    watch_to_end(settings("unbroken", path))
    assert contents("out") == contents("unbroken")


def test_twenty_kills_leave_the_files_of_an_unbroken_run():
    Path("events.jsonl").touch()
    job = settings(checkpoint={"every": 0.05, "memory": 0.5})
    feed_and_kill(job, messy_lines(keys=4, rows=10_000), partial(append, "events.jsonl"))
    assert_finishes_as_if_unbroken()


def test_recovery_needs_neither_the_source_nor_a_shorter_output():
    crash_after(LINES[:1500])
    before = records("out", "scores")
    Path("events.jsonl").write_bytes(b"")
    watch_steps(settings(), [])
    assert records("out", "scores") == before and len(before) > 1400


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_power_cut_may_tear_the_journal_and_the_output(kept):
    watch_steps(settings(), [partial(append, "events.jsonl", LINES[:700]), int])
    safe = Path("out/scores-00000.jsonl").stat().st_size
    crash_after(LINES[700:2000])
    os.truncate(JOURNAL, int(JOURNAL.stat().st_size * kept))
    os.truncate("out/scores-00000.jsonl", safe + 12345)
    append("out/alarms-00000.jsonl", [bytes(50_000)])
    append("events.jsonl", LINES[2000:])
    assert_finishes_as_if_unbroken()


def test_a_crash_between_the_snapshot_and_emptying_the_journal_repeats_nothing():
    crash_after(LINES[:1000])
    shutil.copy(JOURNAL, "journal")
    watch_steps(settings(), [])
    shutil.copy("journal", JOURNAL)
    append("events.jsonl", LINES[1000:])
    assert_finishes_as_if_unbroken()


@pytest.mark.parametrize("room", [1_000, 50_000, 100_000, 200_000, 400_000])
def test_a_full_disk_is_reported_and_loses_nothing(room):
    append("events.jsonl", LINES)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    watch_to_end(settings("compiled"))
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(JobError, match="cannot write to out"):
            watch_to_end(settings())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_finishes_as_if_unbroken()


def flip_bytes(data):
    return bytes(byte ^ (index > 100 and index % 3001 == 0) for index, byte in enumerate(data))


@pytest.mark.parametrize(
    "damage", [lambda d: b"", lambda d: d[:50], lambda d: d[: len(d) // 2], lambda d: d[::-1], flip_bytes]
)
def test_a_damaged_checkpoint_is_refused_and_the_output_left_alone(damage):
    watch_steps(settings(), [partial(append, "events.jsonl", LINES[:1500]), int])
    whole, before = DATABASE.read_bytes(), contents("out")
    DATABASE.write_bytes(damage(whole))
    append("events.jsonl", LINES[1500:])
    with pytest.raises(JobError, match=r"checkpoint in out/checkpoint cannot be read"):
        watch_to_end(settings())
    assert contents("out") == before
    DATABASE.write_bytes(whole)
    assert_finishes_as_if_unbroken()


def test_a_checkpoint_or_output_in_use_is_refused():
    def second_watcher():
        for job in settings(), settings(checkpoint={"path": "other"}):
            with pytest.raises(JobError, match="in use"):
                watch_to_end(job)

    watch_steps(settings(), [second_watcher])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": ["a", "b"]}, "its features are a, b, c"),
        ({"ignore": ["c"]}, "its features are a, b, c"),
        ({"key": None}, "its key is machine"),
        ({"detector": {"lags": 2}}, r"detector\.lags = 0"),
    ],
)
def test_a_checkpoint_of_another_job_is_refused(change, message):
    append("events.jsonl", LINES[:300])
    watch_to_end(settings())
    with pytest.raises(JobError, match=message):
        watch_to_end(settings(**change))
    assert watch_to_end(settings(features=["c", "b", "a"], keep=["note"]))["rows_in"] == 300


def test_events_with_other_features_are_refused_and_leave_no_trace():
    append("events.jsonl", LINES[:300])
    watch_to_end(settings())
    append("other.jsonl", lines_of([{"machine": "m0", "t": 1, "x": 1}]))
    with pytest.raises(JobError, match="its features are a, b, c, but the events have x"):
        watch_to_end(settings(path="other.jsonl"))
    assert watch_to_end(settings())["rows_in"] == 300


def test_the_source_can_change_only_after_a_clean_stop():
    crash_after(LINES[:300])
    append("other.jsonl", LINES[300:500])
    with pytest.raises(JobError, match="cut off"):
        watch_to_end(settings(path="other.jsonl"))
    watch_to_end(settings())
    watch_to_end(settings(path="other.jsonl"))
    assert watch_to_end(settings())["rows_in"] == 500


def test_results_that_the_checkpoint_did_not_write_are_never_overwritten():
    append("events.jsonl", LINES[:300])
    watch_to_end(settings())
    before = contents("out")
    shutil.rmtree("out/checkpoint")
    for _ in range(2):
        with pytest.raises(JobError, match="did not write"):
            watch_to_end(settings())
    assert contents("out") == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": {"path": ["a.jsonl", "b.jsonl"]}}, "one file"),
        ({"source": {"path": "none-*.jsonl"}}, "no file with data matches"),
        ({"source": {"path": "missing.jsonl"}}, "no file"),
        ({"source": {"path": "events.jsonl.gz"}}, "plain JSON Lines or CSV"),
        ({"source": {"path": "events.csv", "encoding": "utf-16"}}, "UTF-8"),
        ({"source": {"dataset": "Shuttle"}}, "isoline run"),
        ({"output": {"path": "out", "format": "parquet"}}, "only jsonl"),
        ({"output": {"path": "gs://bucket/out"}}, "local files"),
        ({"start_from": "nowhere"}, "no saved models"),
    ],
)
def test_a_job_that_watch_cannot_run_gets_the_reason(change, message):
    with pytest.raises(JobError, match=message):
        watch_to_end(settings(**change))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_with_a_checkpoint_and_a_summary(stop):
    port = free_port()
    append("events.jsonl", lines_of(machine_events(keys=2, rows=100)))
    with Command("watch", settings(metrics={"port": port})) as command:
        command.wait_for(lambda: len(records("out", "scores")) == 200)
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            page = connection.makefile().read()
        command.process.send_signal(stop)
        assert command.exit_code() == 0
    assert "isoline_events_total 200.0" in page and "isoline_keys 2.0" in page
    assert "200 in, 200 scored" in command.said
    store = CheckpointStore(DATABASE.parent)
    assert {each.key for each in store.keys()} == {"m0", "m1"} and not list(store.journal.steps())  # noqa: SIM118
    store.close()


def test_standard_input_survives_a_kill_in_the_middle_of_a_line():
    data, (reading, writing) = b"".join(lines_of(machine_events(keys=1, rows=400))), os.pipe()
    cut = data.index(b"\n", len(data) // 2) + 20
    with Command("watch", settings(path="-"), stdin=reading) as command:
        os.write(writing, data[:cut])
        command.wait_for(lambda: len(records("out", "scores")) == data[:cut].count(b"\n"))
    os.write(writing, data[cut:])
    os.close(writing)
    with Command("watch", settings(path="-"), stdin=reading) as command:
        assert command.exit_code() == 0
    os.close(reading)
    with Command("watch", settings("unbroken", "-"), stdin=subprocess.PIPE) as command:
        command.process.communicate(data)
    assert contents("out") == contents("unbroken") and len(records("out", "scores")) == 400
