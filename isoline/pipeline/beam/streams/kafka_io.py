"""Kafka as a Beam source and sink, in Python: Beam's own KafkaIO needs Java and a jar that it downloads."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import apache_beam as beam
import numpy as np
import orjson
from apache_beam.io.unbounded_source import CheckpointMark, UnboundedReader, UnboundedSource
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp

from isoline.kernels.arrays import Integers
from isoline.models.monitor.records import Record
from isoline.pipeline.job.output import KafkaOutput
from isoline.pipeline.job.source import KafkaSource
from isoline.pipeline.kafka import Fetched, Publisher, TopicReader
from isoline.pipeline.read.live import Lines

BUNDLE_SECONDS = 1.0

_BYTES_AT_ONCE = 1 << 20
_IN_FLIGHT_SECONDS = 2  # how long a message may take from its timestamp to the reader

# Beam pickles the source into a running job's state, and format 1 has its classes under these names.
sys.modules["isoline.pipeline.streams.kafka_io"] = sys.modules[__name__]
sys.modules["isoline.pipeline.streams_job"] = sys.modules[KafkaSource.__module__]


@dataclass
class _Mark(CheckpointMark):
    offsets: dict[int, int]
    stamps: dict[int, int] = field(default_factory=dict)
    topic: str | None = None
    commit: Callable[[dict[int, int]], None] | None = None

    def finalize_checkpoint(self) -> None:
        if self.commit is not None:
            self.commit(self.offsets)


class _MarkCoder(beam.coders.Coder):
    def encode(self, value: _Mark) -> bytes:
        offsets, stamps = sorted(value.offsets.items()), sorted(value.stamps.items())
        return orjson.dumps({"offsets": offsets, "stamps": stamps, "topic": value.topic})

    def decode(self, encoded: bytes) -> _Mark:
        saved = orjson.loads(encoded)
        if isinstance(saved, list):  # format 1
            return _Mark(dict(saved))
        return _Mark(dict(saved["offsets"]), dict(saved["stamps"]), saved["topic"])

    def is_deterministic(self) -> bool:
        return True


@dataclass
class TopicSource(UnboundedSource):
    """Gives `Lines`, and each message's timestamp in microseconds. The runner saves the offsets."""

    source: KafkaSource
    share: tuple[int, int] = (0, 1)
    current: ClassVar[KafkaSource | None] = None  # see `CurrentSettings`

    def split(self, desired_num_splits: int, options: Any = None) -> list["TopicSource"]:
        reader = TopicReader(self.source, {})
        count = min(desired_num_splits, len(reader.offsets))
        reader.close()
        return [TopicSource(self.source, (index, count)) for index in range(count)]

    def create_reader(self, options: Any, checkpoint_mark: Any) -> "_Reader":
        source, mark = self.current or self.source, checkpoint_mark
        if mark is None or (mark.topic or self.source.topic) != source.topic:
            topic = TopicReader(source, None, self.share)
        else:
            topic = TopicReader(source, mark.offsets, self.share, mark.stamps)
        return _Reader(topic, BUNDLE_SECONDS / self.share[1])

    def get_checkpoint_mark_coder(self) -> _MarkCoder:
        return _MarkCoder()


class CurrentSettings(beam.DoFn):
    """An update replaces a job's steps, but not the source in its state.

    Runners fuse this step with the reader, so it can give the reader's process the new settings.
    """

    def __init__(self, source: KafkaSource) -> None:
        self.source = source

    def setup(self) -> None:
        TopicSource.current = self.source

    def process(self, element: Any) -> list[Any]:
        return [element]


class _Reader(UnboundedReader):
    """It waits a little for messages, since a local runner would otherwise spin through empty bundles."""

    def __init__(self, topic: TopicReader, wait: float) -> None:
        self._topic, self._wait = topic, wait
        # After what was handed out, which lags what was fetched.
        self._offsets, self._stamps = dict(topic.offsets), dict(topic.stamps)
        self._reached: dict[int, float] = {}  # the time up to which each partition has been handed out
        self._asked_at = 0.0
        self._fetched: list[Fetched] = []

    def start(self) -> bool:
        return self.advance()

    def advance(self) -> bool:
        now = time.time()
        if not self._fetched:
            if now > self._asked_at + BUNDLE_SECONDS:
                self._asked_at = now
                self._reached |= dict.fromkeys(self._topic.caught_up(), now)
            self._fetched = self._topic.read(self._wait, _BYTES_AT_ONCE)
        if not self._fetched:
            return False
        partition, lines, stamps = self._fetched.pop()
        self._offsets[partition], self._stamps[partition] = int(lines.rows[-1]) + 1, int(stamps[-1])
        # A producer's wrong clock must not push the watermark into the future.
        self._current = lines, np.minimum(stamps, int(time.time() * 1000)) * 1000
        self._reached[partition] = self._current[1].max() / 1e6
        return True

    def get_current(self) -> tuple[Lines, Integers]:
        return self._current

    def get_current_timestamp(self) -> Timestamp:
        return Timestamp(micros=int(self._current[1].min()))

    def get_watermark(self) -> Timestamp:
        """That of the partition furthest behind. It stands still while a broker does not answer."""
        if not self._reached.keys() >= self._topic.offsets.keys():
            return MIN_TIMESTAMP
        return Timestamp.of(min(self._reached.values(), default=time.time()) - _IN_FLIGHT_SECONDS)

    def get_checkpoint_mark(self) -> _Mark:
        return _Mark(dict(self._offsets), dict(self._stamps), self._topic.source.topic, self._topic.commit)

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
