"""Kafka or Pub/Sub messages as Arrow batches of events, and the messages that cannot be read."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.io.unbounded_source import ReadFromUnboundedSource
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from isoline.kernels.arrays import Integers
from isoline.models.events.blocks import STAMP
from isoline.models.events.fields import ROW, rejection
from isoline.pipeline.beam.runners import runs_locally
from isoline.pipeline.job.source import Source
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.live import JsonDecoder, Lines
from isoline.transforms import metrics
from isoline.transforms.beam_internals import LeanDoFn, flat_map
from isoline.transforms.keyed import only

_MESSAGES_AT_ONCE = 1024
_TIMESTAMP = beam.DoFn.TimestampParam


def read_stream(pipeline: beam.Pipeline, source: Source, layout: Layout) -> tuple[Any, Any]:
    """The events, and the rejected records."""
    if source.kafka:
        from isoline.pipeline.beam.streams.kafka_io import BUNDLE_SECONDS, CurrentSettings, TopicSource

        read: Any = ReadFromUnboundedSource(
            TopicSource(source.kafka), 0, max_read_time_seconds=BUNDLE_SECONDS
        )
        lines = pipeline | "ReadKafka" >> read | "Settings" >> beam.ParDo(CurrentSettings(source.kafka))
    else:
        assert source.pubsub is not None
        name = source.pubsub.subscription
        read = beam.io.ReadFromPubSub(
            subscription=name,
            with_attributes=True,
            timestamp_attribute=source.pubsub.time_attribute,
            id_label=None if runs_locally(pipeline.options) else source.pubsub.id_attribute,
        )
        lines = pipeline | "ReadPubSub" >> read | "Gather" >> beam.ParDo(Gather(name)).with_output_types(Any)
    items = lines | "Decode" >> beam.ParDo(Decode(layout)).with_output_types(Any)
    events = items | "Events" >> flat_map(only, pa.RecordBatch)
    return events, items | "Unreadable" >> flat_map(only, dict)


class Gather(LeanDoFn):
    """A bundle's messages as `Lines` and timestamps, to be parsed together. A message's id is its row."""

    def __init__(self, subscription: str) -> None:
        self.subscription = subscription

    def start_bundle(self) -> None:
        self._messages: list[Any] = []
        self._stamps: list[int] = []

    def process(self, message: Any, timestamp: Any = _TIMESTAMP) -> Any:
        self._messages.append(message)
        self._stamps.append(timestamp.micros)
        return self.finish_bundle() if len(self._messages) >= _MESSAGES_AT_ONCE else None

    def finish_bundle(self) -> Iterator[WindowedValue]:
        messages, stamps = self._messages, self._stamps
        self.start_bundle()
        if messages:
            ids = [message.message_id or "" for message in messages]
            rows = [int(each) % 2**63 if each.isdecimal() else 0 for each in ids]
            lines = Lines.of_messages(self.subscription, rows, [message.data for message in messages])
            # The earliest holds the watermark back for them all.
            yield GlobalWindows.windowed_value((lines, np.array(stamps)), Timestamp(micros=min(stamps)))


class Decode(LeanDoFn):
    """Each event keeps its own message's timestamp, in the column `STAMP`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def setup(self) -> None:
        self._decoder = JsonDecoder(self.layout)

    def process(self, element: tuple[Lines, Integers]) -> Iterator[Any]:
        # Messages are decoded under their positions, since some runners give them no ids.
        (source, rows, data), stamps = element
        for events, rejected in self._decoder.decode(Lines(source, np.arange(len(rows)), data)):
            metrics.REJECTED.inc(len(rejected))
            for record in rejected:
                yield rejection(source, int(rows[record["row"]]), record["reason"], record["record"])
            if len(events):
                columns, at = dict(zip(events.column_names, events.columns, strict=True)), events[ROW]
                yield pa.record_batch(columns | {ROW: rows[at], STAMP: stamps[at]})
