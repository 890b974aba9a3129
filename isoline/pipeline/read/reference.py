"""A drift reference pinned to files: each key in them gets a fresh monitor that holds its rows."""

from collections.abc import Iterator
from typing import cast

from isoline.models.events.blocks import Block
from isoline.models.monitor import saved_models
from isoline.models.monitor.reference import pinned_models as pin
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.splitting import split_events
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.job.source import Source
from isoline.pipeline.read.files import read_part
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.survey import look_at

_HOW_TO_READ = {"encoding", "delimiter", "skip_rows", "decimal", "time_format"}


def pinned_models(job: Job, layout: Layout) -> Iterator[tuple[str, bytes]]:
    """Files for a `start_from` folder, by name. `layout` is that of the job's own input."""
    if job.drift is None or job.drift.reference is None:
        return
    source = Source(path=job.drift.reference, **job.source.model_dump(include=_HOW_TO_READ))
    try:
        monitors = pin(cast(MonitorSpec, job.spec()), _blocks(job, source, layout))
    except (JobError, ValueError) as error:
        raise JobError("drift.reference: " + str(error).removeprefix("source.path: ")) from None
    for key, monitor in monitors.items():
        yield saved_models.file_name(key), monitor.to_bytes()


def _blocks(job: Job, source: Source, layout: Layout) -> dict[str, list[Block]]:
    """A training set needs the input's key and features, but no time, label or kept column."""
    features = job.features or layout.features or None
    ignore = () if features else (*job.ignore, *job.keep, *([job.label] if job.label else []))
    changes = {"source": source, "features": features, "ignore": ignore, "keep": (), "label": None}
    found = look_at(job.model_copy(update=changes), needs_time=False)
    blocks: dict[str, list[Block]] = {}
    for part in found.parts:
        for chunk in read_part(part, source, found.layout.wanted):
            events, unreadable = found.layout.events(chunk)
            by_key, unusable = split_events(found.layout.spec, events)
            for record in unreadable + unusable:
                raise JobError(f"{record['source']}, row {record['row']}: {record['reason']}")
            for key, block in by_key.items():
                blocks.setdefault(key, []).append(block)
    return blocks
