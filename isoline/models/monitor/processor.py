"""What runs on one key's events. Beam batch, Beam streaming and `watch` know only this interface."""

import json
import math
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from isoline.models.events.blocks import Block
from isoline.models.events.rows import NO_TIME, Rows
from isoline.models.monitor.records import EventTable, Output, Record, iso_time, plain, record_id, rejection
from isoline.models.monitor.spec import EventSpec
from isoline.models.options import ContextOptions
from isoline.models.state import Saveable, State, StateError, pack, unpack

_FIT_FIELDS = ("sigma", "lam", "level", "support_size", "l2_change")


class KeyProcessor(Saveable):
    """Counts a key's events and marks the late ones. A subclass adds the models.

    The results do not depend on how the events are cut into blocks, or on a save and restore in between.
    """

    spec_class: ClassVar[type[EventSpec]]
    model_sections: ClassVar[tuple[str, ...]]  # the parts of the spec that a saved model was built with
    headline: ClassVar[tuple[str, str]]  # the answers that hold an event's verdict and its strength

    def __init__(
        self, spec: Any, key: str = "", shard: int | None = None, state: State | None = None
    ) -> None:
        self.spec, self.key, self.shard = spec, key, shard
        self.stream = key if shard is None else f"{key}#{shard}"
        self.seen: int = state["seen"] if state else 0
        self.latest_time: int = state["latest_time"] if state else NO_TIME
        self._names: dict[Any, None] = dict.fromkeys(state["names"]) if state else {}

    def process(self, block: Block) -> Output:
        """Answer and then learn each event, in the order given."""
        names = self._names | dict.fromkeys(block.rows.names)
        if len(names) <= self.spec.max_features:
            self._names = names
            return self._answer(block.writable())
        block, rejected = self._within_limit(block)
        output = self._answer(block) if len(block) else Output()
        output.records["rejected"] = rejected
        return output

    def finish(self) -> Output:
        """The records that are due because no more events will come."""
        return Output()

    @property
    def revision(self) -> Any:
        """Changes whenever `get_state()["fitted"]` does."""
        raise NotImplementedError

    def get_state(self) -> State:
        state: State = {
            "key": self.key,
            "shard": self.shard,
            "seen": self.seen,
            "latest_time": self.latest_time,
        }
        state["names"] = list(self._names)
        return state | {"fitted": {"spec": self.spec.model_dump_json()}}

    def small_bytes(self) -> bytes:
        """The part of the state that changes with every event."""
        state = self.get_state()
        del state["fitted"]
        return pack(f"{type(self).__name__}.small", state)

    def large_bytes(self) -> bytes:
        """The part of the state that changes only when `revision` does."""
        return pack(f"{type(self).__name__}.large", self.get_state()["fitted"])

    @classmethod
    def state_from_parts(cls, small: bytes, large: bytes) -> State:
        return unpack(f"{cls.__name__}.small", small) | {"fitted": unpack(f"{cls.__name__}.large", large)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(_parsed(cls.spec_class, state["fitted"]["spec"]), state["key"], state["shard"], state)

    @classmethod
    def restore(cls, spec: EventSpec, state: State) -> Self:
        """Carry on from saved state. Raises `StateError` if `spec` has other models."""
        cls.check_state(spec, state)
        return cls(spec, state["key"], state["shard"], state)

    @classmethod
    def check_state(cls, spec: EventSpec, state: State) -> None:
        """Raise `StateError` if the state was learned with other features or options than `spec` has."""
        saved = _parsed(cls.spec_class, state["fitted"]["spec"])
        if saved.features and spec.features and set(saved.features) != set(spec.features):
            raise StateError(
                f"the saved model has the features {list(saved.features)}, not {list(spec.features)}"
            )
        for section in cls.model_sections:
            before, now = getattr(saved, section), getattr(spec, section)
            if before is None or now is None or before == now:
                continue
            for name, value in before:
                if name != "time" and value != getattr(now, name):
                    raise StateError(
                        f"the saved model has {section}.{name} = {value!r:.80}, "
                        f"not {getattr(now, name)!r:.80}: set the same value, or start afresh"
                    )

    def _arguments(self, options: ContextOptions) -> dict[str, Any]:
        """A model's arguments: its options, and the job's time field."""
        return dict(options) | {"time": self.spec.time}

    def _answer(self, block: Block) -> Output:
        raise NotImplementedError

    def _within_limit(self, block: Block) -> tuple[Block, list[Record]]:
        """Reject the events that bring a key one feature too many, so that they cannot stop a stream."""
        rows, limit, usable, rejected = block.rows, self.spec.max_features, [], []
        reason = f"its key would have more than {limit} features: name some under features"
        for row, values in enumerate(rows.values.tolist()):
            event = {
                name: value for name, value in zip(rows.names, values, strict=True) if not math.isnan(value)
            }
            if len(self._names) + len(event.keys() - self._names.keys()) <= limit:
                self._names |= dict.fromkeys(event)
                usable.append(row)
            else:
                carried = {name: column[row : row + 1].tolist()[0] for name, column in block.carried.items()}
                time = None if rows.times is None else iso_time(int(rows.times[row]))
                text = json.dumps({"key": self.key, "time": time} | event)
                rejected.append(rejection(carried.get("source"), carried.get("row"), reason, text))
        return block.take(np.array(usable, np.int64)).without_empty_features(), rejected

    def _count(self, block: Block, answers: dict[str, np.ndarray]) -> EventTable:
        """An event is late if the model has already learned from a later one."""
        times = block.rows.times
        if times is None:
            late = np.zeros(len(block), bool)
        else:
            latest = np.maximum(np.maximum.accumulate(times), self.latest_time)
            late, self.latest_time = times < latest, int(latest[-1])
        table = EventTable(self.key, self.stream, self.seen + 1, block, answers | {"late": late})
        self.seen += len(block)
        return table

    def _fit_record(self, fit: Any, row: int, rows: Rows) -> Record:
        n = self.seen + row + 1
        return self._heading(n, rows) | {"n": n} | {name: plain(getattr(fit, name)) for name in _FIT_FIELDS}

    def _heading(self, n: int, rows: Rows, time: int | None = None) -> Record:
        if time is None and rows.times is not None:
            time = int(rows.times[n - self.seen - 1])
        return {"id": record_id(self.stream, time, n), "key": self.key, "time": iso_time(time)}


def add_model_state(state: State, name: str, model: Saveable) -> None:
    """Put a model's state into a processor's, with its large part under "fitted"."""
    state[name] = model.get_state()
    state["fitted"][name] = state[name].pop("fitted")


def model_state(state: State, name: str) -> State:
    """What `add_model_state` put in."""
    return state[name] | {"fitted": state["fitted"][name]}


@lru_cache(maxsize=16)
def _parsed(spec_class: type[EventSpec], text: str) -> EventSpec:
    return spec_class.model_validate_json(text)
