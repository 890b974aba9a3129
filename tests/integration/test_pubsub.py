"""`run` against Google's Pub/Sub emulator."""

import signal

import orjson
import pyarrow.parquet as pq
import pytest
from google.cloud import pubsub_v1

from tests.models.streams import machine_events
from tests.watch.helpers import SPEC, Command, lines_of, plain_records, settings

pytestmark = pytest.mark.integration

TOPIC, SUBSCRIPTION = (
    "projects/isoline-test/topics/{}".format,
    "projects/isoline-test/subscriptions/{}".format,
)


def test_run_raises_alarms_while_it_runs_and_the_counts_balance(pubsub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    publisher, subscriber = pubsub_v1.PublisherClient(), pubsub_v1.SubscriberClient()
    for name in "events", "alarms":
        publisher.create_topic(name=TOPIC(name))
        subscriber.create_subscription(name=SUBSCRIPTION(name), topic=TOPIC(name))
    alarms = {}

    def on_alarm(message):
        alarms[message.attributes["id"]] = orjson.loads(message.data)
        message.ack()

    def send(messages):
        for message in messages:
            publisher.publish(TOPIC("events"), message).result(60)

    def written(kind):
        return [
            row for path in tmp_path.glob(f"out/{kind}-*.parquet") for row in pq.read_table(path).to_pylist()
        ]

    events = machine_events(keys=1, rows=400)
    expected = {alarm["id"] for alarm in plain_records(events, **SPEC)["alarms"]}
    job = settings(
        source={"pubsub": {"subscription": SUBSCRIPTION("events")}},
        output={
            "path": "out",
            "format": "parquet",
            "scores": True,
            "pubsub": {"topics": {"alarms": TOPIC("alarms")}},
        },
    )
    with subscriber, Command("run", job) as command:
        pulling = subscriber.subscribe(SUBSCRIPTION("alarms"), on_alarm)
        send(lines_of(events[:300]))
        command.wait_for(lambda: any(alarm["n"] > 200 for alarm in list(alarms.values())))
        send([*lines_of(events[300:]), b"{broken", b'{"machine": "m0"}'])
        command.wait_for(lambda: len(written("scores")) + len(written("rejected")) >= len(events) + 2)
        command.wait_for(lambda: set(alarms) >= expected)
        pulling.cancel()
        command.process.send_signal(signal.SIGTERM)
        assert command.exit_code() == 130
    assert (len(written("scores")), len(written("rejected"))) == (len(events), 2)
    assert set(alarms) == expected == {row["id"] for row in written("scores") if row["alarm"]}
