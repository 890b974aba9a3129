"""A drift reference pinned to files: each key in them gets a fresh monitor that holds its rows."""

from collections.abc import Iterator
from typing import cast

from isoline.models.events.blocks import Block, join
from isoline.models.monitor import saved_models
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.splitting import split_events
from isoline.pipeline.errors import JobError, shortened
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.files import read_part
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.survey import survey


def pinned_models(job: Job, layout: Layout) -> Iterator[tuple[str, bytes]]:
    """Files for a `start_from` folder, by name. `layout` is that of the job's own input."""
    from isoline.models.monitor.key_monitor import KeyMonitor

    if job.drift is None or job.drift.reference is None:
        return
    try:
        for key, blocks in _reference_blocks(job, layout).items():
            monitor = KeyMonitor(cast(MonitorSpec, job.spec()), key)
            assert monitor.drift is not None
            try:
                monitor.drift.pin(join(blocks).in_order().rows)
            except ValueError as error:
                raise JobError(f"key '{shortened(key)}': {error}" if key else str(error)) from None
            yield saved_models.file_name(key), monitor.to_bytes()
    except JobError as error:
        raise JobError("drift.reference: " + str(error).removeprefix("source.path: ")) from None


def _reference_blocks(job: Job, layout: Layout) -> dict[str, list[Block]]:
    assert job.drift is not None
    elsewhere = {"path": job.drift.reference, "dataset": None, "kafka": None, "pubsub": None, "format": None}
    elsewhere["prometheus"] = None
    source = job.source.model_copy(update=elsewhere)
    # The reference needs the input's features, but not the columns that are only copied into records.
    features = job.features or layout.features or None
    ignore = (*job.ignore, *job.keep, *([job.label] if job.label else []))
    changes = {
        "source": source,
        "features": features,
        "ignore": () if features else ignore,
        "keep": (),
        "label": None,
    }
    found = survey(job.model_copy(update=changes))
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
