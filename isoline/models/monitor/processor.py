"""What runs on one key's events. Beam, `watch` and `StreamMonitor` know only this interface."""

import json
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from isoline.kernels.arrays import Integers
from isoline.kernels.time.progress import PROGRESS, count_events, follow_times
from isoline.kernels.time.rhythm import NEVER
from isoline.models.events.blocks import Block
from isoline.models.events.cells import plain
from isoline.models.events.fields import rejection
from isoline.models.events.rows import NO_TIME
from isoline.models.monitor import routing
from isoline.models.monitor.coverage import Coverage
from isoline.models.monitor.records import (
    EventTable,
    Output,
    Record,
    StreamName,
    iso_time,
    record_id,
)
from isoline.models.monitor.routing import KeyGroup, Names
from isoline.models.monitor.saved_specs import check_change, parsed_spec, spec_text
from isoline.models.monitor.spec import EventSpec
from isoline.models.state import Saveable, State, StateError, pack, reading_state, unpack

_FIT_FIELDS = ("sigma", "lam", "level", "support_size", "l2_change")
_OWN_BYTES = 1400
_NO_PROGRESS = bytes(PROGRESS.itemsize)


class _SavedKey(BaseModel):
    model_config = ConfigDict(strict=True)

    key: str
    shard: int | None
    names: list[str | int]
    progress: bytes = Field(_NO_PROGRESS, min_length=len(_NO_PROGRESS), max_length=len(_NO_PROGRESS))


class KeyProcessor(Saveable):
    """Counts a key's events and marks the late ones. A subclass adds the models.

    The results do not depend on the other keys of a block, on how the events are cut into blocks, or on a
    save and restore in between.
    """

    __slots__ = ("_progress", "features", "keeps_bands", "key", "name", "shard", "spec", "stream")

    spec_class: ClassVar[type[EventSpec]]
    headline: ClassVar[tuple[str, str]]  # the answers that hold an event's verdict and its strength
    blank_answers: ClassVar[dict[str, Any]]  # for an event that no model has judged

    def __init__(
        self, spec: Any, key: str = "", shard: int | None = None, state: State | None = None
    ) -> None:
        self.spec, self.key, self.shard = spec, key, shard
        self.stream = key if shard is None else f"{key}#{shard}"
        self.name = StreamName(key, self.stream, spec.key_parts(key))
        self.features: Names = ()
        self.keeps_bands = False  # Set it to get `EventTable.bands`.
        # One PROGRESS record. As bytes, those of a whole tick are joined into an array at almost no cost.
        self._progress = _NO_PROGRESS
        if state is None:
            self._start()
        else:
            with reading_state():
                self._set_state(state)

    @classmethod
    def process_keys(cls, processors: Sequence[Self], block: Block, codes: Integers) -> Output:
        """Answer and then learn each event. Row i belongs to `processors[codes[i]]`.

        The processors share one spec. Each key's rows are taken in the order given.
        """
        codes, output = np.array(codes, np.int64), Output()
        if len(codes) != len(block) or not ((codes >= 0) & (codes < len(processors))).all():
            raise ValueError("every row needs the code of one of the processors")
        if len(block) and (refused := cls._admit(processors, block, codes)):
            rows = output.rejected_rows = sorted(refused)
            output.records["rejected"] = [
                processors[codes[row]]._rejection(block, row, refused[row]) for row in rows
            ]
            usable = np.delete(np.arange(len(block)), rows)
            block, codes = block.take(usable), codes[usable]
        if not len(block):
            return output
        for kind in processors[0].spec.outputs:
            output.records[kind], output.rows[kind] = [], []
        table = cls._count(processors, block.writable(), codes, output)
        for group in routing.groups([each.features for each in processors], table.block.rows, codes):
            cls._answer(processors, group, table, output)
        output.sort()
        return output

    def process(self, block: Block) -> Output:
        """`process_keys` for this key alone."""
        return self.process_keys([self], block, np.zeros(len(block), np.int64))

    def finish(self, coverage: Coverage | None = None) -> Output:
        """The records that are due because no more events will come. `coverage` is of the whole input."""
        return Output()

    def begin_new_input(self) -> None:
        """What follows is another input, so the time before it is no gap in this key's events."""
        progress = self._progress_record()
        progress["counts"] = (self.seen, self.seen, False)
        if not getattr(self.spec, "learn", True):  # It may check events from before those that it learned.
            progress["clock"] = 0
        self._progress = progress.tobytes()

    @property
    def silent_at(self) -> int | None:
        """The event time after which `advance` opens a silence."""
        return None

    def advance(self, time: int) -> Output:
        """The records that are due because `time` has come with no event."""
        return Output()

    @property
    def heading(self) -> Record:
        return self.name.heading

    @property
    def seen(self) -> int:
        return int.from_bytes(self._progress[:8], "little")

    @property
    def last_time(self) -> int | None:
        """The time of the latest event, if events have one."""
        last = self._progress_record()["last"]
        return int(last["time"]) if last["n"] else None

    @property
    def revision(self) -> Any:
        """Changes whenever `get_state()["fitted"]` does."""
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        """About how much memory it takes."""
        return _OWN_BYTES + 3 * len(self.key)

    def get_state(self) -> State:
        state: State = {"key": self.key, "shard": self.shard, "progress": self._progress}
        return state | {"names": list(self.features), "fitted": {"spec": spec_text(self.spec)}}

    def to_parts(self, with_large: bool = True) -> tuple[bytes, bytes | None]:
        """The part of the state that changes with every event, and that which changes with `revision`."""
        state, kind = self.get_state(), type(self).__name__
        fitted = state.pop("fitted")
        return pack(f"{kind}.small", state), pack(f"{kind}.large", fitted) if with_large else None

    @classmethod
    def state_from_parts(cls, small: bytes, large: bytes) -> State:
        return unpack(f"{cls.__name__}.small", small) | {"fitted": unpack(f"{cls.__name__}.large", large)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with reading_state():
            return cls(
                parsed_spec(cls.spec_class, state["fitted"]["spec"]), state["key"], state["shard"], state
            )

    @classmethod
    def restore(cls, spec: EventSpec, state: State) -> Self:
        """Carry on from saved state, retuned to `spec`. Raises `StateError` if `spec` has other models."""
        cls.check_state(spec, state)
        with reading_state():
            return cls(spec, state["key"], state["shard"], state)

    @classmethod
    def check_state(cls, spec: EventSpec, state: State) -> None:
        """Raise `StateError` if the state was learned with other features or options than `spec` has."""
        with reading_state():
            check_change(parsed_spec(cls.spec_class, state["fitted"]["spec"]), spec)

    def _start(self) -> None:
        """Set up the models of a new key."""
        raise NotImplementedError

    def _set_state(self, state: State) -> None:
        saved = _SavedKey.model_validate(state)
        self.features, self._progress = routing.shared(tuple(saved.names)), saved.progress
        if "progress" not in state:  # Format 1 had only a count and the latest time.
            progress, latest = self._progress_record(), state["latest_time"]
            progress["counts"]["seen"] = state["seen"]
            if latest != NO_TIME:
                progress["clock"] = (latest, latest, 0, latest, min(state["seen"], 64), 0)
                progress["trusted"] = progress["last"] = (state["seen"], latest, NEVER)
                progress["rhythm"]["first"] = latest
            self._progress = progress.tobytes()
        if self.seen >= 2**62:
            raise StateError("this saved state was altered: its count of events is out of range")

    def _progress_record(self) -> Any:
        """A copy."""
        return np.frombuffer(bytearray(self._progress), PROGRESS)[0]

    def _set_counts(self, **counts: int) -> None:
        progress = self._progress_record()
        for name, value in counts.items():
            progress["counts"][name] = value
        self._progress = progress.tobytes()

    @classmethod
    def _admit(cls, processors: Sequence[Self], block: Block, codes: Integers) -> dict[int, str]:
        """Give keys their new features. Returns the rows that they cannot take, with the reasons."""
        refused: dict[int, str] = {}
        limit = processors[0].spec.max_features
        for code, names in routing.grown([each.features for each in processors], block.rows, codes).items():
            if len(names) > limit:
                own_rows = np.flatnonzero(codes == code)
                names, rows = routing.within_limit(processors[code].features, block.rows, own_rows, limit)
                reason = f"its key would have more than {limit} features: name some under features"
                refused |= dict.fromkeys(rows, reason)
            processors[code].features = names
        return refused

    @classmethod
    def _count(cls, processors: Sequence[Self], block: Block, codes: Integers, output: Output) -> EventTable:
        """Number the rows, and mark as late those that lie behind their key's clock."""
        progress = np.frombuffer(bytearray().join([each._progress for each in processors]), PROGRESS)
        n, late = count_events(progress, codes), np.zeros(len(block), bool)
        silences: list[Any] = []
        if block.rows.times is not None:
            late, output.beats, silences = follow_times(progress, codes, n, block.rows.times)
        for each, data in zip(processors, progress.view(f"V{PROGRESS.itemsize}").tolist(), strict=True):
            each._progress = data
        answers = {name: np.full(len(block), blank) for name, blank in cls.blank_answers.items()}
        names = [each.name for each in processors]
        table = output.table = EventTable(names, codes, n, block, answers | {"late": late})
        cls._note_silences(processors, silences, table, output)
        return table

    @classmethod
    def _note_silences(
        cls, processors: Sequence[Self], silences: list[Any], table: EventTable, output: Output
    ) -> None:
        """`silences` are as `follow_times` gives them."""

    @classmethod
    def _answer(cls, processors: Sequence[Self], group: KeyGroup, table: EventTable, output: Output) -> None:
        """Fill in the table's answers for the group's rows, and add their records."""
        raise NotImplementedError

    def _rejection(self, block: Block, row: int, reason: str) -> Record:
        rows = block.rows
        cells = zip(rows.names, rows.values[row].tolist(), strict=True)
        event = {"key": self.key, "time": None if rows.times is None else iso_time(int(rows.times[row]))}
        text = json.dumps(event | {name: value for name, value in cells if not math.isnan(value)})
        carried = {name: column[row : row + 1].tolist()[0] for name, column in block.carried.items()}
        return rejection(carried.get("source"), carried.get("row"), reason, text)


def heading_at(name: StreamName, n: int, time: int | None) -> Record:
    return {"id": record_id(name.stream, time, n), "key": name.key, **name.parts, "time": iso_time(time)}


def add_fit(output: Output, table: EventTable, row: int, fit: Any) -> None:
    code, n, times = int(table.codes[row]), int(table.n[row]), table.block.rows.times
    heading = heading_at(table.names[code], n, None if times is None else int(times[row]))
    output.add(
        "fits", row, heading | {"n": n} | {name: plain(getattr(fit, name, None)) for name in _FIT_FIELDS}
    )
    output.changed.add(code)


def add_model_state(state: State, name: str, model: Saveable) -> None:
    """Put a model's state into a processor's, with its large part under "fitted"."""
    state[name] = model.get_state()
    state["fitted"][name] = state[name].pop("fitted")


def model_state(state: State, name: str) -> State:
    """What `add_model_state` put in."""
    return state[name] | {"fitted": state["fitted"][name]}


def model_bytes(model: Any) -> int:
    """A model's memory, as measured: a fixed part, and a multiple of the arrays that it saves."""
    return 35_000 + round(2.4 * _array_bytes(model.get_state()["fitted"]))


def _array_bytes(state: Any) -> int:
    return sum(map(_array_bytes, state.values())) if isinstance(state, dict) else getattr(state, "nbytes", 0)
