"""Reading a Kafka topic from given offsets, and publishing records. Shared by `watch` and Beam."""

import logging
import os
import re
import time
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import orjson

from isoline.models.monitor.records import Record
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.output import KafkaOutput
from isoline.pipeline.job.section import KafkaCluster
from isoline.pipeline.job.source import KafkaSource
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
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class Fetched(NamedTuple):
    partition: int
    lines: Lines
    stamp: float  # the latest of the messages' timestamps, in epoch seconds


class TopicReader:
    """Reads the partitions whose number is `share[0]` modulo `share[1]`, also those that are added later.

    It joins no consumer group: the position is `offsets`, which the caller saves along with its own state.
    """

    def __init__(
        self, source: KafkaSource, offsets: Mapping[int, int] | None = None, share: tuple[int, int] = (0, 1)
    ) -> None:
        self.source, self._share = source, share
        self.offsets = dict(offsets or {})  # of the next message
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
        if time.monotonic() > self._discovered_at + _DISCOVERY_SECONDS:
            self._discover()
        partition_of: Any = confluent_kafka.Message.partition
        by_partition = groupby(sorted(messages, key=partition_of), partition_of)
        return [self._fetched(partition, list(some)) for partition, some in by_partition]

    def is_at_end(self, partition: int) -> bool:
        """Whether the partition has nothing more to read for now."""
        return partition in self._ends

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
        return Fetched(partition, lines, max([message.timestamp()[1] for message in messages]) / 1000)

    def _on_notice(self, message: Any) -> None:
        error, partition = message.error(), message.partition()
        if error.code() == KafkaError._PARTITION_EOF:
            self._ends[partition] = message.offset()
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            log.warning(
                "%s/%d no longer has offset %d, so messages may have been missed: reading from its start",
                *(self.source.topic, partition, self.offsets[partition]),
            )
            self._consumer.incremental_unassign(self._places({partition: 0}))
            self._consumer.incremental_assign(self._places({partition: confluent_kafka.OFFSET_BEGINNING}))
        elif error.fatal():
            raise JobError(f"kafka: {error.str()}")
        else:
            log.warning("kafka: %s", error.str())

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
    """Sends records as JSON, keyed by their `key`. They are safe only once `flush` has returned."""

    def __init__(self, output: KafkaOutput) -> None:
        self.topics: dict[Any, str] = output.topics
        self._failure: str | None = None
        needed = {"on_delivery": self._on_delivery, "delivery.report.only.error": True}
        self._producer = _client(confluent_kafka.Producer, output, {"enable.idempotence": True}, needed)
        for topic in set(self.topics.values()):
            partitions_of(self._producer, output, topic)

    def send(self, kind: str, record: Record) -> None:
        message = self.topics[kind], orjson.dumps(record), record.get("key") or None
        try:
            try:
                self._producer.produce(*message)
            except BufferError:
                self.flush()
                self._producer.produce(*message)
        except KafkaException as error:
            raise JobError(f"kafka: cannot publish to {message[0]}: {error.args[0].str()}") from None

    def flush(self) -> None:
        self._producer.flush()
        failure, self._failure = self._failure, None
        if failure:
            raise JobError(failure)

    def close(self) -> None:
        del self._producer  # which ends its threads and connections

    def _on_delivery(self, error: Any, message: Any) -> None:
        if error is not None:
            self._failure = f"kafka: cannot publish to {message.topic()}: {error.str()}"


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
        name: _VARIABLE.sub(_from_environment, value) if isinstance(value, str) else value
        for name, value in cluster.options.items()
    }
    try:
        return kind({"log_level": 3, **defaults, **options, "bootstrap.servers": cluster.servers, **needed})
    except KafkaException as error:
        raise JobError(f"kafka.options: {error.args[0].str()}") from None


def _from_environment(variable: re.Match[str]) -> str:
    if variable[1] not in os.environ:
        raise JobError(f"kafka.options: the environment variable {variable[1]} is not set")
    return os.environ[variable[1]]
