"""Reading a Kafka topic from given offsets, and publishing records. Shared by `watch` and Beam."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
import orjson

from isoline.kernels.arrays import Integers
from isoline.models.monitor.records import Record
from isoline.pipeline.environment import from_environment
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.output import KafkaOutput
from isoline.pipeline.job.section import KafkaCluster
from isoline.pipeline.job.source import KafkaSource
from isoline.pipeline.messages import message_body
from isoline.pipeline.read.live import Lines

try:
    import confluent_kafka
    from confluent_kafka import KafkaError, KafkaException, TopicPartition
except ImportError:
    raise JobError("Kafka needs the package confluent-kafka: install Isoline's extra 'kafka'") from None

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 15
_DISCOVERY_SECONDS = 30
_MESSAGES_AT_ONCE = 250
_MAX_KEY_CHARACTERS = 1024
_MIN_MESSAGE_BYTES = 2048
_REMINDER_SECONDS = 30


class Fetched(NamedTuple):
    partition: int
    lines: Lines
    stamps: Integers  # the messages' timestamps, in epoch milliseconds


class TopicReader:
    """Reads the partitions whose number is `share[0]` modulo `share[1]`, also those that are added later.

    It joins no consumer group: the position is `offsets` and `stamps`, which the caller saves with its state.
    """

    def __init__(
        self,
        source: KafkaSource,
        offsets: Mapping[int, int] | None = None,
        share: tuple[int, int] = (0, 1),
        stamps: Mapping[int, int] | None = None,
    ) -> None:
        self.source, self._share = source, share
        self.offsets = dict(offsets or {})  # of the next message
        self.stamps = dict(stamps or {})  # of the last message
        self._lost: set[int] = set()  # partitions that do not have their offset
        self._ends: dict[int, int] = {}  # where the broker last said that a partition ends
        defaults = {
            "fetch.wait.max.ms": 50,
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": 16384,
        }
        needed = {"group.id": source.group or "isoline", "enable.auto.commit": False}
        needed |= {"enable.partition.eof": True, "auto.offset.reset": "error"}
        self._consumer = _client(confluent_kafka.Consumer, source, defaults, needed)
        try:
            partitions = self._mine(partitions_of(self._consumer, source, source.topic))
            if offsets is None:
                self.offsets = self._first_offsets(partitions)
        except JobError:
            self.close()
            raise
        self.offsets = dict.fromkeys(partitions, confluent_kafka.OFFSET_BEGINNING) | self.offsets
        self._consumer.assign(self._places(self.offsets))
        self._discovered_at = time.monotonic()

    def read(self, timeout: float, most_bytes: int) -> list[Fetched]:
        """What has arrived, waiting up to `timeout` seconds for the first message."""
        messages: list[Any] = []
        size = 0
        first = self._consumer.poll(timeout)
        more = [] if first is None else [first]
        while more:
            for message in more:
                if message.error() is None:
                    messages.append(message)
                    size += len(message) + 16
                else:
                    self._on_notice(message)
            more = self._consumer.consume(_MESSAGES_AT_ONCE, 0) if size < most_bytes else []
        partition_of: Any = confluent_kafka.Message.partition
        by_partition = groupby(sorted(messages, key=partition_of), partition_of)
        fetched = [self._fetched(partition, list(some)) for partition, some in by_partition]
        for partition in list(self._lost):
            self._find_place(partition)
        if time.monotonic() > self._discovered_at + _DISCOVERY_SECONDS:
            self._discover()
        return fetched

    def is_at_end(self, partition: int) -> bool:
        """Whether the partition has nothing more to read for now."""
        return partition in self._ends

    def caught_up(self) -> list[int]:
        """The partitions that, as their brokers confirm just now, have nothing more to read."""
        try:
            ends = self._offsets_at(dict.fromkeys(self._ends, confluent_kafka.OFFSET_END))
        except KafkaException:
            return []
        return [partition for partition, end in ends.items() if 0 <= end <= self._ends[partition]]

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Tell the job's group, if it has one, how far the job has safely got."""
        known = {partition: offset for partition, offset in offsets.items() if offset >= 0}
        if self.source.group and known:
            self._consumer.commit(offsets=self._places(known), asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _fetched(self, partition: int, messages: list[Any]) -> Fetched:
        rows = [message.offset() for message in messages]
        self.offsets[partition] = rows[-1] + 1
        if self.offsets[partition] > self._ends.get(partition, -1):
            self._ends.pop(partition, None)
        lines = Lines.of_messages(f"{self.source.topic}/{partition}", rows, [m.value() for m in messages])
        stamps = np.array([message.timestamp()[1] for message in messages])
        self.stamps[partition] = int(stamps[-1])
        return Fetched(partition, lines, stamps)

    def _on_notice(self, message: Any) -> None:
        error, partition = message.error(), message.partition()
        if error.code() == KafkaError._PARTITION_EOF:
            self._ends[partition] = message.offset()
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._lost.add(partition)
            self._ends.pop(partition, None)
        elif error.fatal():
            raise JobError(f"kafka: {error.str()}")
        else:
            log.warning("kafka: %s", error.str())

    def _find_place(self, partition: int) -> None:
        """Go on from the start if retention took our place. If the log was cut back, from what is new."""
        offset, last = self.offsets[partition], self.stamps.get(partition)
        try:
            start, end = self._consumer.get_watermark_offsets(TopicPartition(self.source.topic, partition), 1)
            newer = -1 if last is None else self._offsets_at({partition: last + 1})[partition]
        except (KafkaException, TypeError):  # The first gives None when it has no answer.
            return
        self.offsets[partition] = place = start if offset < start else newer if newer >= 0 else end
        log.warning(
            "%s/%d no longer has offset %d, so messages may have been missed: reading from offset %d",
            *(self.source.topic, partition, offset, place),
        )
        self._lost.remove(partition)
        self._consumer.incremental_unassign(self._places({partition: place}))
        self._consumer.incremental_assign(self._places({partition: place}))

    def _offsets_at(self, stamps: Mapping[int, int]) -> dict[int, int]:
        places = self._consumer.offsets_for_times(self._places(stamps), 1) if stamps else ()
        return {place.partition: place.offset for place in places}

    def _first_offsets(self, partitions: list[int]) -> dict[int, int]:
        places = self._places(dict.fromkeys(partitions, confluent_kafka.OFFSET_INVALID))
        try:
            if self.source.group:
                places = self._consumer.committed(places, _ANSWER_SECONDS)
            end = int(self.source.start == "latest")
            return {
                place.partition: place.offset
                if place.offset >= 0
                else self._consumer.get_watermark_offsets(place, _ANSWER_SECONDS)[end]
                for place in places
            }
        except KafkaException as error:
            raise JobError(
                f"kafka: cannot get the offsets of {self.source.topic}: {error.args[0].str()}"
            ) from None

    def _discover(self) -> None:
        self._discovered_at = time.monotonic()
        try:
            partitions = partitions_of(self._consumer, self.source, self.source.topic, timeout=1)
        except JobError as error:
            log.warning("%s; still trying", error)
            return
        added = dict.fromkeys({*self._mine(partitions)} - {*self.offsets}, confluent_kafka.OFFSET_BEGINNING)
        if added:
            self.offsets |= added
            self._consumer.incremental_assign(self._places(added))

    def _mine(self, partitions: Iterable[int]) -> list[int]:
        return [partition for partition in partitions if partition % self._share[1] == self._share[0]]

    def _places(self, offsets: Mapping[int, int]) -> list[Any]:
        return [TopicPartition(self.source.topic, partition, offset) for partition, offset in offsets.items()]


class Publisher:
    """Sends records as JSON, keyed by their `key`. They are safe only once `flush` has returned.

    While the brokers are down it waits for them, until `should_stop` is true.
    """

    def __init__(self, output: KafkaOutput, should_stop: Callable[[], bool] = bool) -> None:
        self.topics: dict[Any, str] = output.topics
        self._should_stop = should_stop
        self._failed: list[tuple[Any, str, bytes, str]] = []
        needed = {"message.timeout.ms": 0}  # never give up
        self._producer = _client(confluent_kafka.Producer, output, {"enable.idempotence": True}, needed)
        for topic in set(self.topics.values()):
            partitions_of(self._producer, output, topic)

    def send(self, kind: str, record: Record) -> None:
        self._produce(self.topics[kind], message_body(record), record.get("key") or "")

    def flush(self) -> None:
        # A topic may take less than Kafka does by default. It refuses a whole batch, so each message of
        # that is tried alone, and is cut only if it fails again.
        for topic, body, key in self._too_large():
            self._produce(topic, body, key)
            while self._too_large():
                if len(body) < _MIN_MESSAGE_BYTES:
                    raise JobError(
                        f"kafka: {topic} refuses even {len(body):,} bytes: raise max.message.bytes"
                    )
                body = message_body(orjson.loads(body), len(body) // 2)
                self._produce(topic, body, key)

    def close(self) -> None:
        self._producer.purge()
        del self._producer  # which ends its threads and connections

    def _produce(self, topic: str, body: bytes, key: str) -> None:
        def on_delivery(error: Any, _: Any = None) -> None:
            if error is not None:
                self._failed.append((error, topic, body, key))

        try:
            self._producer.produce(topic, body, key[:_MAX_KEY_CHARACTERS] or None, on_delivery=on_delivery)
            self._producer.poll(0)
        except BufferError:
            self.flush()
            self._produce(topic, body, key)
        except KafkaException as error:
            on_delivery(error.args[0])

    def _too_large(self) -> list[tuple[str, bytes, str]]:
        """Wait for the brokers' answers, and return what they refused for its size."""
        for seconds in count(1):
            if not self._producer.flush(1):
                break
            if self._should_stop():
                raise JobError("kafka: stopped while waiting for the output's brokers")
            if seconds % _REMINDER_SECONDS == 0:
                log.warning("kafka: %d records wait for the output's brokers", len(self._producer))
        failed, self._failed = self._failed, []
        for error, topic, _, _ in failed:
            if error.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                raise JobError(f"kafka: cannot publish to {topic}: {error.str()}")
        return [failure[1:] for failure in failed]


def partitions_of(
    client: Any, cluster: KafkaCluster, topic: str, timeout: float = _ANSWER_SECONDS
) -> list[int]:
    try:
        found = client.list_topics(topic, timeout).topics[topic]
    except KafkaException as error:
        raise JobError(f"kafka: no answer from {cluster.servers}: {error.args[0].str()}") from None
    if found.error is not None:
        raise JobError(f"kafka: cannot use the topic {topic} on {cluster.servers}: {found.error.str()}")
    return sorted(found.partitions)


def _client(kind: Any, cluster: KafkaCluster, defaults: Mapping[str, Any], needed: Mapping[str, Any]) -> Any:
    options = {
        name: from_environment("kafka.options", value) if isinstance(value, str) else value
        for name, value in cluster.options.items()
    }
    try:
        return kind({"log_level": 3, **defaults, **options, "bootstrap.servers": cluster.servers, **needed})
    except KafkaException as error:
        message = error.args[0].str()  # It may quote a password.
        for value in sorted(map(str, options.values()), key=len, reverse=True):
            message = re.sub(rf"(?<![\w.]){re.escape(value)}(?![\w.])", "***", message) if value else message
        raise JobError(f"kafka.options: {message}") from None
