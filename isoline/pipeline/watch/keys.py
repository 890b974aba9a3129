"""Each key's model: in memory while there is room, and otherwise in the checkpoint.

A tick may have an event for each of 100,000 keys, so what is known about them is kept in arrays, by slot.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.models.events.blocks import Block
from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import Output
from isoline.models.monitor.spec import EventSpec
from isoline.pipeline.watch.checkpoint import CheckpointStore, KeyEntry
from isoline.pipeline.watch.joining import joined, part_of
from isoline.pipeline.watch.memory import default_limit, grown_bytes

_IDLE_SECONDS = 7200
_OVERSHOOT = 0.1  # of the limit on memory, while a part of a step is scored
_FACTS = np.dtype(
    [
        ("seen_at", float),  # infinite for a free slot
        ("size", float),  # in bytes; 0 if the model is not in memory
        ("changed_step", np.int64),
        ("saved_step", np.int64),
        ("is_changed", bool),  # since it was saved
        ("is_urgent", bool),  # The journal cannot make up for what the saved model lacks.
        ("is_ready", bool),
    ],
    align=True,
)
_FREE = np.array((np.inf, 0, 0, 0, False, False, False), _FACTS)


class Keys:
    """`start` makes the model of a new key. `counts` gets the totals of models."""

    def __init__(
        self,
        spec: EventSpec,
        store: CheckpointStore,
        start: Callable[[str], KeyProcessor],
        megabytes: float | None,
    ) -> None:
        self._spec, self._kind, self._store, self._start = spec, class_for(spec), store, start
        self._megabytes, self._features = megabytes, 0
        saved = store.keys()
        self.slots = {each.key: slot for slot, each in enumerate(saved)}
        facts = [(each.seen_at, 0, each.step, each.step, False, False, each.is_ready) for each in saved]
        self._facts = np.array(facts, _FACTS)
        self._keys = np.array([*self.slots], object)
        self._models, self._saved_revisions = np.full((2, len(saved)), None)
        self._free: list[int] = []
        self.step, self.clock, self.counts = 0, 0.0, Counter[str]()

    @property
    def in_memory(self) -> int:
        return int(np.count_nonzero(self._facts["size"]))

    def process(self, keys: Sequence[str], block: Block, codes: Integers) -> Output:
        """Row i belongs to `keys[codes[i]]`, and every key has a row."""
        self._features = max(self._features, len(block.rows.names))
        slots = np.fromiter(map(self.slots.get, keys, repeat(-1)), np.int64, len(keys))
        for code in np.flatnonzero(slots < 0).tolist():
            slots[code] = self._add(keys[code])
        # Those in memory go first, or keys that come in turn would each be pushed out just before their use.
        waiting = np.argsort(self._facts["size"][slots] == 0, kind="stable")
        parts = []
        while len(waiting):
            chosen, waiting = np.split(waiting, [self._fitting(slots[waiting], len(block.rows.names))])
            if len(chosen) == len(keys):
                return self._process(slots, block, codes)
            parts.append(self._process(slots[chosen], *part_of(block, codes, chosen)))
        return joined(parts)

    def saved_steps(self, keys: Sequence[str]) -> Integers:
        """The last step that each key's saved model has learned from."""
        steps = np.append(self._facts["saved_step"], 0)
        return steps[[self.slots.get(key, -1) for key in keys]]

    def finish(self, key: str) -> Output:
        slots = np.array([self.slots[key]])
        was_loaded = self._models[slots[0]] is not None
        output = self._to_change(slots)[0].finish()
        self._facts["is_urgent"][slots] = True
        if not was_loaded:
            self._make_room()
        return output

    def peek(self, key: str) -> KeyProcessor:
        """A known key's model, to read."""
        model = self._models[self.slots[key]]
        return model or self._kind.restore(self._spec, self._kind.state_from_parts(*self._store.model(key)))

    def last_seen_before(self, clock: float) -> list[str]:
        return sorted(self._keys[self._facts["seen_at"] < clock])

    def forget(self, key: str) -> None:
        slot = self.slots.pop(key)
        self._facts[slot], self._keys[slot], self._models[slot] = _FREE, None, None
        self._saved_revisions[slot] = None
        self._free.append(slot)
        self._store.delete(key)

    def saving(self) -> Iterator[None]:
        """Hand the models that have changed by now to the store, one at a time. Idle ones leave memory."""
        is_idle = self._facts["seen_at"] < self.clock - _IDLE_SECONDS
        due = self._facts["is_changed"] | (is_idle & (self._facts["size"] > 0))
        return map(self._save_or_unload, np.flatnonzero(due).tolist())

    def save_urgent(self) -> None:
        """Before every commit."""
        for slot in np.flatnonzero(self._facts["is_urgent"]).tolist():
            self._save(slot)

    def _process(self, slots: Integers, block: Block, codes: Integers) -> Output:
        output = self._kind.process_keys(self._to_change(slots), block, codes)
        facts = self._facts
        facts["seen_at"][slots] = self.clock
        if (table := output.table) is not None:
            ready = slots[table.codes[table.answers["ready"]]]
            ready = np.unique(ready[~facts["is_ready"][ready]])
            facts["is_ready"][ready] = True
            self.counts["unready_models"] -= len(ready)
            # A young model also grows between its fits.
            doubled = table.codes[table.n & (table.n - 1) == 0]
            grown = slots[[*output.changed.union(doubled.tolist())]]
            facts["size"][grown] = [model.nbytes for model in self._models[grown]]
        self._make_room()
        return output

    def _to_change(self, slots: Integers) -> list[Any]:
        facts = self._facts
        for slot in slots[facts["size"][slots] == 0].tolist():
            is_saved = facts["saved_step"][slot] >= 0
            model = self.peek(self._keys[slot]) if is_saved else self._start(self._keys[slot])
            model.keeps_bands, self._models[slot] = True, model
            # What an earlier run saved may be of another format or spec, so it is all written again.
            if self._saved_revisions[slot] is not None:
                self._saved_revisions[slot] = model.revision
            facts["size"][slot] = model.nbytes
        # A model that was pushed out earlier in this step was saved with only a part of it.
        facts["is_urgent"][slots[facts["saved_step"][slots] == self.step]] = True
        facts["is_changed"][slots], facts["changed_step"][slots] = True, self.step
        return self._models[slots].tolist()

    def _add(self, key: str) -> int:
        if not self._free:
            size, more = len(self._facts), len(self._facts) // 4 + 16
            self._facts = np.append(self._facts, np.repeat(_FREE, more))
            self._keys, self._models, self._saved_revisions = (
                np.append(column, [None] * more)
                for column in (self._keys, self._models, self._saved_revisions)
            )
            self._free = [*reversed(range(size, size + more))]
        slot = self.slots[key] = self._free.pop()
        self._keys[slot], self._facts["saved_step"][slot] = key, -1
        self.counts.update(models=1, unready_models=1)
        return slot

    @property
    def _most_bytes(self) -> float:
        return self._megabytes * 1e6 if self._megabytes else default_limit(len(self.slots), self._features)

    def _fitting(self, slots: Integers, features: int) -> int:
        """How many of these keys can be scored at once. Keys that began together also grow together."""
        room = (1 + _OVERSHOOT) * self._most_bytes - self._facts["size"].sum()
        growth = np.maximum(grown_bytes(features) - self._facts["size"][slots], 0)
        return max(int(np.cumsum(growth).searchsorted(room, "right")), 1)

    def _make_room(self) -> None:
        sizes = self._facts["size"]
        if (excess := sizes.sum() - self._most_bytes) > 0:
            loaded = np.flatnonzero(sizes)
            oldest = loaded[np.argsort(self._facts["seen_at"][loaded], kind="stable")]
            for slot in oldest[: np.cumsum(sizes[oldest]).searchsorted(excess) + 1].tolist():
                self._unload(slot)

    def _save(self, slot: int) -> None:
        facts, model = self._facts[slot], self._models[slot]
        if facts["is_changed"]:
            revision = model.revision
            saved = KeyEntry(
                model.key, float(facts["seen_at"]), int(facts["changed_step"]), bool(facts["is_ready"])
            )
            self._store.put(saved, *model.to_parts(revision != self._saved_revisions[slot]))
            facts["is_changed"] = facts["is_urgent"] = False
            facts["saved_step"], self._saved_revisions[slot] = saved.step, revision

    def _save_or_unload(self, slot: int) -> None:
        is_idle = self._facts["seen_at"][slot] < self.clock - _IDLE_SECONDS
        (self._unload if is_idle else self._save)(slot)

    def _unload(self, slot: int) -> None:
        self._save(slot)
        self._models[slot], self._facts["size"][slot] = None, 0
