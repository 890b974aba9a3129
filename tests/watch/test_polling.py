"""`watch` on a Prometheus query: the history, the polls, and the gaps that outages leave."""

import random
from functools import partial
from types import SimpleNamespace

import pytest

from isoline.pipeline.errors import JobError
from isoline.pipeline.read import prometheus
from isoline.pipeline.watch import polling
from tests.watch.helpers import records, watch_and_crash, watch_steps, watch_to_end
from tests.watch.services import Prometheus, Receiver

NOW = 1_700_000_040  # a whole minute
HISTORY = range(NOW - 600 * 60, NOW + 1, 60)
POLLS = [int] * 8


def noisy(*faults, absent=()):
    """`faults` and `absent` are in minutes from now."""

    def read(time):
        minute = (time - NOW) // 60
        value = random.Random(time).gauss(10, 1) + 40 * any(minute in fault for fault in faults)
        return None if minute in absent else value

    return read


@pytest.fixture
def world(monkeypatch):
    with Prometheus([]) as server, Receiver() as receiver:
        world = SimpleNamespace(server=server, receiver=receiver, now=NOW + 15)
        source = {"prometheus": {"url": server.url, "query": "load", "history": "10h"}}
        world.job = {"source": source, "output": {"scores": True, "webhook": {"url": receiver.url}}}
        world.at = lambda minute: partial(setattr, world, "now", NOW + 15 + 60 * minute)
        monkeypatch.setattr(prometheus, "time", SimpleNamespace(time=lambda: world.now))
        monkeypatch.setattr(polling, "back_off", lambda *_: 0)
        yield world


def steps_of(key='{host="a"}'):
    return [each["row"] for each in records("out", "scores") if each["key"] == key]


def pages(world):
    return [(each["key"], each["kind"], each["status"]) for each in world.receiver.received]


def test_the_past_is_learned_without_paging_and_the_present_pages(world):
    world.server.series = [({"host": "a"}, noisy(range(-300, -290), range(5, 10)))]
    watch_steps(world.job, POLLS)
    assert records("out", "incidents") and not pages(world)
    watch_steps(world.job, [world.at(minute) for minute in range(60)])
    assert pages(world) == [('{host="a"}', "anomaly", "open"), ('{host="a"}', "anomaly", "closed")]
    assert steps_of() == list(range(HISTORY.start, NOW + 60 * 60, 60))


@pytest.mark.parametrize(("fault", "statuses"), [(range(-5, 5), ["open", "closed"]), (range(-28, -24), [])])
def test_an_incident_from_the_past_pages_only_if_it_goes_on(world, fault, statuses):
    world.server.series = [({"host": "a"}, noisy(fault))]
    watch_steps(world.job, [*POLLS, *(world.at(minute) for minute in range(60))])
    assert [status for *_, status in pages(world)] == statuses


def test_restarts_and_outages_leave_no_gap_and_read_nothing_twice(world, caplog):
    server = world.server
    server.series = [({"host": "a"}, noisy())]
    watch_and_crash(world.job, [int])  # within the history
    watch_and_crash(world.job, [world.at(20), *POLLS])
    down, up = (partial(setattr, server, "is_down", value) for value in (True, False))
    fail = partial(server.script.extend, [(503, b""), (401, b""), (200, b"<html>")])
    watch_steps(world.job, [world.at(50), *POLLS, down, world.at(70), *POLLS, up, fail, world.at(90), *POLLS])
    assert steps_of() == list(range(HISTORY.start, NOW + 91 * 60, 60))
    assert "still trying" in caplog.text and "answers again" in caplog.text and not pages(world)


def test_a_series_that_vanishes_is_a_silence_unless_that_is_in_the_past(world):
    absences = {"a": (), "b": (), "c": (), "gone": range(-200, 999), "paused": range(10, 40)}
    world.server.series = [({"host": host}, noisy(absent=absent)) for host, absent in absences.items()]
    watch_steps(world.job, [*POLLS, *(world.at(minute) for minute in range(50))])
    assert pages(world) == [('{host="paused"}', "silence", status) for status in ("open", "closed")]


def test_nan_is_no_reading_and_infinity_is_rejected(world):
    odd = {NOW - 60: "NaN", NOW - 120: "+Inf"}
    world.server.series = [({"host": "a"}, lambda time: odd.get(time, 1.5))]
    summary = watch_to_end(world.job)
    assert steps_of() == [time for time in HISTORY if time not in odd] and summary["rows_rejected"] == 1


def test_a_step_that_cannot_be_evaluated_is_reported_and_passed_over(world, caplog):
    world.server.series, world.server.failing = [({"host": "a"}, noisy())], {NOW + 120}
    world.server.warnings = ["remote read failed"]
    watch_steps(world.job, [*POLLS, world.at(5), *POLLS])
    assert steps_of()[-5:] == [NOW + 60 * minute for minute in (0, 1, 3, 4, 5)]
    assert "many-to-many" in caplog.text and caplog.text.count("remote read failed") == 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [((400, {"error": "parse error at char 4"}), "parse error"), ((401, b""), "bearer_token")],
)
def test_a_mistake_in_the_job_stops_it_at_once(world, answer, message):
    world.server.script = [answer]
    with pytest.raises(JobError, match=message):
        watch_steps(world.job, POLLS)


def test_a_query_can_be_changed_only_until_it_has_found_something(world, caplog):
    watch_steps(world.job, POLLS)
    assert "has no values: check the query" in caplog.text
    source, world.server.series = world.job["source"]["prometheus"], [({"host": "a"}, noisy())]
    source["query"] = "node_load1"
    watch_steps(world.job, POLLS)
    assert steps_of() == list(HISTORY)
    for change, message in ({"query": "up"}, "its query is node_load1"), ({"step": "5m"}, "its step is 60s"):
        with pytest.raises(JobError, match=message):
            watch_steps(world.job | {"source": {"prometheus": source | change}}, [])


def test_no_key_expires_while_the_server_is_down(world):
    world.server.series = [({"host": "a"}, noisy())]
    watch_steps(world.job, POLLS)
    world.server.is_down = True
    watch_steps(world.job | {"idle_expiry": 0.2}, [world.at(5), *[partial(polling.time.sleep, 0.1)] * 5])
    world.server.is_down = False
    watch_steps(world.job, POLLS)
    assert records("out", "scores")[-1]["n"] == len(HISTORY) + 5
