"""A drift model's buffer, as Python sees it. Only this file gives compiled code sizes, indices or addresses.

Sizes come from `Shape` alone. Saved state is copied into a buffer that is already laid out, after its
indices have been checked.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from isoline.kernels.drift import layout
from isoline.kernels.drift.basis import JOINT_STEPS
from isoline.kernels.drift.frequencies import frequencies
from isoline.kernels.drift.layout import FIT_ROWS, FIXED, HEADER, LATEST_ROWS, LEARNED, NEVER, RING_ROWS
from isoline.kernels.drift.probes import probe_rules
from isoline.kernels.drift.reference import USUAL_WINDOW, YOUNG_WINDOWS
from isoline.models.state import State, StateError

_LEARNED = [name for name, _ in LEARNED]
_TAKEN = HEADER.fields["taken"][1] // 8  # type: ignore[index]
_LEARNED_WORDS = slice(len(FIXED), HEADER.itemsize // 8)
_MOST_EVENTS = 2**53  # Reports hold counts as floats.


class Shape(NamedTuple):
    """All that is fixed when a buffer is made."""

    width: int  # columns of the events
    watched: int  # those of them that the reference covers
    fields: int  # categorical fields
    events: int  # in a window, or 0
    duration: int  # of a window, in microseconds, or 0
    rate: float
    seed: int


class _Plan:
    """What the buffers of one shape share: where their arrays lie, constant tables, and scratch space."""

    def __init__(self, shape: Shape) -> None:
        self.shape, rules = shape, probe_rules(shape.watched)
        parts = layout.parts(shape.width, shape.watched, shape.fields, rules.shape[1])
        self.shared = {part.name: np.zeros(part.shape, part.dtype) for part in parts if part.kept == "shared"}
        self.shared["probe_rules"][:] = rules
        if shape.watched:
            self.shared["frequencies"][:] = frequencies(shape.watched, shape.seed)
        self.own: dict[str, tuple[layout.Part, int]] = {}
        places, end = [], HEADER.itemsize
        for part in parts:
            if part.name in self.shared:
                places.append((self.shared[part.name].ctypes.data, *part.shape, 0))
            else:
                self.own[part.name] = part, end
                places.append((end, *part.shape, 1))
                end += -(-part.shape[0] * part.shape[1] * np.dtype(part.dtype).itemsize // 8) * 8
        self.places = np.array(places, np.int64)
        self.blank = np.zeros(end // 8, np.int64)
        header = np.ndarray((), HEADER, self.blank)
        first = {"places": self.places.ctypes.data, "width": shape.width, "fields": shape.fields}
        first |= {"count": shape.events, "duration": shape.duration, "rate": shape.rate}
        first |= {"boundary": NEVER, "learn_until": NEVER, "usual": USUAL_WINDOW, "age": YOUNG_WINDOWS}
        first |= {"sampling": True, "unfitted": shape.watched + JOINT_STEPS, "unlearned": 1, "caution": 1.0}
        for name, value in first.items():
            header[name] = value


_plan_of = lru_cache(maxsize=256)(_Plan)


class Memory:
    """Whoever hands `address` to compiled code must hold on to this object until the call returns."""

    __slots__ = ("_buffer", "_plan", "address")

    def __init__(self, shape: Shape) -> None:
        self._plan = _plan_of(shape)
        self._buffer = self._plan.blank.copy()
        self.address = self._buffer.ctypes.data

    def __getitem__(self, name: str) -> np.ndarray:
        part, offset = self._plan.own[name]
        return np.ndarray(part.shape, part.dtype, self._buffer, offset)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a copy would keep this buffer's address: copy the model itself")

    @property
    def header(self) -> Any:
        return np.ndarray(1, HEADER, self._buffer)[0]

    @property
    def taken(self) -> int:
        return self._buffer.item(_TAKEN)

    @property
    def shape(self) -> Shape:
        return self._plan.shape

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    def watching(self, columns: Sequence[int], width: int) -> "Memory":
        """A buffer at the same point of the stream, with the same sample, to be fitted to these columns."""
        new = self._reshaped(width, len(columns))
        new["columns"][0], new.header["unfitted"] = columns, len(columns) + JOINT_STEPS
        new.header["revision"] += 1
        return new

    def widened(self, width: int) -> "Memory":
        """A copy with gaps for the columns that have appeared since."""
        new = self._reshaped(width, self.shape.watched)
        for name in self._plan.own.keys() - {"ring", "cyclic"}:
            new[name][:] = self[name]
        return new

    def sampled_columns(self) -> list[int]:
        """The columns that have a value in the sample that the fit will use."""
        return np.flatnonzero(~np.isnan(self["ring"][:FIT_ROWS, : self.shape.width]).all(axis=0)).tolist()

    def _reshaped(self, width: int, watched: int) -> "Memory":
        new, old = Memory(self.shape._replace(width=width, watched=watched)), self.shape.width
        if self.header["taken"] or self.header["stored"] or self.header["revision"]:
            new._buffer[_LEARNED_WORDS], new["clock"][:] = self._buffer[_LEARNED_WORDS], self["clock"]
            new["ring"][:] = np.insert(self["ring"], [old] * (width - old), np.nan, axis=1)
            new["cyclic"][0, :old] = self["cyclic"][0]
        return new

    def get_state(self) -> State:
        """`fitted` changes only with the header's revision."""
        copy = Memory(self.shape)
        copy._buffer[:] = self._buffer
        state: State = {"fitted": {}, "open": {}}
        for name, (part, _) in self._plan.own.items():
            state[part.kept][name] = copy[name]
        state["open"]["ring"] = copy["ring"][copy._rows_in_use()]
        return state | {"header": dict(zip(_LEARNED, copy.header.item()[len(FIXED) :], strict=True))}

    @classmethod
    def from_state(cls, shape: Shape, state: State) -> Self:
        """`shape` comes from the model's options and features. Only its `watched` is taken from `state`."""
        watched = state["fitted"]["columns"].size
        _require(min(shape.width, 1) <= watched <= shape.width, "columns")
        self = cls(shape._replace(watched=watched))
        header = self.header
        for name in _LEARNED:
            header[name] = state["header"][name]
        _require(0 <= header["start"] <= header["taken"] < _MOST_EVENTS, "position")
        _require(0 <= header["waiting"] <= header["stored"] < _MOST_EVENTS, "position")
        _require(header["waiting"] < RING_ROWS and 0 <= header["unfitted"] <= watched + JOINT_STEPS, "fit")
        _require(header["unfitted"] > 0 or not header["sampling"], "fit")
        _require(header["unlearned"] > 0 or not header["unfitted"], "fit")
        _require(header["usual"] >= 1 and header["caution"] >= 1, "null")
        for name, (part, _) in self._plan.own.items():
            saved, rows = state[part.kept][name], self._rows_in_use() if name == "ring" else slice(None)
            _require(saved.shape == self[name][rows].shape and saved.dtype == part.dtype, name)
            _require(name == "ring" or np.isfinite(saved).all(), name)
            self[name][rows] = saved
        for name, end in ("columns", shape.width), ("pairs", watched):
            _require(((self[name] >= 0) & (self[name] < end)).all(), name)
        return self

    def _rows_in_use(self) -> np.ndarray:
        stored, waiting = self.header["stored"], self.header["waiting"]
        return np.arange(max(stored - max(waiting + 1, LATEST_ROWS), 0), stored) % RING_ROWS


def _require(sound: bool | np.bool_, part: str) -> None:
    if not sound:
        raise StateError(f"this saved drift model is damaged: its {part} does not fit the rest")
