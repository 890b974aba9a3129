"""Files and data sets as a Beam source of Arrow batches."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from isoline.pipeline.job.source import Source
from isoline.pipeline.read.files import Part, read_part, split_part
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.survey import Survey
from isoline.pipeline.write.tally import Tally
from isoline.transforms.keyed import only


class BoundedInput(NamedTuple):
    events: beam.PCollection
    rejected: beam.PCollection
    tallies: beam.PCollection


def read_files(pipeline: beam.Pipeline, survey: Survey) -> BoundedInput:
    parts = [piece for part in survey.parts for piece in split_part(part)]
    # Plain steps pick the items apart, since DaskRunner ignores tagged outputs.
    items = (
        pipeline
        | "Files" >> beam.Create(parts).with_output_types(Any)
        | "Read" >> beam.FlatMap(_read, survey.source, survey.layout).with_output_types(Any)
    )
    return BoundedInput(
        items | "Events" >> beam.FlatMap(only, pa.RecordBatch),
        items | "Unreadable" >> beam.FlatMap(only, dict),
        items | "RowCounts" >> beam.FlatMap(only, Tally),
    )


def _read(part: Part, source: Source, layout: Layout) -> Iterator[Any]:
    tally = Tally()
    for chunk in read_part(part, source, layout.wanted):
        events, rejected = layout.events(chunk)
        tally.add_events(events, len(rejected))
        yield from rejected
        if len(events):
            yield events
    yield tally
