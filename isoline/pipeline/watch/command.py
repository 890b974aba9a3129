"""The loop of `isoline watch`: read, take a step, and now and then make a checkpoint."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import numpy as np

from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.splitting import split_events
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.live import JsonDecoder, Lines
from isoline.pipeline.watch.checkpoint import CheckpointStore, locked
from isoline.pipeline.watch.engine import Watcher
from isoline.pipeline.watch.follow import FollowedFile
from isoline.pipeline.watch.inputs import Input, KafkaInput, StandardInput
from isoline.pipeline.watch.series import FileSeries, is_glob
from isoline.pipeline.watch.settings import STDIN, Settings
from isoline.pipeline.write.encode import json_lines
from isoline.pipeline.write.summary import Summary

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.2
_STEP_BYTES, _STEP_BYTES_PER_KEY, _MAX_STEP_BYTES = 1 << 20, 64 << 10, 16 << 20
_WORK_PER_CHECKPOINT = 20  # With many keys a checkpoint is slow: it may take a twentieth of the time.


def watch(job: Job, until_end: bool, should_stop: Callable[[], bool]) -> Summary:
    """Run until the input ends or `should_stop`. The summary covers the checkpoint's whole life."""
    settings = Settings.of(job)
    logging.basicConfig(format="isoline: %(message)s")
    log.setLevel(logging.INFO)
    try:
        with ExitStack() as stack:
            folders = {
                folder.resolve(): folder for folder in (settings.checkpoint, settings.output) if folder
            }
            for folder in folders.values():
                stack.enter_context(locked(folder))
            store = stack.enter_context(closing(CheckpointStore(settings.checkpoint)))
            engine = stack.enter_context(closing(Watcher(job, settings, store)))
            source = stack.enter_context(closing(_open_input(job, engine, until_end)))
            engine.step([], source.position(), engine.clock)  # fixes where `start: latest` is
            engine.commit()
            if job.metrics:
                from isoline.pipeline.watch.metrics import served

                stack.enter_context(served(job.metrics, engine))
            if not until_end:
                _rehearse(job)
            log.info(
                "watching %s",
                "standard input" if settings.input == STDIN else settings.input.partition(":")[2],
            )
            _follow(source, engine, store, should_stop)
            engine.save_models()
            return engine.summary()
    except OSError as error:
        raise JobError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None


def _open_input(job: Job, engine: Watcher, until_end: bool) -> Input:
    if job.source.kafka:
        return KafkaInput(job.source.kafka, engine.position, until_end)
    (name,) = job.source.path or ()
    if name == STDIN:
        return StandardInput(engine.position)
    return (FileSeries if is_glob(name) else FollowedFile)(name, engine.position, until_end)


def _follow(source: Input, engine: Watcher, store: CheckpointStore, should_stop: Callable[[], bool]) -> None:
    clock_start = time.monotonic() - engine.clock
    due = time.monotonic() + engine.job.checkpoint.every
    while not (source.ended or should_stop()):
        # Each key costs the same for one event as for a hundred, so many keys call for large steps.
        size = min(_STEP_BYTES + _STEP_BYTES_PER_KEY * len(engine.keys.seen_at), _MAX_STEP_BYTES)
        if isinstance(source, StandardInput):
            store.reserve(2 * size)
        lines = source.read(_WAIT_SECONDS, size)
        now = time.monotonic()
        engine.step(lines, source.position(), now - clock_start, source.ended)
        if engine.has_unsaved_steps and now >= due:
            began = time.monotonic()
            engine.commit()
            source.committed()
            now = time.monotonic()
            due = now + max(engine.job.checkpoint.every, _WORK_PER_CHECKPOINT * (now - began))
    engine.commit()
    source.committed()


def _rehearse(job: Job) -> None:
    """Compiled code and parts of Arrow load on first use, which would delay the first alarm."""
    spec, values = job.spec(), np.random.default_rng(0).normal(size=4096)
    values[-8:] += 100
    events = [
        {str(spec.key): "key", str(spec.time): 60 * n, (spec.features or ("value",))[0]: value}
        for n, value in enumerate(values.tolist())
    ]
    decoder = JsonDecoder(Layout(spec))
    for batch, _ in decoder.decode(Lines("", np.arange(len(events)), json_lines(events))):
        for block in split_events(spec, batch)[0].values():
            table = class_for(spec)(spec).process(block).table
            if table is not None and job.output.scores:
                json_lines(table.to_arrow())
