"""Records on their way out of a live job: to topics at once, and to files a window at a time."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.io.filesystems import FileSystems

from isoline.models.monitor.records import Record
from isoline.pipeline.beam.runners import runs_locally
from isoline.pipeline.beam.sinks import RecordFile
from isoline.pipeline.job.output import OutputSection
from isoline.pipeline.messages import message_body

_MAX_ID_CHARACTERS = 256  # An attribute may have 1,024 bytes.
_MAX_ITEMS = 5000  # in a file: records, or batches of scores


def publish(
    records: Mapping[str, beam.PCollection], output: OutputSection, prefix: str = ""
) -> list[beam.PCollection]:
    """Also for a batch job. Returns the steps' outputs, which are empty."""
    done = []
    if output.kafka:
        from isoline.pipeline.beam.streams.kafka_io import Publish

        for kind in filter(records.__contains__, output.kafka.topics):
            done.append(records[kind] | f"{prefix}Kafka.{kind}" >> beam.ParDo(Publish(output.kafka, kind)))
    topics = output.pubsub.topics if output.pubsub else {}
    for kind in filter(records.__contains__, topics):
        messages = records[kind] | f"{prefix}Message.{kind}" >> beam.Map(_message)
        done.append(
            messages | f"{prefix}PubSub.{kind}" >> beam.io.WriteToPubSub(topics[kind], with_attributes=True)
        )
    return done


def _message(record: Record) -> Any:
    """Subscribers can drop repeats by the attribute `id`. An incident's two records differ in it."""
    unique = (
        f"{record['id']}:{record['status']}" if "start_n" in record and "status" in record else record["id"]
    )
    if len(unique) > _MAX_ID_CHARACTERS:
        unique = hashlib.sha256(unique.encode()).hexdigest()
    return beam.io.PubsubMessage(message_body(record), {"id": unique})


def write_windows(
    records: Mapping[str, beam.PCollection],
    schemas: Mapping[str, pa.Schema],
    folder: str,
    seconds: float,
    prefix: str,
) -> None:
    """The windows are of processing time: one of event time would drop the records of late events."""
    for kind, items in records.items():
        if runs_locally(items.pipeline.options):
            # A file for each bundle: these runners have no dependable timers, and lose what they hold.
            windows = items | f"{prefix}Window.{kind}" >> beam.BatchElements(_MAX_ITEMS, _MAX_ITEMS)
        else:
            windows = (
                items
                | f"{prefix}Name.{kind}" >> beam.Map(_keyed, kind).with_output_types(tuple[str, Any])
                | f"{prefix}Window.{kind}" >> beam.GroupIntoBatches(_MAX_ITEMS, seconds)
                | f"{prefix}Items.{kind}" >> beam.Map(_items)
            )
        windows | f"{prefix}Write.{kind}" >> beam.Map(_write_file, kind, schemas.get(kind), folder)


# Beam's WithKeys and Values put a line number of its source in their steps' names, which would break updates.
def _keyed(item: Any, kind: str) -> tuple[str, Any]:
    return kind, item


def _items(window: tuple[str, Any]) -> Any:
    return window[1]


def _write_file(items: Iterable[Any], kind: str, schema: pa.Schema | None, folder: str) -> None:
    """A file gets its name only when it is whole."""
    partial = FileSystems.join(folder, ".isoline", "partial")
    file = RecordFile(partial, kind, schema)
    for item in items:
        file.add(item)
    file.close()
    name = f"{kind}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}{file.name.removeprefix(kind)}"
    FileSystems.rename([FileSystems.join(partial, file.name)], [FileSystems.join(folder, name)])
