"""`watch` with a real broker that is down, that refuses large records, or that holds a backlog."""

import time

import pytest

from tests.integration.test_kafka import Topic
from tests.models.streams import START, machine_events
from tests.watch.helpers import Command, append, lines_of, records, settings, wait_for, watch_to_end

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_rows_too_large_for_a_topic_are_reported_there_in_short(kafka):
    topic, (first, second) = Topic(kafka), machine_events(keys=1)[:2]
    huge = [first | {"a": "x" * 1_100_000}, first | {"machine": "k" * 1_100_000}]
    append("events.jsonl", lines_of([*huge, second]))
    job = settings(features=["a"], output={"path": "out", "kafka": topic.sink("rejected")})
    assert watch_to_end(job)["rows_scored"] == watch_to_end(job)["rows_scored"] == 1
    wait_for(lambda: [each["row"] for each in topic.records()] == [1, 2])


def test_it_waits_for_a_broker_beyond_the_time_out_of_a_message(kafka):
    topic, lines = Topic(kafka), lines_of(machine_events(keys=1, rows=200))
    sink = topic.sink("scores") | {"options": {"message.timeout.ms": 1000}}
    append("events.jsonl", lines[:100])
    with Command(
        "watch", settings(output={"path": "out", "kafka": sink}, checkpoint={"every": 0.1})
    ) as running:
        running.wait_for(lambda: len(topic.records()) == 100)
        kafka.kill()
        try:
            append("events.jsonl", lines[100:])
            time.sleep(8)
        finally:
            kafka.start()
        running.wait_for(lambda: {each["n"] for each in topic.records()} == set(range(1, 201)))


def test_a_partition_that_is_read_ahead_of_another_makes_no_silence(kafka):
    topic = Topic(kafka, partitions=2)
    topic.send_by_key(
        [{"machine": f"m{k}", "t": START + 60 * n, "a": n % 7} for n in range(30_000) for k in range(2)]
    )
    assert watch_to_end(settings(source=topic.source(), drift=None))["rows_scored"] == 60_000
    assert all(each["kind"] != "silence" for each in records("out", "incidents"))
