"""A drift model's buffer, as Python sees it. Only this file gives compiled code sizes, indices or addresses.

Sizes come from `Shape` alone. Saved state is copied into a buffer that is already laid out, after its
indices have been checked.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from struct import Struct
from typing import Any, NamedTuple, Self

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.drift import layout
from isoline.kernels.drift.basis import Basis, fit_basis
from isoline.kernels.drift.frequencies import frequencies
from isoline.kernels.drift.layout import (
    FIXED,
    HEADER,
    LATEST_ROWS,
    LEARNED,
    LONG_RING,
    NEVER,
    SHORT_RING,
    STRIDE,
)
from isoline.kernels.drift.probes import probe_rules
from isoline.kernels.drift.reference import USUAL_WINDOW, YOUNG_WINDOWS
from isoline.models.state import State, StateError

_LEARNED = [name for name, _ in LEARNED]
_TAKEN = len(FIXED) + _LEARNED.index("taken")  # A word of the buffer.
_LEARNED_WORDS = slice(len(FIXED), HEADER.itemsize // 8)
_LEARNED_VALUES = Struct("".join(np.dtype(kind).char for _, kind in LEARNED))
# In a buffer, arrays of one type lie together, to be checked at once. Those that may hold NaN come last.
_ORDER = (np.int64, np.float64, np.float32, "report", "ring")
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
    ring: int = LONG_RING  # its rows
    is_dense: bool = False  # Before format 3, one feature had as many frequencies as two.


class _Plan:
    """What the buffers of one shape share: where their arrays lie, constant tables, and scratch space."""

    def __init__(self, shape: Shape) -> None:
        self.shape, rules = shape, probe_rules(shape.watched)
        m = layout.frequency_count(max(shape.watched, 2 * shape.is_dense))
        parts = layout.parts(shape.width, shape.watched, shape.fields, rules.shape[1], m, shape.ring)
        self.shared: dict[str, np.ndarray] = {
            part.name: np.zeros(part.shape, part.dtype) for part in parts if part.kept == "shared"
        }
        self.shared["probe_rules"][:] = rules
        if shape.watched:
            self.shared["frequencies"][:] = frequencies(shape.watched, shape.seed, m)
        self.own: dict[str, tuple[layout.BufferPart, int]] = {}
        end = HEADER.itemsize
        for part in sorted((part for part in parts if part.kept != "shared"), key=_rank):
            size = np.dtype(part.dtype).itemsize
            self.own[part.name] = part, (start := -(-end // size) * size)
            end = start + part.shape[0] * part.shape[1] * size
        places = [
            (self.own[name][1], *size, 1) if name in self.own else (self.shared[name].ctypes.data, *size, 0)
            for name, _, size, _ in parts
        ]
        self.places = np.array(places, np.int64)
        self.finite = []  # The type, offset and length of each stretch of floats that must be finite.
        for dtype in np.float64, np.float32:
            alike = [(part, at) for part, at in self.own.values() if _rank(part) == _ORDER.index(dtype)]
            self.finite.append((dtype, alike[0][1], sum(math.prod(part.shape) for part, _ in alike)))
        self.blank = np.zeros(end // 8, np.int64)
        header = np.ndarray((), HEADER, self.blank)
        first: State = {"places": self.places.ctypes.data, "width": shape.width, "fields": shape.fields}
        first |= {"count": shape.events, "duration": shape.duration, "rate": shape.rate}
        first |= {"boundary": NEVER, "learn_until": NEVER, "usual": USUAL_WINDOW, "age": YOUNG_WINDOWS}
        first |= {"unlearned": 1, "caution": 1.0}
        for name, value in first.items():
            header[name] = value


def _rank(part: layout.BufferPart) -> int:
    return _ORDER.index(part.name if part.name in _ORDER else part.dtype)


_plan_of = lru_cache(maxsize=256)(_Plan)


class DriftMemory:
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

    def latest(self, rows: int) -> Floats:
        """A copy of up to this many of the last rows stored."""
        return self["ring"][self._last_places(rows)]

    def fitted(self, sample: Floats, choose: Callable[[list[int]], list[int]]) -> "DriftMemory":
        """This buffer or its successor, with a basis for the columns that have a value in `sample`."""
        sample = sample[:, : self.shape.width]
        is_present = np.isfinite(sample)
        columns = choose(np.flatnonzero(is_present.any(axis=0)).tolist()) or [0]
        basis = fit_basis(np.where(is_present, sample, np.nan)[:, columns])
        fits = len(columns) == self.shape.watched and not self.shape.is_dense
        new = self if fits else self._reshaped(self.shape.width, watched=len(columns), is_dense=False)
        new.set_basis(columns, basis)
        return new

    def set_basis(self, columns: Any, basis: Basis) -> None:
        for indices, end in (np.asarray(columns), self.shape.width), (basis.pairs, self.shape.watched):
            _require(indices.dtype.kind == "i" and ((indices >= 0) & (indices < end)).all(), "basis")
        self["columns"][0], self["scaling"][:], self["pairs"][:], self["pair_terms"][:] = columns, *basis[:3]
        header = self.header
        header["sigma"], header["norm2"], header["norm3"] = basis[3:]
        header["revision"] += 1
        header["fitted"] = True

    def widened(self, width: int) -> "DriftMemory":
        """A copy with gaps for the columns that have appeared since."""
        if not self.header["fitted"]:
            return self._reshaped(width, watched=width)
        new = self._reshaped(width)
        for name in self._plan.own.keys() - {"ring"}:
            new[name][:, : self[name].shape[1]] = self[name]
        return new

    def with_other_ring(self) -> "DriftMemory":
        """A copy with the long ring in place of the short one, or the reverse."""
        new = DriftMemory(self.shape._replace(ring=LONG_RING + SHORT_RING - self.shape.ring))
        words = slice(len(FIXED), self._plan.own["ring"][1] // 8)
        new._buffer[words] = self._buffer[words]
        new["ring"][new._last_places(SHORT_RING)] = self.latest(SHORT_RING)
        return new

    def _reshaped(self, width: int, **changes: Any) -> "DriftMemory":
        """A buffer at the same point of the stream, with the same latest rows and no reference."""
        new, old = DriftMemory(self.shape._replace(width=width, **changes)), self.shape.width
        new._buffer[_LEARNED_WORDS] = self._buffer[_LEARNED_WORDS]
        new.header["revision"] += 1
        if old or self.taken:
            new["clock"][:], new["cyclic"][:, :old] = self["clock"], self["cyclic"]
            new["ring"][:] = np.insert(self["ring"], [old] * (width - old), np.nan, axis=1)
        return new

    def get_state(self) -> State:
        """`fitted` changes only with the header's revision."""
        copy, state = self._buffer.copy(), dict[str, Any](fitted={}, open={})
        for (name, dtype, size, kept), offset in self._plan.own.values():
            state[kept][name] = np.ndarray(size, dtype, copy, offset)
        state["open"]["ring"] = state["open"]["ring"][self._rows_in_use()]
        return state | {"header": dict(zip(_LEARNED, self.header.item()[len(FIXED) :], strict=True))}

    @classmethod
    def from_state(cls, shape: Shape, state: State) -> Self:
        """`shape` comes from the model's options and features. The rest of it is taken from `state`."""
        watched, header = state["fitted"]["columns"].size, state["header"]
        _require(min(shape.width, 1) <= watched <= shape.width, "columns")
        _require(0 <= header["start"] <= header["taken"] < _MOST_EVENTS, "position")
        _require(0 <= header["waiting"] <= header["stored"] < _MOST_EVENTS, "position")
        _require(header["waiting"] < LONG_RING and (watched or not header["stored"]), "position")
        _require(watched > 0 if header["fitted"] else header["unlearned"] > 0, "basis")
        _require(header["usual"] >= 1 and header["caution"] >= 1, "null")
        ring = SHORT_RING if header["fitted"] and header["waiting"] < STRIDE else LONG_RING
        is_dense = state["fitted"]["held_waves"].shape[1] > layout.frequency_count(watched)
        self = cls(shape._replace(watched=watched, ring=ring, is_dense=is_dense))
        _LEARNED_VALUES.pack_into(self._buffer.data, 8 * len(FIXED), *map(header.__getitem__, _LEARNED))
        for (name, dtype, size, kept), offset in self._plan.own.values():
            saved, own = state[kept][name], np.ndarray(size, dtype, self._buffer, offset)
            if name == "ring":
                rows = self._rows_in_use()
                _require(saved.shape == (len(rows), size[1]) and saved.dtype == own.dtype, name)
                own[rows] = saved
            else:
                _require(saved.shape == size and saved.dtype == own.dtype, name)
                own[...] = saved
        for dtype, start, count in self._plan.finite:
            _require(np.isfinite(np.ndarray(count, dtype, self._buffer, start)).all(), "a number")
        for name, end in ("columns", shape.width), ("pairs", watched):
            _require(all(0 <= index < end for index in self[name].ravel().tolist()), name)
        return self

    def _rows_in_use(self) -> np.ndarray:
        return self._last_places(max(self.header["waiting"] + 1, LATEST_ROWS))

    def _last_places(self, rows: int) -> np.ndarray:
        stored, ring = self.header["stored"], self.shape.ring
        return np.arange(max(stored - min(rows, ring), 0), stored) % ring


def _require(sound: bool | np.bool_, part: str) -> None:
    if not sound:
        raise StateError(f"this saved drift model is damaged: {part!r} does not fit the rest")
