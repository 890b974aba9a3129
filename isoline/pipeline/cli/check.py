"""Try a job without running it. Nothing is written, and nothing outside this machine is opened."""

from collections.abc import Iterator, Sequence

from isoline.pipeline.beam import dataflow
from isoline.pipeline.beam.run import build, output_folder
from isoline.pipeline.beam.runners import execute, new_pipeline, pipeline_options, runner_name
from isoline.pipeline.beam.streams.run import build_stream, set_streaming
from isoline.pipeline.errors import listed
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.files import is_local
from isoline.pipeline.read.reference import pinned_models
from isoline.pipeline.read.survey import Survey, survey, unopened
from isoline.pipeline.watch.compatibility import check_checkpoint
from isoline.pipeline.write.summary import column_lines, column_notes, line


def check_job(job: Job, flags: Sequence[str] = ()) -> Iterator[str]:
    """Lines that say how the job would read its input. Raises `JobError` where a run, or a watch, would."""
    options = pipeline_options(job.beam, flags)
    dataflow.check_settings(job, options)
    dataflow.make_offline(options)
    if job.source.is_stream:
        set_streaming(job, options)
    pipeline = new_pipeline(options)
    source = job.source
    if source.dataset or (source.path and all(path != "-" and is_local(path) for path in source.path)):
        found = survey(job)
        yield from _described(found)
    else:
        found = unopened(job)
        service = "Kafka" if source.kafka else "Pub/Sub" if source.pubsub else "Prometheus"
        yield line("Input", f"{listed(source.path or [service])} (not opened)")
    if job.drift and job.drift.reference and all(map(is_local, job.drift.reference)):
        yield line("Reference", f"{sum(1 for _ in pinned_models(job, found.layout)):,} key(s)")
    if checkpoint := check_checkpoint(job):
        yield line("Checkpoint", f"{checkpoint} (watch goes on from it)")
    if job.start_from and not is_local(job.start_from):
        job = job.model_copy(update={"start_from": None})
    # Building the pipeline also checks the saved models.
    if job.source.is_stream:
        build_stream(pipeline, job)
    else:
        folder = output_folder(job)
        if is_local(folder.path) and not checkpoint:
            folder.refuse_clashes(part.location for part in found.parts)
        build(pipeline, job, found, folder.staging)
    if runner_name(options) == "dataflow":
        steps = execute(pipeline, wait=False).job.proto_pipeline.components.transforms
        yield line("Dataflow", f"translated offline into {len(steps)} steps")
    else:
        pipeline.to_runner_api()


def _described(found: Survey) -> Iterator[str]:
    layout, spec = found.layout, found.layout.spec
    yield line("Input", listed((part.name for part in found.parts), 3))
    for heading, names in ("Key", spec.key_columns), ("Time", [spec.time]), ("Label", [spec.label]):
        if any(names):
            yield line(heading, listed(map(str, names)))
    yield from column_lines([*dict.fromkeys([*layout.features, *spec.context.categorical])], layout.left_out)
    for note in column_notes(layout, found.doubts):
        yield line("Note", note)
