"""`watch` and `run` against a real broker."""

import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import orjson
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from isoline.pipeline import kafka as kafka_module
from isoline.pipeline.beam.run import run_job
from isoline.pipeline.beam.streams.kafka_io import TopicSource
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.job.output import KafkaOutput
from isoline.pipeline.job.source import KafkaSource
from isoline.pipeline.kafka import Publisher, TopicReader
from tests.integration.test_prism import prism  # noqa: F401
from tests.models.streams import SPEC, machine_events, plain_records
from tests.watch.helpers import (
    Command,
    append,
    assert_as_in_plain_run,
    contents,
    feed_and_kill,
    lines_of,
    messy_lines,
    records,
    settings,
    wait_for,
    watch_steps,
    watch_to_end,
)
from tests.watch.services import Receiver

pytestmark = pytest.mark.integration

EVENTS = machine_events(keys=3)
NOW = int(time.time() * 1000)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Topic:
    def __init__(self, broker, partitions=1, **config):
        self.name, self.partitions, self.servers = uuid.uuid4().hex, partitions, broker.address
        self.config = {"bootstrap.servers": broker.address, "log_level": 0}
        self.admin = AdminClient(self.config)
        self.admin.create_topics([NewTopic(self.name, partitions, config=config)])[self.name].result(60)
        self.producer = Producer(self.config | {"enable.idempotence": True})
        wait_for(lambda: self.producer.list_topics(self.name, 60).topics[self.name].error is None)
        self.consumer = Consumer(self.config | {"group.id": self.name, "enable.auto.commit": False})
        self.consumer.assign([TopicPartition(self.name, number, 0) for number in range(partitions)])
        self.received = []

    def source(self, **more):
        return {"kafka": {"servers": self.servers, "topic": self.name, **more}}

    def sink(self, kind):
        return {"servers": self.servers, "topics": {kind: self.name}}

    def send(self, messages, partition=0):
        for message in messages:
            self.producer.produce(self.name, message, partition=partition)
        assert self.producer.flush(120) == 0

    def send_by_key(self, events):
        for number in range(self.partitions):
            own = [event for event in events if int(event["machine"][1:]) % self.partitions == number]
            self.send(lines_of(own), number)

    def records(self):
        self.received += [orjson.loads(message.value()) for message in self.consumer.consume(10_000, 0.2)]
        return self.received

    def committed(self):
        return self.consumer.committed([TopicPartition(self.name, 0)], 60)[0].offset


def test_watch_survives_twenty_kills_and_a_broker_restart(kafka):
    topic, lines = Topic(kafka), messy_lines(keys=4, rows=5000)
    job = settings(source=topic.source(), checkpoint={"every": 0.05})

    def restart_broker(kill):
        if kill == 10:
            kafka.kill()
            kafka.start()
            # The running `watch` must find the broker again by itself.
            topic.send([b"{}"])
            wait_for(lambda: any(record["record"] == "{}" for record in records("out", "rejected")))

    feed_and_kill(job, lines, topic.send, between=restart_broker)
    assert watch_to_end(job)["rows_in"] == len(lines) + 1
    watch_to_end(settings("unbroken", source=topic.source()))
    assert contents("out") == contents("unbroken")


def test_watch_reads_every_partition_and_publishes_alarms(kafka):
    topic, alarms = Topic(kafka, 3), Topic(kafka)
    topic.send_by_key(EVENTS)
    topic.send([None, b"", b'{\n "machine": "m0"\n}', b"{} {}"])
    output = {"path": "out", "scores": True, "kafka": alarms.sink("alarms")}
    summary = watch_to_end(settings(source=topic.source(group=topic.name), output=output))
    assert (summary["rows_in"], summary["rows_rejected"]) == (len(EVENTS) + 4, 4)
    assert [record["row"] for record in records("out", "rejected")] == [900, 901, 902, 903]
    assert_as_in_plain_run(partial(records, "out"), EVENTS)
    wait_for(lambda: alarms.records() == records("out", "alarms"), 30)
    assert topic.committed() == 904


def test_latest_is_fixed_at_the_first_start_and_new_partitions_are_found(kafka, monkeypatch):
    monkeypatch.setattr(kafka_module, "_DISCOVERY_SECONDS", 0)
    topic = Topic(kafka)
    job = settings(source=topic.source(start="latest"))
    topic.send(lines_of(EVENTS[:10]))
    assert watch_to_end(job)["rows_in"] == 0
    topic.send(lines_of(EVENTS[10:15]))

    def steps():
        yield lambda: topic.admin.create_partitions([NewPartitions(topic.name, 2)])[topic.name].result(60)
        wait_for(lambda: len(topic.producer.list_topics(topic.name, 60).topics[topic.name].partitions) == 2)
        yield partial(topic.send, lines_of(EVENTS[15:17]), 1)
        for _ in range(300):
            if len(records("out", "scores")) < 7:
                yield int

    assert watch_steps(job, steps())["rows_in"] == 7


def test_messages_lost_to_retention_are_reported(kafka, caplog):
    topic = Topic(kafka)
    topic.send(lines_of(EVENTS[:10]))
    watch_to_end(settings(source=topic.source()))
    topic.send(lines_of(EVENTS[10:30]))
    for done in topic.admin.delete_records([TopicPartition(topic.name, 0, 25)]).values():
        done.result(60)
    assert watch_to_end(settings(source=topic.source()))["rows_in"] == 15
    assert "no longer has offset 10" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"topic": "missing"}, "cannot use the topic missing"),
        ({"options": {"no.such": 1}}, "kafka.options: No such configuration property"),
        ({"options": {"client.id": "${ISOLINE_UNSET}"}}, "ISOLINE_UNSET is not set"),
    ],
)
def test_a_wrong_setting_gets_its_cause(kafka, change, message):
    with pytest.raises(JobError, match=message):
        watch_to_end(settings(source=Topic(kafka).source(**change)))


@pytest.mark.parametrize("runner", ["direct", "prism"])
def test_run_raises_alarms_while_it_runs_and_the_counts_balance(kafka, runner, request):
    topic, alarms = Topic(kafka, 2), Topic(kafka)
    output = {"path": "out", "scores": True, "every": 1, "kafka": alarms.sink("alarms")}
    beam = request.getfixturevalue("prism") if runner == "prism" else {}
    with Command("run", settings(source=topic.source(group=topic.name), output=output, beam=beam)) as command:
        topic.send_by_key(EVENTS[:1500])
        command.wait_for(lambda: any(alarm["n"] > 450 for alarm in alarms.records()))
        topic.send_by_key(EVENTS[1500:])
        topic.send([b"{broken", b'{"machine": "m0"}'])
        command.wait_for(lambda: len(records("out", "scores")) >= len(EVENTS))
        command.wait_for(lambda: len(records("out", "rejected")) >= 2)
        command.wait_for(lambda: len(records("out", "alarms")) == len(alarms.records()))
        command.wait_for(lambda: topic.committed() == 1802)
        command.process.send_signal(signal.SIGTERM)
        assert command.process.wait(180) == 130
    assert len(records("out", "rejected")) == 2
    assert_as_in_plain_run(partial(records, "out"), EVENTS, ["alarms", "scores"])
    assert_as_in_plain_run(lambda kind: alarms.records(), EVENTS, ["alarms"])


@pytest.mark.parametrize("runner", ["direct", "prism"])
def test_run_pages_a_receiver_that_was_down(kafka, runner, request):
    topic, events = Topic(kafka), machine_events(keys=2)[:1600]
    expected = {(each["id"], each["status"]) for each in plain_records(events, **SPEC)["incidents"]}
    beam = request.getfixturevalue("prism") if runner == "prism" else {}
    with Receiver() as hook, Receiver() as alertmanager:
        hook.is_down = True
        output = {"webhook": {"url": hook.url}, "alertmanager": {"url": alertmanager.url}}
        with Command("run", settings(source=topic.source(), output=output, beam=beam)) as command:
            topic.send_by_key(events)
            command.wait_for(lambda: len(hook.requests) >= 2)
            hook.is_down = False
            command.wait_for(lambda: {(page["id"], page["status"]) for page in hook.received} == expected)
            command.wait_for(lambda: len(alertmanager.received) >= len(expected))
    assert expected
    assert {alert["labels"]["machine"] for (alert,) in alertmanager.received} == {"m0", "m1"}


def test_a_batch_job_publishes_too(kafka):
    incidents = Topic(kafka)
    append("events.jsonl", lines_of(EVENTS))
    run_job(make_job(settings(output={"path": "out", "kafka": incidents.sink("incidents")})))
    assert records("out", "incidents")
    wait_for(lambda: incidents.records() == records("out", "incidents"), 30)


def read_all(reader):
    messages = []

    def done():
        messages.extend(line for each in reader.read(0.2, 1 << 20) for line in each.lines.data.splitlines())
        return reader.is_at_end(0)

    wait_for(done)
    reader.close()
    return messages


def test_an_offset_beyond_the_end_goes_on_with_what_is_new(kafka):
    topic = Topic(kafka)
    for number in range(5):
        topic.producer.produce(topic.name, b"%d" % number, timestamp=NOW + number)
    topic.send([])
    source = KafkaSource(**topic.source()["kafka"])
    assert read_all(TopicReader(source, {0: 50}, stamps={0: NOW + 2})) == [b"3", b"4"]
    assert read_all(TopicReader(source, {0: 50})) == []


@pytest.mark.parametrize("limit", [None, 20_000])
def test_a_record_too_large_for_its_topic_is_cut_and_its_neighbours_are_not(kafka, limit):
    topic = Topic(kafka, **({"max.message.bytes": str(limit)} if limit else {}))
    publisher = Publisher(KafkaOutput(**topic.sink("rejected")))
    small = [{"id": f"small{number}", "record": "x" * 9000} for number in range(4)]
    for record in *small[:2], {"id": "large", "key": "k" * 2_000_000, "record": "é" * 1_100_000}, *small[2:]:
        publisher.send("rejected", record)
    publisher.flush()
    wait_for(lambda: len(topic.records()) == 5, 30)
    large, *others = sorted(topic.records(), key=lambda record: record["id"])
    assert (large["truncated"], large["record"][:100], others) == (True, "é" * 100, small)


def test_while_the_broker_is_down_the_watermark_stands_still_and_the_publisher_waits(kafka):
    topic, stop = Topic(kafka), threading.Event()
    output = KafkaOutput(**topic.sink("alarms"), options={"delivery.timeout.ms": 1000})
    patient, stopped = Publisher(output), Publisher(output, stop.is_set)
    reader = TopicSource(KafkaSource(**topic.source()["kafka"])).create_reader(None, None)

    def watermark():
        reader.advance()
        return reader.get_watermark()

    wait_for(lambda: watermark() > time.time() - 5)
    kafka.kill()
    try:
        before = reader.get_watermark()
        for publisher in patient, stopped:
            publisher.send("alarms", {"id": "kept" if publisher is patient else "given up"})
        flushing = ThreadPoolExecutor().submit(patient.flush)
        assert [watermark() for _ in range(3)] == [before] * 3
        assert not flushing.done()
        stop.set()
        with pytest.raises(JobError, match="stopped while waiting"):
            stopped.flush()
        stopped.close()
    finally:
        kafka.start()
    flushing.result(120)
    wait_for(lambda: topic.records() == [{"id": "kept"}])
    wait_for(lambda: watermark() > before + 3)
    reader.close()
