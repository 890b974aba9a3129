"""Records on their way out of a live job: to topics at once, and to files a window at a time."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import apache_beam as beam
import orjson
import pyarrow as pa
from apache_beam.io.filesystems import FileSystems

from isoline.models.records import Record
from isoline.pipeline.job import Output
from isoline.pipeline.sinks import RecordFile

_MAX_ITEMS_IN_A_FILE = 5000  # records, or batches of scores


def publish(records: Mapping[str, beam.PCollection], output: Output) -> list[beam.PCollection]:
    """Also for a batch job. Returns the steps' outputs, which are empty."""
    done = []
    if output.kafka:
        from isoline.pipeline.streams.kafka_io import Publish

        for kind in output.kafka.topics:
            done.append(records[kind] | f"Kafka.{kind}" >> beam.ParDo(Publish(output.kafka, kind)))
    for kind, topic in output.pubsub.topics.items() if output.pubsub else ():
        messages = records[kind] | f"Message.{kind}" >> beam.Map(_message)
        done.append(messages | f"PubSub.{kind}" >> beam.io.WriteToPubSub(topic, with_attributes=True))
    return done


def _message(record: Record) -> Any:
    """Subscribers can drop repeats by the attribute `id`. An incident's two records differ in it."""
    unique = (
        f"{record['id']}:{record['status']}" if "start_n" in record and "status" in record else record["id"]
    )
    return beam.io.PubsubMessage(orjson.dumps(record), {"id": unique[-256:]})


def write_windows(
    records: Mapping[str, beam.PCollection], schemas: Mapping[str, pa.Schema], folder: str, seconds: float
) -> None:
    """The windows are of processing time: one of event time would drop the records of late events."""
    for kind, items in records.items():
        (
            items
            | f"Name.{kind}" >> beam.WithKeys(kind).with_output_types(tuple[str, Any])
            | f"Window.{kind}" >> beam.GroupIntoBatches(_MAX_ITEMS_IN_A_FILE, seconds)
            | f"Write.{kind}" >> beam.Map(_write_file, schemas.get(kind), folder)
        )


def _write_file(window: tuple[str, Iterable[Any]], schema: pa.Schema | None, folder: str) -> None:
    """A file gets its name only when it is whole."""
    kind, items = window
    partial = FileSystems.join(folder, ".isoline", "partial")
    file = RecordFile(partial, kind, schema)
    for item in items:
        file.add(item)
    file.close()
    name = f"{kind}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}{file.name.removeprefix(kind)}"
    FileSystems.rename([FileSystems.join(partial, file.name)], [FileSystems.join(folder, name)])
