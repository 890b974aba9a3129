"""Keys that stop sending, as `watch` sees them."""

import time
from functools import partial
from types import SimpleNamespace

import pytest

from isoline.pipeline.watch import engine
from tests.models.streams import START
from tests.watch.helpers import (
    append,
    contents,
    in_steps,
    lines_of,
    records,
    settings,
    watch_and_crash,
    watch_steps,
    watch_to_end,
)

JOB = settings(drift=None, detector={})


def minutes(first, last, keys="abcde"):
    return lines_of(
        {"machine": key, "t": START + 60 * minute, "a": minute * 7 % 11}
        for minute in range(first, last)
        for key in keys
    )


def send(*args):
    return partial(append, "events.jsonl", minutes(*args))


def silences():
    return [
        (each["key"], each["status"]) for each in records("out", "incidents") if each["kind"] == "silence"
    ]


@pytest.fixture
def clock(monkeypatch):
    """Each read that finds nothing takes a minute. Add to `now` for time in which `watch` is down."""
    clock, waited = SimpleNamespace(now=float(START)), engine.Watcher.waited

    def wait_a_minute(self, seconds):
        clock.now += 60 * bool(seconds)
        waited(self, 60 * bool(seconds))

    monkeypatch.setattr(engine.Watcher, "waited", wait_a_minute)
    monkeypatch.setattr(engine, "time", SimpleNamespace(time=lambda: clock.now, monotonic=time.monotonic))
    return clock


def test_a_key_that_stops_opens_a_silence_before_it_returns(clock):
    watch_steps(JOB, [send(0, 100), send(100, 120, "abcd")])
    assert silences() == [("e", "open")]
    watch_steps(JOB, [send(120, 125)])
    assert silences() == [("e", "open"), ("e", "closed")]


def test_most_keys_stopping_together_is_one_incident(clock):
    watch_steps(JOB, [send(0, 100), *[int] * 3])
    assert not silences()
    watch_steps(JOB, [*[int] * 20, send(123, 140)])
    assert silences() == [("*", "open"), ("*", "closed")]


def test_a_single_stream_that_stops_is_noticed_and_a_crash_does_not_repeat_that(clock):
    watch_and_crash(JOB, [send(0, 100, "a"), *[int] * 10])
    assert silences() == [("a", "open")]
    watch_steps(JOB, [*[int] * 10, send(120, 125, "a")])
    assert silences() == [("a", "open"), ("a", "closed")]


@pytest.mark.parametrize("stop", [watch_steps, watch_and_crash])
@pytest.mark.parametrize("resumes_at", [100, 700], ids=["events kept", "events lost"])
def test_our_own_downtime_is_no_silence(clock, stop, resumes_at):
    stop(JOB, [send(0, 100)])
    clock.now += 600 * 60
    watch_steps(JOB, [int, send(resumes_at, 720), int])
    assert not silences()


@pytest.mark.parametrize("resumes_at", [100, 700], ids=["events kept", "events lost"])
def test_a_key_that_died_during_our_downtime_is_missed_soon_after(clock, resumes_at):
    watch_steps(JOB, [send(0, 100)])
    clock.now += 600 * 60
    watch_steps(JOB, [send(resumes_at, 720, "abcd")])
    assert silences() == [("e", "open")]


def test_the_end_of_a_file_is_no_silence_and_the_option_turns_it_off(clock):
    append("events.jsonl", minutes(0, 100))
    watch_to_end(JOB)
    assert not silences()
    watch_steps(JOB | {"silence": False}, [send(100, 150, "abcd"), *[int] * 20, send(170, 180)])
    assert not silences()


def test_silences_do_not_depend_on_steps_or_on_memory():
    lines = minutes(0, 100) + minutes(100, 130, "abc") + minutes(130, 150) + minutes(200, 230)
    watch_steps(JOB | {"checkpoint": {"memory": 0.1}}, in_steps(lines, 37))
    watch_to_end(JOB)
    watch_to_end(JOB | {"output": {"path": "whole", "scores": True}})
    assert len(silences()) == 6 and contents("out") == contents("whole")
