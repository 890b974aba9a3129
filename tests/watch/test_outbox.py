"""Pages on their way from `watch` to a receiver that may be down, slow or unwilling."""

import socket
from functools import partial
from pathlib import Path

import pytest

from isoline.pipeline.errors import JobError
from isoline.pipeline.watch import outbox
from isoline.pipeline.write import pagers
from tests.models.streams import machine_events
from tests.watch.helpers import (
    Command,
    append,
    in_steps,
    lines_of,
    records,
    settings,
    wait_for,
    watch_and_crash,
    watch_steps,
    watch_to_end,
)
from tests.watch.services import Receiver

LINES = lines_of(machine_events(keys=2))
IN_THE_BURST = 2 * 456


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(outbox, "back_off", lambda *_: 0.01)
    monkeypatch.setattr(outbox, "_SHOW_SECONDS", 0)
    with Receiver() as receiver:
        yield receiver


def paging(kind, url):
    return settings(output={"path": "out", "scores": True, kind: {"url": url}})


def names(incidents):
    return [(each["id"], each["status"]) for each in incidents]


def alerts(receiver):
    """Each alert's machine, and whether it is firing."""
    now = pagers.iso_time(pagers.time.time_ns() // 1000)
    return [(each["labels"]["machine"], each["endsAt"] > now) for post in receiver.received for each in post]


def test_every_incident_record_is_posted_once_and_in_order(receiver):
    watch_and_crash(job := paging("webhook", receiver.url), in_steps(LINES[:1200], 100))
    append("events.jsonl", LINES[1200:])
    watch_to_end(job)
    assert len(receiver.received) >= 8 and names(receiver.received) == names(records("out", "incidents"))


def test_a_receiver_that_is_down_stops_no_scoring_and_loses_no_page_across_a_sigkill(receiver, monkeypatch):
    monkeypatch.setenv("HOOK", f"{receiver.url}/T0KEN")
    job, receiver.is_down = paging("webhook", "${HOOK}") | {"checkpoint": {"every": 0.01}}, True
    append("events.jsonl", LINES[:1200])
    with Command("watch", job) as running:
        running.wait_for(lambda: "pages wait" in running.said)
        append("events.jsonl", LINES[1200:])
        running.wait_for(lambda: len(records("out", "scores")) == len(LINES))
    receiver.is_down = False
    watch_to_end(job)
    assert len(receiver.received) >= 8 and names(receiver.received) == names(records("out", "incidents"))
    assert not any(b"T0KEN" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_a_receiver_that_never_answers_stops_no_scoring(monkeypatch, caplog):
    monkeypatch.setattr(pagers, "_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(outbox, "_PATIENCE_SECONDS", 0)
    append("events.jsonl", LINES)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        summary = watch_to_end(paging("webhook", f"http://127.0.0.1:{deaf.getsockname()[1]}"))
    assert summary["rows_scored"] == len(LINES) and "could not be sent yet" in caplog.text


def test_a_page_that_is_refused_for_good_is_reported_and_blocks_no_other(receiver, caplog):
    receiver.script = [(503, b""), (429, b""), (400, b"no such channel")]
    append("events.jsonl", LINES)
    watch_to_end(paging("webhook", receiver.url))
    refused, *others = names(records("out", "incidents"))
    assert names(receiver.received) == others
    assert f"400 Bad Request, so the page for the open incident {refused[0]} is dropped" in caplog.text


def test_an_open_alert_is_repeated_also_after_a_restart_until_it_resolves(receiver, monkeypatch):
    monkeypatch.setattr(pagers.Alertmanager, "repeat_seconds", 0.05)
    job = paging("alertmanager", receiver.url)
    repeated = partial(wait_for, lambda: alerts(receiver).count(("m0", True)) > 5)
    append("events.jsonl", LINES[:IN_THE_BURST])
    watch_steps(job, [int, int, repeated])
    receiver.received.clear()
    watch_steps(job, [repeated, partial(append, "events.jsonl", LINES[IN_THE_BURST:1200])])
    assert dict(alerts(receiver)) == {"m0": False, "m1": False}


def test_a_receiver_that_is_added_during_an_incident_is_told_of_it(receiver):
    append("events.jsonl", LINES[:IN_THE_BURST])
    watch_steps(settings(), [int, int])
    watch_steps(paging("alertmanager", receiver.url), [])
    assert dict(alerts(receiver)) == {"m0": True, "m1": True}


def test_a_missing_address_stops_the_job_at_its_start():
    with pytest.raises(JobError, match="NO_SUCH_HOOK"):
        watch_steps(paging("webhook", "${NO_SUCH_HOOK}"), [])
