"""Each key's model: in memory while the key is active, and otherwise only in the checkpoint."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

from isoline.models.processor import KeyProcessor
from isoline.models.spec import EventSpec
from isoline.pipeline.watch.checkpoint import CheckpointStore, SavedKey

MAX_IN_MEMORY = 20_000
_IDLE_SECONDS = 600


class Keys:
    """`start` makes the model of a key that the checkpoint does not have."""

    def __init__(self, spec: EventSpec, store: CheckpointStore, start: Callable[[str], KeyProcessor]) -> None:
        self._spec, self._store, self._start = spec, store, start
        self.seen_at = OrderedDict(store.keys())  # of every key, the longest ago first
        self.in_memory: OrderedDict[str, KeyProcessor] = OrderedDict()  # in the same order
        self.forgotten: set[str] = set()
        self._changed: set[str] = set()
        self._saved_revisions: dict[str, Any] = {}

    def use(self, key: str, clock: float | None = None) -> KeyProcessor:
        """The model, which the caller is about to change. With a `clock`, the key counts as seen."""
        if key not in self.in_memory:
            if key in self.seen_at:
                self.in_memory[key] = self.peek(key)
                self._saved_revisions[key] = self.in_memory[key].revision
            else:
                self.in_memory[key] = self._start(key)
        if clock is not None:
            self.seen_at[key] = clock
            self.seen_at.move_to_end(key)
            self.in_memory.move_to_end(key)
        self._changed.add(key)
        return self.in_memory[key]

    def peek(self, key: str) -> KeyProcessor:
        """A known key's model, to read."""
        if key in self.in_memory:
            return self.in_memory[key]
        kind = self._spec.processor_class()
        with self._store.explained():
            return kind.restore(self._spec, kind.state_from_parts(*self._store.model(key)))

    def last_seen_before(self, clock: float) -> list[str]:
        return sorted(takewhile(lambda key: self.seen_at[key] < clock, self.seen_at))

    def forget(self, key: str) -> None:
        del self.seen_at[key]
        self._unload(key)
        self._changed.discard(key)
        self.forgotten.add(key)

    def unsaved(self) -> Iterator[SavedKey]:
        for key in self._changed:
            model = self.in_memory[key]
            refitted = self._saved_revisions.get(key, self) != model.revision
            yield SavedKey(
                key, self.seen_at[key], model.small_bytes(), model.large_bytes() if refitted else None
            )

    @property
    def is_full(self) -> bool:
        return len(self.in_memory) > MAX_IN_MEMORY

    def committed(self, clock: float) -> None:
        """All is saved, so the models of idle keys can leave memory, and a quarter of all if it is full."""
        self._saved_revisions |= {key: self.in_memory[key].revision for key in self._changed}
        self._changed, self.forgotten = set(), set()
        most = MAX_IN_MEMORY * 3 // 4 if self.is_full else MAX_IN_MEMORY
        while self.in_memory:
            key = next(iter(self.in_memory))
            if len(self.in_memory) <= most and self.seen_at[key] > clock - _IDLE_SECONDS:
                break
            self._unload(key)

    def _unload(self, key: str) -> None:
        self.in_memory.pop(key, None)
        self._saved_revisions.pop(key, None)
