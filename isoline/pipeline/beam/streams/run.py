"""A job on unbounded input: read a broker, score, and publish or write windowed files until it is stopped."""

import signal
from collections.abc import Callable, Iterable, Sequence

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from isoline.pipeline.beam import dataflow
from isoline.pipeline.beam.run import parquet_schemas, score, with_reference
from isoline.pipeline.beam.runners import (
    execute,
    is_direct,
    new_pipeline,
    pipeline_options,
    runner_name,
    runs_locally,
)
from isoline.pipeline.beam.streams.paging import page
from isoline.pipeline.beam.streams.sinks import publish, write_windows
from isoline.pipeline.beam.streams.sources import read_stream
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.files import absolute, is_local
from isoline.pipeline.read.survey import unopened
from isoline.pipeline.write.folder import SUMMARY
from isoline.pipeline.write.pagers import pagers
from isoline.pipeline.write.summary import line


def run_stream(job: Job, flags: Sequence[str], show: Callable[[Iterable[str]], None]) -> None:
    """On Dataflow it returns once the job is submitted."""
    options = pipeline_options(job.beam, flags)
    dataflow.check_settings(job, options)
    set_streaming(job, options)
    if job.output.path:
        folder = absolute(job.output.path)
        if is_local(folder) and FileSystems.exists(FileSystems.join(folder, SUMMARY)):
            raise JobError(f"{job.output.path} holds the results of another job: use another output folder")
        job = with_reference(job, unopened(job), FileSystems.join(folder, ".isoline", "reference"))
    pipeline = new_pipeline(options)
    build_stream(pipeline, job)
    if runner_name(options) == "dataflow":
        show([line("Submitted", f"Dataflow job {execute(pipeline, wait=False).job_id()}")])
        return
    if runs_locally(options):
        show(
            [
                line(
                    "Note",
                    "a local runner keeps nothing when it stops: for that use a cluster or `isoline watch`",
                )
            ]
        )
    show([line("Running", "until Ctrl-C")])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    execute(pipeline)


def set_streaming(job: Job, options: PipelineOptions) -> None:
    """Also picks the local runner that can read the source, and refuses a runner that cannot."""
    standard = options.view_as(StandardOptions)
    standard.streaming = True
    if job.source.pubsub and is_direct(options):
        standard.runner = "BundleBasedDirectRunner"
    name = runner_name(options)
    if job.source.pubsub and name not in ("bundlebaseddirect", "dataflow"):
        raise JobError(
            f"beam.runner: {standard.runner} cannot read Pub/Sub: use DataflowRunner or DirectRunner"
        )
    if job.source.kafka and name in ("bundlebaseddirect", "dask"):
        raise JobError(
            f"beam.runner: {standard.runner} cannot read Kafka: use DirectRunner or `isoline watch`"
        )
    if job.drift and job.drift.reference and not job.output.path:
        raise JobError("drift.reference: the workers read it from the output folder, so set output.path")


def build_stream(pipeline: beam.Pipeline, job: Job) -> None:
    """Dataflow can update a running job only while the steps keep their names."""
    found = unopened(job)
    events, unreadable = read_stream(pipeline, job.source, found.layout)
    out, records = score(events, job, found)
    for pager in pagers(job.output, found.layout.spec):
        page(out.incidents, pager)
    # These are not flattened into the other rejected records, since FnApiRunner would hold them for ever.
    early = {"rejected": unreadable}
    for prefix, to_topics, to_files in ("", out, records), ("Unreadable.", early, early):
        publish(to_topics, job.output, prefix)
        if job.output.path:
            schemas, folder = parquet_schemas(job, found), absolute(job.output.path)
            write_windows(to_files, schemas, folder, job.output.every, prefix)
