"""A step of `watch`: lines in, through the journal and each key's model, records out. And its checkpoint."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Integers
from isoline.models.events.blocks import Block
from isoline.models.monitor.records import Output, Record
from isoline.models.monitor.roll_call import RollCall
from isoline.models.monitor.splitting import Splitter
from isoline.models.state import State, StateError
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.live import Decoded, Lines
from isoline.pipeline.watch import compatibility
from isoline.pipeline.watch.checkpoint import CheckpointStore
from isoline.pipeline.watch.decoders import Decoder
from isoline.pipeline.watch.dispatch import Dispatcher
from isoline.pipeline.watch.joining import part_of
from isoline.pipeline.watch.journal import Step
from isoline.pipeline.watch.keys import Keys
from isoline.pipeline.watch.models import ModelFolders
from isoline.pipeline.watch.positions import resumed, saved_inputs
from isoline.pipeline.watch.settings import Settings
from isoline.pipeline.write.summary import Summary, summarise


class _Events(NamedTuple):
    batch: pa.RecordBatch
    unreadable: list[Record]
    unusable: list[Record]
    keys: list[str]
    runs: list[tuple[Block, Integers]]  # at most one, with each row's place among `keys`


class Watcher:
    """Its records, and their order, do not depend on how the input was cut into steps.

    Making one recovers from the checkpoint.
    """

    def __init__(self, job: Job, settings: Settings, store: CheckpointStore, dispatcher: Dispatcher) -> None:
        self.job, self.spec, self.dispatcher = job, job.spec(), dispatcher
        self._store, self._journal, saved = store, store.journal, store.progress
        self._step = self._saved_step = saved.get("step", 0)
        self.clock: float = saved.get("clock", 0.0)  # seconds of running: downtime makes no key idle
        self._stepped_at: float = saved.get("stepped_at", 0.0)  # in epoch seconds; 0 if not known
        self._waited = 0.0
        self._learned: set[str] = set(saved.get("features", ()))
        self._roll = RollCall.restore(self.spec, saved["roll"]) if "roll" in saved else RollCall(self.spec)
        self._folders = ModelFolders(job)
        self.keys = Keys(self.spec, store, self._folders.start, job.checkpoint.memory)
        self._inputs, self._input = saved_inputs(saved), settings.input
        # Every saved model has learned up to the base. A round of saving moves that on to `_next_base`.
        self._base: State = saved.get("base") or {"step": self._step}
        self._next_base: State | None = None
        self._round: Iterator[None] | None = None
        self._expired_at: dict[str, int] = dict(saved.get("expired", ()))  # the step, if after the base
        source, self.position = resumed(self._inputs, self._input)
        decoder = self._inputs[source]["decoder"] if source else None
        if source == saved.get("input"):
            decoder = self._base.get("decoder", decoder)
        self._decoder = Decoder(job, settings.is_csv, decoder)
        if not saved:
            self._save()  # before any output file exists, which a restart would otherwise refuse
        dispatcher.open()
        self._recover(saved.get("input", self._input))
        self._is_checked = self.spec.features is not None

    @property
    def has_unsaved_steps(self) -> bool:
        return self._step > self._base["step"]

    def waited(self, seconds: float) -> None:
        """No input came for this long, although we were reading."""
        self._waited += seconds

    def reserve(self, size: int) -> None:
        """Make sure of room in the journal, before reading input that cannot be read twice."""
        self._journal.reserve(size)

    def step(self, lines: list[Lines], position: State, clock: float, is_last: bool = False) -> None:
        """Handle what was read. `position` is the input's after it. The last step closes open incidents."""
        has_news = lines or is_last or position != self.position
        if not (has_news or self._expired(clock) or self._roll.is_due(self._waited)):
            return
        step = Step(self._step + 1, lines, position, clock, is_last, self._waited, time.time())
        start = self._journal.append(step)
        try:
            events = self._decode(step)
            self._check(events)
        except JobError:
            self._journal.retract(start)  # Input that is refused must not come back with the next start.
            raise
        self._waited = 0.0
        self._apply(step, events)

    def save_for(self, seconds: float) -> None:
        """Go on with the round of saving models, if there is one."""
        deadline = time.monotonic() + seconds
        for _ in self._round or ():
            if time.monotonic() >= deadline:
                return
        self._round = None

    def commit(self, seconds: float) -> None:
        """Make all that was read safe. Models are saved for about `seconds`, and the rest in `save_for`."""
        if self._next_base is None:
            self._journal.set_aside()
            self._next_base, self._round = self._present(), self.keys.saving()
        self.save_for(seconds)
        self._journal.sync()
        if self._round is None:
            self._base, self._next_base = self._next_base, None
        self._save_and_tell()
        if self._next_base is None:
            self._journal.drop_older()

    def commit_all(self) -> None:
        """Save every model, so that the next start has nothing to replay."""
        self._round = self.keys.saving()
        self.save_for(np.inf)
        self._base, self._next_base = self._present(), None
        self._save_and_tell()
        self._journal.clear()

    def save_models(self) -> None:
        for key in self.keys.slots if self.job.save_models else ():
            self._folders.save(self.keys.peek(key))

    def summary(self) -> Summary:
        return summarise(self.job, self._decoder.layout, self._decoder.doubts, self.dispatcher.tally)

    def _present(self) -> State:
        return {"step": self._step, "decoder": self._decoder.get_state()}

    def _recover(self, last_input: str) -> None:
        """Steps up to the saved one only bring models up to date. Later ones give their records again."""
        learned = self._base["step"]
        for step in self._journal.steps():
            if step.number == learned + 1:
                learned += 1
                if step.number <= self._saved_step:
                    self._catch_up(step)
                else:
                    self._apply(step, self._decode(step))
                    self._inputs[last_input]["position"] = step.position
        if learned < self._saved_step:
            raise StateError("its journal is damaged or cut short")
        self.position = resumed(self._inputs, self._input)[1]
        self.dispatcher.drop_rest()
        self.commit_all()

    def _catch_up(self, step: Step) -> None:
        self.keys.step, self.keys.clock, self.keys.counts = step.number, step.clock, Counter()
        for events in self._decode(step):
            is_behind = self.keys.saved_steps(events.keys) < step.number
            is_behind &= np.array([self._expired_at.get(key, 0) <= step.number for key in events.keys], bool)
            chosen = np.flatnonzero(is_behind)
            for block, codes in events.runs if len(chosen) else ():
                self.keys.process([events.keys[code] for code in chosen], *part_of(block, codes, chosen))

    def _save_and_tell(self) -> None:
        self.dispatcher.secure()
        self._save()
        self.dispatcher.committed(self.summary())

    def _save(self) -> None:
        self._inputs.pop(self._input, None)
        own = {"position": self.position, "decoder": self._decoder.get_state(), "folder": os.getcwd()}
        self._inputs[self._input] = own
        self._expired_at = {key: step for key, step in self._expired_at.items() if step > self._base["step"]}
        progress = {
            "step": self._step,
            "base": self._base,
            "clock": self.clock,
            "stepped_at": self._stepped_at,
            "spec": self.spec.model_dump_json(),
            "features": sorted(self._learned),
            "input": self._input,
            "inputs": self._inputs,
            "expired": [*self._expired_at.items()],
            "roll": self._roll.get_state(),
        }
        self.keys.save_urgent()
        self._store.commit(progress | self.dispatcher.get_state())
        self._saved_step, self.saved_at = self._step, time.time()

    def _decode(self, step: Step) -> list[_Events]:
        events = [self._split(decoded) for piece in step.lines for decoded in self._decoder.decode(piece)]
        return [*events, *map(self._split, self._decoder.finish())] if step.last else events

    def _split(self, decoded: Decoded) -> _Events:
        splitter = Splitter(self._decoder.layout.spec)
        unusable = splitter.add(decoded[0])
        return _Events(*decoded, unusable, *splitter.take_mixed())

    def _check(self, events: list[_Events]) -> None:
        """With no `features` in the job, only the first events of a known key can tell another stream."""
        if not self._is_checked:
            found: set[str] = set()
            for each in events:
                is_known = np.array([key in self.keys.slots for key in each.keys], bool)
                for block, codes in each.runs:
                    found |= _names(block.take(np.flatnonzero(is_known[codes])))
            compatibility.check_events(self._store.folder, self._learned, found)
            self._is_checked = bool(found)

    def _apply(self, step: Step, events: list[_Events]) -> None:
        if self._stepped_at:  # The time that was not spent waiting is time in which we were not reading.
            self._roll.was_down(step.at - self._stepped_at - step.waited)
        self._step, self.position, self.clock = step.number, step.position, step.clock
        self._stepped_at = step.at
        self.keys.step, self.keys.clock, self.keys.counts = (
            step.number,
            step.clock,
            self.dispatcher.tally.counts,
        )
        self.dispatcher.is_history = step.position.get("is_history", False)
        if step.waited:
            self.dispatcher.add_incidents(self._roll.wait(step.waited))
        for key in self._expired(self.clock):
            self.dispatcher.add(self.keys.finish(key))
            self.dispatcher.add_incidents(self._roll.forget(key))
            self._folders.save(self.keys.peek(key))
            self.keys.forget(key)
            self._expired_at[key] = step.number
        for each in events:
            self.dispatcher.tally.add_events(each.batch, len(each.unreadable))
            output = Output()
            for block, codes in each.runs:
                self._learned |= _names(block)
                output = self.keys.process(each.keys, block, codes)
                self._roll.add(output, behind=step.position.get("is_behind", False))
            rejected = each.unreadable + each.unusable + output.records.get("rejected", [])
            output.records["rejected"] = sorted(rejected, key=itemgetter("row"))
            self.dispatcher.add(output)
        if step.last:
            for key in sorted(self.keys.slots):
                self.dispatcher.add(self.keys.finish(key))
            self.dispatcher.add_incidents(self._roll.finish())

    def _expired(self, clock: float) -> list[str]:
        return self.keys.last_seen_before(clock - self.job.idle_expiry) if self.job.idle_expiry else []


def _names(block: Block) -> set[str]:
    """The features that have a value."""
    columns = np.flatnonzero(~np.isnan(block.rows.values).all(axis=0))
    return {str(block.rows.names[column]) for column in columns}
