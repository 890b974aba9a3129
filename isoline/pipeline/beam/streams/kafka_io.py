"""Kafka as a Beam source and sink, in Python: Beam's own KafkaIO needs Java and a jar that it downloads."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import orjson
from apache_beam.io.unbounded_source import CheckpointMark, UnboundedReader, UnboundedSource
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp

from isoline.models.monitor.records import Record
from isoline.pipeline.job.output import KafkaOutput
from isoline.pipeline.job.source import KafkaSource
from isoline.pipeline.kafka import Fetched, Publisher, TopicReader
from isoline.pipeline.read.live import Lines

BUNDLE_SECONDS = 1.0

_BYTES_AT_ONCE = 1 << 20
_IN_FLIGHT_SECONDS = 2  # how long a message may take from its timestamp to the reader


@dataclass
class _Mark(CheckpointMark):
    offsets: dict[int, int]
    commit: Callable[[dict[int, int]], None] | None = None

    def finalize_checkpoint(self) -> None:
        if self.commit is not None:
            self.commit(self.offsets)


class _MarkCoder(beam.coders.Coder):
    def encode(self, value: _Mark) -> bytes:
        return orjson.dumps(sorted(value.offsets.items()))

    def decode(self, encoded: bytes) -> _Mark:
        return _Mark(dict(orjson.loads(encoded)))

    def is_deterministic(self) -> bool:
        return True


@dataclass
class TopicSource(UnboundedSource):
    """Gives `Lines`, stamped with their last message's timestamp. The runner saves the offsets."""

    source: KafkaSource
    share: tuple[int, int] = (0, 1)

    def split(self, desired_num_splits: int, options: Any = None) -> list["TopicSource"]:
        reader = TopicReader(self.source, {})
        count = min(desired_num_splits, len(reader.offsets))
        reader.close()
        return [TopicSource(self.source, (index, count)) for index in range(count)]

    def create_reader(self, options: Any, checkpoint_mark: Any) -> "_Reader":
        topic = TopicReader(self.source, checkpoint_mark and checkpoint_mark.offsets, self.share)
        return _Reader(topic, BUNDLE_SECONDS / self.share[1])

    def get_checkpoint_mark_coder(self) -> _MarkCoder:
        return _MarkCoder()


class _Reader(UnboundedReader):
    """It waits a little for messages, since a local runner would otherwise spin through empty bundles."""

    def __init__(self, topic: TopicReader, wait: float) -> None:
        self._topic, self._wait = topic, wait
        self._offsets = dict(topic.offsets)  # after what was handed out, which lags what was fetched
        self._stamps: dict[int, float] = {}
        self._fetched: list[Fetched] = []

    def start(self) -> bool:
        return self.advance()

    def advance(self) -> bool:
        self._fetched = self._fetched or self._topic.read(self._wait, _BYTES_AT_ONCE)
        if not self._fetched:
            return False
        partition, self._lines, stamp = self._fetched.pop()
        self._offsets[partition] = int(self._lines.rows[-1]) + 1
        # A producer's wrong clock must not push the watermark into the future.
        self._stamp = self._stamps[partition] = min(stamp, time.time())
        return True

    def get_current(self) -> Lines:
        return self._lines

    def get_current_timestamp(self) -> Timestamp:
        return Timestamp.of(self._stamp)

    def get_watermark(self) -> Timestamp:
        """That of the partition furthest behind. One that has nothing to read holds nothing back."""
        waiting = {fetched.partition for fetched in self._fetched}
        behind = [each for each in self._topic.offsets if each in waiting or not self._topic.is_at_end(each)]
        if any(partition not in self._stamps for partition in behind):
            return MIN_TIMESTAMP
        return Timestamp.of(min([time.time(), *map(self._stamps.__getitem__, behind)]) - _IN_FLIGHT_SECONDS)

    def get_checkpoint_mark(self) -> _Mark:
        return _Mark(dict(self._offsets), self._topic.commit)

    def close(self) -> None:
        self._topic.close()


class Publish(beam.DoFn):
    """A bundle ends only once the brokers have acknowledged its records."""

    def __init__(self, output: KafkaOutput, kind: str) -> None:
        self.output, self.kind = output, kind

    def setup(self) -> None:
        self._publisher = Publisher(self.output)

    def process(self, record: Record) -> None:
        self._publisher.send(self.kind, record)

    def finish_bundle(self) -> None:
        self._publisher.flush()

    def teardown(self) -> None:
        self._publisher.close()
