"""The loop of `isoline watch`: read, take a step, and now and then make a checkpoint."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.roll_call import RollCall
from isoline.models.monitor.saved_specs import parsed_spec
from isoline.models.monitor.splitting import split_events
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.live import JsonDecoder, Lines
from isoline.pipeline.watch.checkpoint import CheckpointStore, explained, locked
from isoline.pipeline.watch.compatibility import check_progress
from isoline.pipeline.watch.dispatch import Dispatcher
from isoline.pipeline.watch.engine import Watcher
from isoline.pipeline.watch.follow import FollowedFile
from isoline.pipeline.watch.inputs import Input, KafkaInput, StandardInput
from isoline.pipeline.watch.memory import collecting_afterwards
from isoline.pipeline.watch.outbox import Outbox
from isoline.pipeline.watch.polling import PrometheusInput
from isoline.pipeline.watch.series import FileSeries, is_glob
from isoline.pipeline.watch.settings import STDIN, Settings
from isoline.pipeline.write.encode import json_lines
from isoline.pipeline.write.pagers import pagers
from isoline.pipeline.write.summary import Summary

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.2
_LONGEST_READ = 10  # seconds; after that we were held up, and not waiting
_STEP_BYTES, _STEP_BYTES_PER_KEY, _MAX_STEP_BYTES = 1 << 20, 64 << 10, 16 << 20
_SAVING_SHARE, _SAVING_SECONDS = 0.05, 0.02  # Models are saved for this share of the time, and at a commit.
_REPLAYED_AS_SAVED = ("detector", "learn", "silence")


def watch(job: Job, until_end: bool, should_stop: Callable[[], bool]) -> Summary:
    """Run until the input ends or `should_stop`. The summary covers the checkpoint's whole life."""
    settings = Settings.of(job)
    logging.basicConfig(format="isoline: %(message)s")
    log.setLevel(logging.INFO)
    try:
        with ExitStack() as stack:
            engine = stack.enter_context(recovered(job, settings, should_stop))
            source = stack.enter_context(closing(_open_input(job, engine, until_end)))
            engine.step([], source.position(), engine.clock)  # fixes where `start: latest` is
            engine.commit_all()
            if job.metrics:
                from isoline.pipeline.watch.metrics import served

                stack.enter_context(served(job.metrics, engine))
            if not until_end:
                _rehearse(job)
            log.info("watching %s", "standard input" if settings.input == STDIN else settings.input_name)
            _follow(source, engine, should_stop)
            engine.dispatcher.save_history(math.inf, force=True)
            engine.save_models()
            engine.dispatcher.outbox.drain(should_stop)
            return engine.summary()
    except OSError as error:
        raise JobError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None


@contextmanager
def recovered(job: Job, settings: Settings, should_stop: Callable[[], bool]) -> Iterator[Watcher]:
    """The engine, as it was when it last stopped."""
    with ExitStack() as stack:
        folders = {folder.resolve(): folder for folder in (settings.checkpoint, settings.output) if folder}
        for folder in folders.values():
            stack.enter_context(locked(folder))
        stack.enter_context(explained(settings.checkpoint))
        store = stack.enter_context(closing(CheckpointStore(settings.checkpoint)))
        is_cut_off = check_progress(job, settings, store.progress)
        outbox = stack.enter_context(closing(Outbox(settings.checkpoint, pagers(job.output, job.spec()))))

        @contextmanager
        def engine_for(job: Job) -> Iterator[Watcher]:
            with closing(Dispatcher(job, settings, store.progress, outbox, should_stop)) as dispatcher:
                yield Watcher(job, settings, store, dispatcher)

        # Records that were written before a crash must come out the same, so a retune applies after them.
        if is_cut_off and (before := _as_saved(job, store.progress["spec"])) != job:
            with engine_for(before):
                pass
        yield stack.enter_context(engine_for(job))


def _as_saved(job: Job, spec_text: str) -> Job:
    saved = parsed_spec(type(job.spec()), spec_text)
    changed = {
        name: value for name, value in saved if name in _REPLAYED_AS_SAVED and value != getattr(job, name)
    }
    return job.model_copy(update=changed) if changed else job


def _open_input(job: Job, engine: Watcher, until_end: bool) -> Input:
    if job.source.kafka:
        return KafkaInput(job.source.kafka, engine.position, until_end)
    if job.source.prometheus:
        return PrometheusInput(job.source.prometheus, Layout.of(job).wanted, engine.position, until_end)
    (name,) = job.source.path or ()
    if name == STDIN:
        return StandardInput(engine.position)
    return (FileSeries if is_glob(name) else FollowedFile)(name, engine.position, until_end)


def _follow(source: Input, engine: Watcher, should_stop: Callable[[], bool]) -> None:
    clock, before = engine.clock, time.monotonic()
    due = before + engine.job.checkpoint.every
    while not (source.ended or should_stop()):
        # Each key costs the same for one event as for a hundred, so many keys call for large steps.
        size = min(_STEP_BYTES + _STEP_BYTES_PER_KEY * len(engine.keys.slots), _MAX_STEP_BYTES)
        if isinstance(source, StandardInput):
            engine.reserve(2 * size)
        began = time.monotonic()
        lines = source.read(_WAIT_SECONDS, size)
        now = time.monotonic()
        # While the source is down no key is idle, or a long outage would expire them all.
        if lines or not engine.job.idle_expiry or source.is_reachable():
            clock += now - before
        engine.waited(0 if lines else min(now - began, _LONGEST_READ))
        with collecting_afterwards():
            engine.step(lines, source.position(), clock, source.ended)
        engine.dispatcher.outbox.check()
        engine.save_for(_SAVING_SHARE * (now - before))
        engine.dispatcher.save_history(max(_SAVING_SHARE * (now - before), _SAVING_SECONDS))
        if engine.has_unsaved_steps and now >= due:
            engine.commit(_SAVING_SECONDS)
            source.committed()
            due = time.monotonic() + engine.job.checkpoint.every
        before = now
    engine.commit_all()
    source.committed()


def _rehearse(job: Job) -> None:
    """Compiled code and parts of Arrow load on first use, which would delay the first alarm."""
    spec, values = job.spec(), np.random.default_rng(0).normal(size=4096)
    values[-8:] += 100
    events = [
        dict.fromkeys(spec.key_columns, "key")
        | {str(spec.time): 60 * n, (spec.features or ("value",))[0]: value}
        for n, value in enumerate(values.tolist())
    ]
    decoder = JsonDecoder(Layout(spec))
    for batch, _ in decoder.decode(Lines("", np.arange(len(events)), json_lines(events))):
        for block in split_events(spec, batch)[0].values():
            RollCall(spec).add(output := class_for(spec)(spec).process(block))
            if output.table is not None and job.output.scores:
                json_lines(output.table.to_arrow())
