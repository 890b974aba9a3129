"""What `run` does with brokers' messages and settings, as far as that needs no broker."""

from pathlib import Path

import apache_beam as beam
import orjson
import pytest
from apache_beam.io.unbounded_source import _UnboundedSourceRestrictionCoder
from apache_beam.transforms.window import TimestampedValue

from isoline.pipeline.beam.streams import kafka_io
from isoline.pipeline.beam.streams.sinks import _message
from isoline.pipeline.beam.streams.sources import Decode, Gather
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.job.source import KafkaSource
from isoline.pipeline.messages import MAX_MESSAGE_BYTES, message_body
from isoline.pipeline.read.layout import Layout
from isoline.transforms import Monitor
from tests.models.streams import START
from tests.transforms.helpers import STREAMING, run, script

FORMAT_1 = Path(__file__).parents[1] / "transforms" / "format1"


def test_messages_that_are_read_together_each_wait_for_their_own_timestamp():
    def at(*seconds):
        events = [{"t": START + t, "x": 1} for t in seconds]
        return [TimestampedValue(beam.io.PubsubMessage(orjson.dumps(e), {}), e["t"]) for e in events]

    job = make_job({"source": {"pubsub": {"subscription": "projects/p/subscriptions/s"}}, "time": "t"})
    steps = [(at(1, 9), None), (at(2), START + 4), (at(5), START + 6)]
    source = script(steps) | beam.ParDo(Gather("s")) | beam.ParDo(Decode(Layout.of(job)))
    scores = run(source, Monitor(time="t"), ["scores"], **STREAMING)["scores"]
    order = [(score["time"][17:19], score["late"]) for score in sorted(scores, key=lambda score: score["n"])]
    assert order == [("21", False), ("22", False), ("25", False), ("29", False)]


@pytest.mark.parametrize(("topic", "offsets"), [("events", {1: 42}), ("another", None)])
def test_an_update_opens_a_position_of_format_1_with_the_new_settings(topic, offsets, monkeypatch):
    saved = _UnboundedSourceRestrictionCoder().decode((FORMAT_1 / "kafka-restriction.bin").read_bytes())
    settings = KafkaSource(servers="127.0.0.1:2", topic=topic)
    monkeypatch.setattr(kafka_io.TopicSource, "current", None)
    monkeypatch.setattr(kafka_io, "TopicReader", lambda *arguments: arguments[:3])
    monkeypatch.setattr(kafka_io, "_Reader", lambda reader, _: reader)
    kafka_io.CurrentSettings(settings).setup()
    assert saved.source.create_reader(None, saved.checkpoint_mark) == (settings, offsets, (1, 2))


@pytest.mark.parametrize(
    "large", ["\0" * 10**6, [1.5] * 10**6, {f"{j}": "x" * 999 for j in range(9999)}], ids=type
)
def test_a_large_record_is_cut_to_fit_a_message(large):
    body = message_body({"id": "a:1", "note": large, "score": 3.5})
    assert len(body) <= MAX_MESSAGE_BYTES
    assert orjson.loads(body).items() > {"id": "a:1", "score": 3.5, "truncated": True}.items()


def test_a_pubsub_message_is_bounded_and_long_ids_stay_apart():
    first, second = (_message({"id": key + "é" * 999, "record": "x" * 10**7}) for key in "ab")
    assert len(first.data) <= MAX_MESSAGE_BYTES
    assert first.attributes != second.attributes
    assert len(first.attributes["id"].encode()) <= 1024


def test_an_option_that_kafka_refuses_is_named_without_its_value(monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    source = KafkaSource(servers="127.0.0.1:1", topic="events", options={"security.protocol": "${SECRET}"})
    with pytest.raises(JobError, match=r'"\*\*\*".*security.protocol'):
        kafka_io.TopicReader(source)
