"""Kafka or Pub/Sub messages as Arrow batches of events, and the messages that cannot be read."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.io.unbounded_source import ReadFromUnboundedSource
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import MIN_TIMESTAMP
from apache_beam.utils.windowed_value import WindowedValue

from isoline.pipeline.beam.sources import only
from isoline.pipeline.job.source import Source
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.live import JsonDecoder, Lines
from isoline.transforms import metrics

_MESSAGES_AT_ONCE = 1024
_STAMP = beam.DoFn.TimestampParam


def read_stream(pipeline: beam.Pipeline, source: Source, layout: Layout) -> tuple[Any, Any]:
    """The events, and the rejected records."""
    if source.kafka:
        from isoline.pipeline.beam.streams.kafka_io import BUNDLE_SECONDS, TopicSource

        read: Any = ReadFromUnboundedSource(
            TopicSource(source.kafka), 0, max_read_time_seconds=BUNDLE_SECONDS
        )
        lines = pipeline | "ReadKafka" >> read
    else:
        assert source.pubsub is not None
        name, time_attribute = source.pubsub.subscription, source.pubsub.time_attribute
        read = beam.io.ReadFromPubSub(
            subscription=name, with_attributes=True, timestamp_attribute=time_attribute
        )
        lines = pipeline | "ReadPubSub" >> read | "Gather" >> beam.ParDo(_Gather(name)).with_output_types(Any)
    items = lines | "Decode" >> beam.ParDo(_Decode(layout)).with_output_types(Any)
    return items | "Events" >> beam.FlatMap(only, pa.RecordBatch), items | "Unreadable" >> beam.FlatMap(
        only, dict
    )


class _Gather(beam.DoFn):
    """A bundle's messages as `Lines`, so that they are parsed together. A message's id is its row."""

    def __init__(self, subscription: str) -> None:
        self.subscription = subscription

    def start_bundle(self) -> None:
        self._messages: list[Any] = []
        self._latest = MIN_TIMESTAMP

    def process(self, message: Any, stamp: Any = _STAMP) -> Any:
        self._messages.append(message)
        self._latest = max(self._latest, stamp)
        return self.finish_bundle() if len(self._messages) >= _MESSAGES_AT_ONCE else None

    def finish_bundle(self) -> Iterator[WindowedValue]:
        messages, latest = self._messages, self._latest
        self.start_bundle()
        if messages:
            ids = [message.message_id or "" for message in messages]
            rows = [int(each) % 2**63 if each.isdecimal() else 0 for each in ids]
            lines = Lines.of_messages(self.subscription, rows, [message.data for message in messages])
            yield GlobalWindows.windowed_value(lines, latest)


class _Decode(beam.DoFn):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def setup(self) -> None:
        self._decoder = JsonDecoder(self.layout)

    def process(self, lines: Lines) -> Iterator[Any]:
        for events, rejected in self._decoder.decode(lines):
            metrics.REJECTED.inc(len(rejected))
            yield from rejected
            if len(events):
                yield events
