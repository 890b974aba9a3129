"""A step of `watch`: lines in, through the journal and each key's model, records out. And its checkpoint."""

import logging
import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from isoline.models.events.blocks import Block
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import Record
from isoline.models.monitor.splitting import split_events
from isoline.models.monitor.totals import add_totals
from isoline.models.state import State
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.live import Decoded, Lines
from isoline.pipeline.watch import compatibility
from isoline.pipeline.watch.checkpoint import CheckpointStore
from isoline.pipeline.watch.decoders import Decoder
from isoline.pipeline.watch.keys import Keys
from isoline.pipeline.watch.models import ModelFolders
from isoline.pipeline.watch.order import InOrder
from isoline.pipeline.watch.outputs import RecordWriter, refuse_other_results
from isoline.pipeline.watch.settings import Settings
from isoline.pipeline.write.summary import Summary, summarise
from isoline.pipeline.write.tally import Tally

log = logging.getLogger(__name__)


class _Events(NamedTuple):
    blocks: dict[str, Block]
    rejected: list[Record]


class Watcher:
    """Its records, and their order, do not depend on how the input was cut into steps.

    Making one recovers from the checkpoint.
    """

    def __init__(self, job: Job, settings: Settings, store: CheckpointStore) -> None:
        self.job, self.spec, self._settings, self._store = job, job.spec(), settings, store
        saved = store.progress or {}
        self._learned: set[str] = set(saved.get("features", ()))
        self._step: int = saved.get("step", 0)
        unsaved = any(step["number"] > self._step and step["lines"] for step in store.steps())
        if self._step or unsaved:
            compatibility.check_job(store.folder, saved["spec"], self._learned, self.spec)
        if unsaved:
            compatibility.check_input(store.folder, saved["input"], settings.input)

        self.tally = Tally.from_json(saved["tally"]) if saved else Tally()
        self.clock: float = saved.get("clock", 0.0)  # seconds of running: downtime makes no key idle
        self.open_incidents: set[str] = set(saved.get("open_incidents", ()))
        self._inputs: dict[str, State] = saved.get("inputs", {})
        own = self._inputs.get(settings.input, {})
        self.position: State | None = own.get("position")
        self._decoder = Decoder(job, settings.is_csv, own.get("decoder"))
        self._folders = ModelFolders(job)
        self.keys = Keys(self.spec, store, self._start, job.checkpoint.memory * 1e6)
        self._open_outputs(saved)
        self._recover(store.steps() if saved.get("input") == settings.input else ())

    @property
    def has_unsaved_steps(self) -> bool:
        return self._step > self._saved_step

    def step(self, lines: list[Lines], position: State, clock: float, is_last: bool = False) -> None:
        """Handle what was read. `position` is the input's after it. The last step closes open incidents."""
        if not (lines or is_last or position != self.position or self._expired(clock)):
            return
        pieces = {str(index): piece._asdict() for index, piece in enumerate(lines)}
        step = {
            "number": self._step + 1,
            "lines": pieces,
            "position": position,
            "clock": clock,
            "last": is_last,
        }
        start = self._store.append(step)
        try:
            events = self._decode(lines, is_last)
            self._check(events)
        except JobError:
            self._store.retract(start)  # Input that is refused must not come back with the next start.
            raise
        self._apply(step, events)

    def commit(self) -> None:
        self._save(self._outputs.secure())
        self._outputs.write_summary(self.summary())

    def save_models(self) -> None:
        if self.job.save_models:
            for key in self.keys.seen_at:
                self._folders.save(self.keys.peek(key))

    def summary(self) -> Summary:
        return summarise(self.job, self._decoder.layout, self._decoder.doubts, self.tally)

    def close(self) -> None:
        self._outputs.close()

    def _open_outputs(self, saved: State) -> None:
        folder, places = self._settings.output, saved.get("places", {})
        # Relative, so that both folders can be moved together.
        self._output_name = folder and os.path.relpath(folder.resolve(), self._store.folder.resolve())
        if folder and self._output_name != saved.get("output"):
            refuse_other_results(folder)
            places = {}
        if not saved:
            self._save(places)  # before any output file exists, which a restart would otherwise refuse
        self._outputs = RecordWriter(folder, self.job.kinds, places, self.job.output.kafka)

    def _recover(self, journal: Iterable[State]) -> None:
        for step in journal:
            if step["number"] == self._step + 1:
                lines = [Lines(**piece) for piece in step["lines"].values()]
                self._apply(step, self._decode(lines, step["last"]))
        self._outputs.drop_rest()
        self.commit()
        self._is_checked = self.spec.features is not None

    def _save(self, places: dict[str, list[int]]) -> None:
        self._inputs[self._settings.input] = {"position": self.position, "decoder": self._decoder.get_state()}
        progress = {
            "step": self._step,
            "clock": self.clock,
            "spec": self.spec.model_dump_json(),
            "features": sorted(self._learned),
            "input": self._settings.input,
            "inputs": self._inputs,
            "output": self._output_name,
            "places": places,
            "open_incidents": sorted(self.open_incidents),
            "tally": self.tally.to_json(),
        }
        self.keys.save(self.clock)
        self._store.commit(progress)
        self._saved_step, self.saved_at = self._step, time.time()

    def _decode(self, lines: list[Lines], is_last: bool) -> list[_Events]:
        events = [self._split(decoded) for piece in lines for decoded in self._decoder.decode(piece)]
        return [*events, *map(self._split, self._decoder.finish())] if is_last else events

    def _split(self, decoded: Decoded) -> _Events:
        batch, unreadable = decoded
        self.tally.add_events(batch, len(unreadable))
        blocks, unusable = split_events(self._decoder.layout.spec, batch)
        return _Events(blocks, unreadable + unusable)

    def _check(self, events: list[_Events]) -> None:
        """With no `features` in the job, only the first events of a known key can tell another stream."""
        if not self._is_checked:
            known = [
                block for each in events for key, block in each.blocks.items() if key in self.keys.seen_at
            ]
            compatibility.check_events(self._store.folder, self._learned, _names(known))
            self._is_checked = bool(known)

    def _apply(self, step: State, events: list[_Events]) -> None:
        self._step, self.position, self.clock = step["number"], step["position"], step["clock"]
        for key in self._expired(self.clock):
            self._finish(key)
            self._folders.save(self.keys.peek(key))
            self.keys.forget(key)
        for blocks, rejected in events:
            self._learned |= _names(blocks.values())
            records = InOrder(rejected)
            for model, output in self.keys.process(blocks, self.clock):
                records.add(model, output)
                add_totals(self.tally.counts, output, self.spec)
            self._emit(records.by_kind())
            if self._outputs.wants(self.job.per_event) and (batch := records.every_event()) is not None:
                self._outputs.write(self.job.per_event, batch)
        if step["last"]:
            for key in sorted(self.open_incidents):
                self._finish(key)

    def _start(self, key: str) -> KeyProcessor:
        self.tally.counts["models"] += 1
        return self._folders.start(key)

    def _expired(self, clock: float) -> list[str]:
        return self.keys.last_seen_before(clock - self.job.idle_expiry) if self.job.idle_expiry else []

    def _finish(self, key: str) -> None:
        self._emit(self.keys.finish(key).records)

    def _emit(self, by_kind: dict[str, list[Record]]) -> None:
        for record in by_kind.get("rejected", ()):
            kinds = len(self.tally.reasons)
            self.tally.add("rejected", record)
            if (
                len(self.tally.reasons) > kinds
            ):  # Or a stream that is all rejected would look like a quiet one.
                log.warning("%s, row %s was rejected: %s", record["source"], record["row"], record["reason"])
        for record in by_kind.get("incidents", ()):
            self.tally.add("incidents", record)
            if record["status"] == "open":
                self.open_incidents.add(record["key"])
            else:
                self.open_incidents.discard(record["key"])
        for kind, records in by_kind.items():
            if records:
                self._outputs.write(kind, records)


def _names(blocks: Iterable[Block]) -> set[str]:
    return {str(name) for names in {block.rows.names for block in blocks} for name in names}
