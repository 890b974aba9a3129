"""The tables behind `categorical`, and how they grow."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.compile.random import uniform
from isoline.kernels.detector import categories as kernel
from isoline.models.core.context import category_code
from isoline.models.state import State, saved_array

_SMALLEST, _LARGEST = 32, 2**18  # Places in a table. The largest holds 100,000 categories with room to spare.
_MOST_BYTES = 256 * 2**20
DISTANCE, LEVEL, SPREAD = range(3)


def tag_of(first: Floats | float, second: Floats | float) -> Integers:
    """A category's tag, from two of its hashed coordinates in (0, 1). Single precision is enough for them."""
    high, low = (np.asarray(np.float32(each) * 2**20).astype(np.int64) for each in (first, second))
    return (high << 20 | low) + 1


@lru_cache(maxsize=2**14)
def _tag(category: str | None) -> int:
    code = category_code(category)
    return kernel.NO_TAG if category is None else int(tag_of(uniform(code, 1), uniform(code, 2)))


class Tables(NamedTuple):
    """What `kernel.measure` keeps. With several fields, their combination has a table too."""

    tables: Floats
    pooled: Floats
    counts: Floats


class Categories:
    def __init__(self, fields: tuple[str, ...], state: State | None = None, most_features: int = 0) -> None:
        self._fields, count = fields, len(fields) + (len(fields) > 1)
        size, features = _SMALLEST, 0
        if state is not None:
            size, features = max(state["tables"].shape[1], 1), min(state["pooled"].shape[1], most_features)
        self._tables = Tables(
            np.zeros((count, size, kernel.FIRST + kernel.PER_FEATURE * features)),
            np.zeros((count, features, kernel.POOLED)),
            np.zeros((count, kernel.COUNTS)),
        )
        if state is not None:
            self._tables = Tables(
                *(saved_array(state[name], blank) for name, blank in self._tables._asdict().items())
            )

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._tables)

    def get_state(self) -> State:
        return {name: array.copy() for name, array in self._tables._asdict().items()}

    def tags_of(self, cells: list[str | None]) -> Integers:
        """One event's tags."""
        return np.array([[*map(_tag, cells)]], np.int64)

    def tags(self, categories: Mapping[str, Sequence[str | None]], size: int) -> Integers:
        tags = np.full((size, len(self._fields)), kernel.NO_TAG)
        for field, name in enumerate(self._fields):
            if name in categories:
                known = {category: _tag(category) for category in set(categories[name])}
                tags[:, field] = [known[category] for category in categories[name]]
        return tags

    def measure(self, values: Floats, tags: Integers, learn: bool) -> Floats:
        """(3, rows, fields + features): each field's rarity and each value's DISTANCE, LEVEL and SPREAD."""
        size, fields = len(values), len(self._fields)
        if fields > 1:
            joint = (tags * (1_000_003 + 2 * np.arange(fields))).sum(axis=1) % 2**50 + 1
            tags = np.column_stack([tags, joint * tags.all(axis=1)])
        out, cursor = np.zeros((3, size, fields + values.shape[1])), np.zeros(1, np.int64)
        while True:
            own = self._widened(values.shape[1])
            can_grow = own.tables.shape[1] < _LARGEST and 2 * own.tables.nbytes <= _MOST_BYTES
            kernel.measure(*own, tags.reshape(size, len(own.tables)), values, cursor, learn, can_grow, out)
            if cursor[0] == size:
                return out
            larger = np.zeros((len(own.tables), 2 * own.tables.shape[1], own.tables.shape[2]))
            for old, new in zip(own.tables, larger, strict=True):
                kernel.rehash(old, new)
            self._tables = own._replace(tables=larger)

    def _widened(self, features: int) -> Tables:
        own = self._tables
        if extra := features - own.pooled.shape[1]:
            self._tables = own = own._replace(
                tables=np.pad(own.tables, [(0, 0), (0, 0), (0, kernel.PER_FEATURE * extra)]),
                pooled=np.pad(own.pooled, [(0, 0), (0, extra), (0, 0)]),
            )
        return own


def in_own_units(distances: Floats, measured: Floats) -> Floats:
    """Distances as values again, given what `measure` found for the same places."""
    # A negative spread marks a value of a new category, whose distance was drawn in.
    drawn_in = np.sinh(np.clip(distances, -300, 300))
    return measured[LEVEL] + np.where(measured[SPREAD] < 0, -drawn_in, distances) * measured[SPREAD]


def in_spreads(amounts: list[float], shares: list[float], measured: Floats) -> Floats:
    """`min_change` for each place that was measured."""
    least = np.maximum(amounts, np.multiply(shares, np.abs(measured[LEVEL])))
    least /= np.maximum(np.abs(measured[SPREAD]), 1e-30)
    return np.where(measured[SPREAD] < 0, np.arcsinh(least), least)
