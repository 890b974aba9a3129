"""A drift model's buffer, as Python sees it. Only this file gives compiled code sizes, indices or addresses.

Sizes come from `Shape` alone. Saved state is copied into a buffer that is already laid out, after its
indices have been checked.
"""

from collections.abc import Callable
from functools import lru_cache
from struct import Struct
from typing import Any, NamedTuple, Self

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.drift import layout
from isoline.kernels.drift.basis import Basis, fit_basis
from isoline.kernels.drift.frequencies import frequencies
from isoline.kernels.drift.layout import FIXED, HEADER, LATEST_ROWS, LEARNED, NEVER, RING_ROWS
from isoline.kernels.drift.probes import probe_rules
from isoline.kernels.drift.reference import USUAL_WINDOW, YOUNG_WINDOWS
from isoline.models.state import State, StateError

_LEARNED = [name for name, _ in LEARNED]
_START, _TAKEN = (len(FIXED) + _LEARNED.index(name) for name in ("start", "taken"))  # Words of the buffer.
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
        self.shared: dict[str, np.ndarray] = {
            part.name: np.zeros(part.shape, part.dtype) for part in parts if part.kept == "shared"
        }
        self.shared["probe_rules"][:] = rules
        if shape.watched:
            self.shared["frequencies"][:] = frequencies(shape.watched, shape.seed)
        self.own: dict[str, tuple[layout.BufferPart, int]] = {}
        places, end = [], HEADER.itemsize
        for part in parts:
            if part.name in self.shared:
                places.append((self.shared[part.name].ctypes.data, *part.shape, 0))
            else:
                self.own[part.name] = part, end
                places.append((end, *part.shape, 1))
                end += -(-part.shape[0] * part.shape[1] * np.dtype(part.dtype).itemsize // 8) * 8
        self.places = np.array(places, np.int64)
        report, self.report_offset = self.own["report"]
        self.read_report = Struct(f"{report.shape[1]}d").unpack_from
        self.blank = np.zeros(end // 8, np.int64)
        header = np.ndarray((), HEADER, self.blank)
        first: State = {"places": self.places.ctypes.data, "width": shape.width, "fields": shape.fields}
        first |= {"count": shape.events, "duration": shape.duration, "rate": shape.rate}
        first |= {"boundary": NEVER, "learn_until": NEVER, "usual": USUAL_WINDOW, "age": YOUNG_WINDOWS}
        first |= {"unlearned": 1, "caution": 1.0}
        for name, value in first.items():
            header[name] = value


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
    def report(self) -> tuple[float, ...]:
        return self._plan.read_report(self._buffer.data, self._plan.report_offset)

    @property
    def start(self) -> int:
        return self._buffer.item(_START)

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
        new = self if len(columns) == self.shape.watched else self._reshaped(self.shape.width, len(columns))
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
            return self._reshaped(width, width)
        new = self._reshaped(width, self.shape.watched)
        for name in self._plan.own.keys() - {"ring"}:
            new[name][:, : self[name].shape[1]] = self[name]
        return new

    def _reshaped(self, width: int, watched: int) -> "DriftMemory":
        """A buffer at the same point of the stream, with the same latest rows and no reference."""
        new, old = DriftMemory(self.shape._replace(width=width, watched=watched)), self.shape.width
        new._buffer[_LEARNED_WORDS] = self._buffer[_LEARNED_WORDS]
        new.header["revision"] += 1
        if old or self.taken:
            new["clock"][:], new["cyclic"][:, :old] = self["clock"], self["cyclic"]
            new["ring"][:] = np.insert(self["ring"], [old] * (width - old), np.nan, axis=1)
        return new

    def get_state(self) -> State:
        """`fitted` changes only with the header's revision."""
        copy = DriftMemory(self.shape)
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
        _require(header["waiting"] < RING_ROWS and (watched or not header["stored"]), "position")
        _require(watched > 0 if header["fitted"] else header["unlearned"] > 0, "basis")
        _require(header["usual"] >= 1 and header["caution"] >= 1, "null")
        for name, (part, _) in self._plan.own.items():
            saved, rows = state[part.kept][name], self._rows_in_use() if name == "ring" else slice(None)
            _require(saved.shape == self[name][rows].shape and saved.dtype == part.dtype, name)
            _require(name in ("ring", "report") or np.isfinite(saved).all(), name)
            self[name][rows] = saved
        for name, end in ("columns", shape.width), ("pairs", watched):
            _require(((self[name] >= 0) & (self[name] < end)).all(), name)
        return self

    def _rows_in_use(self) -> np.ndarray:
        return self._last_places(max(self.header["waiting"] + 1, LATEST_ROWS))

    def _last_places(self, rows: int) -> np.ndarray:
        stored = self.header["stored"]
        return np.arange(max(stored - min(rows, RING_ROWS), 0), stored) % RING_ROWS


def _require(sound: bool | np.bool_, part: str) -> None:
    if not sound:
        raise StateError(f"this saved drift model is damaged: {part!r} does not fit the rest")
