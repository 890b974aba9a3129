"""Each key's model: in memory while the key is active and there is room, and otherwise in the checkpoint."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from isoline.models.events.blocks import Block
from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import Output
from isoline.models.monitor.spec import EventSpec
from isoline.pipeline.watch.checkpoint import CheckpointStore

_IDLE_SECONDS = 600
# A model's memory, as measured: a fixed part, and a multiple of the arrays that it saves.
_FIXED_BYTES, _BYTES_PER_SAVED_BYTE = 70_000, 2.4


@dataclass(slots=True)
class _Loaded:
    model: KeyProcessor
    saved_revision: Any = None
    is_saved: bool = False
    size: float = 0
    sized_revision: Any = None


class Keys:
    """`start` makes the model of a key that the checkpoint does not have."""

    def __init__(
        self, spec: EventSpec, store: CheckpointStore, start: Callable[[str], KeyProcessor], most_bytes: float
    ) -> None:
        self._spec, self._store, self._start, self._most_bytes = spec, store, start, most_bytes
        self.seen_at = OrderedDict(store.keys())  # of every key, the longest ago first
        self.in_memory: OrderedDict[str, _Loaded] = OrderedDict()  # in the same order
        self._bytes = 0.0

    def process(self, blocks: Mapping[str, Block], clock: float) -> Iterator[tuple[KeyProcessor, Output]]:
        # Those in memory go first, or keys that come in turn would each be pushed out just before their use.
        for key in sorted(blocks, key=lambda key: key not in self.in_memory):
            loaded = self._to_change(key)
            self.seen_at[key] = clock
            self.seen_at.move_to_end(key)
            self.in_memory.move_to_end(key)
            yield loaded.model, loaded.model.process(blocks[key])
            self._make_room(loaded)

    def finish(self, key: str) -> Output:
        loaded = self._to_change(key)
        output = loaded.model.finish()
        self._make_room(loaded)
        return output

    def peek(self, key: str) -> KeyProcessor:
        """A known key's model, to read."""
        if key in self.in_memory:
            return self.in_memory[key].model
        kind = class_for(self._spec)
        with self._store.explained():
            return kind.restore(self._spec, kind.state_from_parts(*self._store.model(key)))

    def last_seen_before(self, clock: float) -> list[str]:
        return sorted(takewhile(lambda key: self.seen_at[key] < clock, self.seen_at))

    def forget(self, key: str) -> None:
        if key in self.in_memory:
            self._unload(key)
        del self.seen_at[key]
        self._store.delete(key)

    def save(self, clock: float) -> None:
        """Hand every changed model to the store. Those of idle keys then leave memory."""
        for key in list(self.in_memory):
            self._save(key)
            if self.seen_at[key] < clock - _IDLE_SECONDS:
                self._unload(key)

    def _to_change(self, key: str) -> _Loaded:
        if key not in self.in_memory:
            is_known = key in self.seen_at
            model = self.peek(key) if is_known else self._start(key)
            self.in_memory[key] = _Loaded(model, model.revision if is_known else None)
        loaded = self.in_memory[key]
        loaded.is_saved = False
        return loaded

    def _make_room(self, changed: _Loaded) -> None:
        if changed.sized_revision != (revision := changed.model.revision):
            size = _FIXED_BYTES + _BYTES_PER_SAVED_BYTE * _array_bytes(changed.model.get_state()["fitted"])
            self._bytes += size - changed.size
            changed.size, changed.sized_revision = size, revision
        while self._bytes > self._most_bytes and len(self.in_memory) > 1:
            key = next(iter(self.in_memory))
            self._save(key)
            self._unload(key)

    def _save(self, key: str) -> None:
        loaded = self.in_memory[key]
        if not loaded.is_saved:
            model = loaded.model
            large = model.large_bytes() if model.revision != loaded.saved_revision else None
            self._store.put(key, self.seen_at[key], model.small_bytes(), large)
            loaded.is_saved, loaded.saved_revision = True, model.revision

    def _unload(self, key: str) -> None:
        self._bytes -= self.in_memory.pop(key).size


def _array_bytes(state: Any) -> int:
    return sum(map(_array_bytes, state.values())) if isinstance(state, dict) else getattr(state, "nbytes", 0)
