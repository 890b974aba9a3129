"""A job on bounded input: survey the files, run the pipeline into a staging folder, publish the results."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
import orjson
import pyarrow as pa
from apache_beam.io.filesystems import FileSystems

from isoline import transforms
from isoline.models.events.cells import holds_numbers
from isoline.models.history.worst import TIMELINES
from isoline.models.monitor.backtest import BacktestSpec
from isoline.models.monitor.records import SCHEMAS, carried_name
from isoline.pipeline.beam import dataflow, progress, sinks
from isoline.pipeline.beam.runners import execute, new_pipeline, pipeline_options, runs_locally
from isoline.pipeline.beam.sources import read_files
from isoline.pipeline.beam.streams.sinks import publish
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.files import absolute, is_local
from isoline.pipeline.read.reference import pinned_models
from isoline.pipeline.read.survey import Survey, survey
from isoline.pipeline.write.folder import SUMMARY, OutputFolder, read_bytes, write_bytes
from isoline.pipeline.write.summary import Summary, summarise
from isoline.pipeline.write.tally import Tally
from isoline.transforms.histories import KeyHistories
from isoline.transforms.keyed import own_fields


class _Backtest(transforms.Monitor):
    spec_class = BacktestSpec


_TRANSFORMS: dict[type, Any] = {
    each.spec_class: each for each in (transforms.Monitor, transforms.Classify, _Backtest)
}


def run_job(job: Job, flags: Sequence[str] = (), also_writes: Sequence[str] = ()) -> Summary:
    """`also_writes` names files that the caller will add to the output folder."""
    started = time.perf_counter()
    options, folder = pipeline_options(job.beam, flags), output_folder(job)
    dataflow.check_settings(job, options)
    pipeline, found = new_pipeline(options), survey(job)
    folder.refuse_clashes((part.location for part in found.parts), also_writes)
    with folder.writing():
        with progress.progress_bar(runs_locally(options)) as counters:
            build(pipeline, with_reference(job, found, folder.staging), found, folder.staging, counters)
            execute(pipeline)
        tally = Tally.from_json(orjson.loads(read_bytes(FileSystems.join(folder.staging, sinks.TALLY))))
        summary = summarise(job, found.layout, found.doubts, tally)
        _check_balance(summary)
        summary["seconds"] = round(time.perf_counter() - started, 3)
        _publish(job, found, folder, tally, summary)
    return summary


def output_folder(job: Job) -> OutputFolder:
    if job.output.path is None:
        raise JobError("output.path: a job that reads files needs a folder for its summary")
    return OutputFolder(job.output.path)


def build(
    pipeline: beam.Pipeline, job: Job, found: Survey, staging: str, progress_folder: str | None = None
) -> dict[str, beam.PCollection]:
    """Add the job's steps to the pipeline. Returns the records that go to files, by kind."""
    source = read_files(pipeline, found)
    spill_to = staging if is_local(staging) and runs_locally(pipeline.options) else None
    out, records = score(source.events, job, found, spill_to)
    out["rejected"] = records["rejected"] = (source.rejected, out.rejected) | "AllRejected" >> beam.Flatten()
    # DaskRunner runs only what leads to the last step.
    tallies = (source.tallies, *publish(out, job.output)) | "Published" >> beam.Flatten()
    keys = out.histories | "Keys" >> beam.FlatMap(KeyHistories.totals)
    sinks.write_files(records | {"keys": keys}, parquet_schemas(job, found), out.histories, tallies, staging)
    if progress_folder:
        read = source.events | "BatchSizes" >> beam.Map(len)
        for stage, counts in (progress.READ, read), (progress.SCORED, out.counts):
            counts | f"Progress.{stage}" >> beam.Map(progress.note_rows, progress_folder, stage)
    return records


def score(
    events: beam.PCollection, job: Job, found: Survey, spill_to: str | None = None
) -> tuple[Any, dict[str, beam.PCollection]]:
    """The outputs of the job's transform, and those that go to files, by kind."""
    folders = {name: absolute(path) for name in ("start_from", "save_models") if (path := getattr(job, name))}
    if (folder := folders.get("save_models")) and is_local(folder):
        _check_writable(folder)
    transform = _TRANSFORMS[type(found.layout.spec)]
    try:
        out = events | transform(found.layout.spec, spill_to=spill_to, **job.run_options() | folders)
    except ValueError as error:
        raise JobError(str(error)) from None
    per_event, batches = transform.per_event
    return out, {kind: out[batches if kind == per_event else kind] for kind in job.kinds}


def _check_writable(folder: str) -> None:
    """Models are saved last, when a failure would cost the whole run."""
    nearest = next(path for path in (Path(folder), *Path(folder).parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise JobError(f"save_models: {nearest} is not a folder that can be written to: name another")


def parquet_schemas(job: Job, found: Survey) -> dict[str, pa.Schema]:
    """Of the Parquet files, if the job writes Parquet."""
    if job.output.format != "parquet":
        return {}
    spec = found.layout.spec
    copied = {carried_name(name): name for name in spec.keep} | ({"label": spec.label} if spec.label else {})
    carried = {"source": pa.string(), "row": pa.int64()}
    carried |= {field: _carried_type(name, found) for field, name in copied.items()}
    return {
        kind: pa.schema([*SCHEMAS[kind], *own_fields(spec, kind, carried, pa.string()).items()])
        for kind in job.kinds
    }


def _carried_type(name: str, found: Survey) -> pa.DataType:
    layout, cells = found.layout, found.sample.cells.get(name)
    if name in layout.numeric:
        return pa.float64()
    if (
        name in layout.spec.key_columns
        or layout.carry_as_text
        or cells is None
        or not holds_numbers(cells.type)
    ):
        return pa.string()
    return pa.string() if pa.types.is_decimal(cells.type) else cells.type


def with_reference(job: Job, found: Survey, staging: str) -> Job:
    """A job with a pinned drift reference starts from models that hold it."""
    for name, model in pinned_models(job, found.layout):
        write_bytes(FileSystems.join(staging, name), model)
    return job.model_copy(update={"start_from": staging}) if job.drift and job.drift.reference else job


def _check_balance(summary: Summary) -> None:
    rows, scored, rejected = (summary[f"rows_{what}"] for what in ("in", "scored", "rejected"))
    if rows != scored + rejected:
        raise RuntimeError(
            f"the runner lost or repeated rows: {rows} in, {scored} scored, {rejected} rejected"
        )
    if rejected and not scored:
        first = summary["rejections"][0]
        raise JobError(
            f"none of {rows:,} rows can be scored; {first['source']}, row {first['row']}: {first['reason']}"
        )


def _publish(job: Job, found: Survey, folder: OutputFolder, tally: Tally, summary: Summary) -> None:
    schemas = parquet_schemas(job, found)
    staged: dict[str, str] = {}
    summary["files"] = {}
    for kind in [*job.kinds, "keys"]:
        names = [name for of, name in tally.files if of == kind]
        if not names:  # An empty file tells "none" from "not asked for", and lets a glob match.
            empty = sinks.RecordFile(folder.staging, kind, schemas.get(kind))
            empty.close()
            names = [empty.name]
        final = {name: f"{kind}-{number:05}.{name.rpartition('.')[2]}" for number, name in enumerate(names)}
        summary["files"][kind] = list(final.values())
        staged |= final
    summary["files"] |= {"timelines": [TIMELINES], "models": [sinks.MODELS]}
    content = orjson.dumps(summary, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    write_bytes(FileSystems.join(folder.staging, SUMMARY), content)
    folder.publish(staged | {name: name for name in (TIMELINES, sinks.MODELS, SUMMARY)})
