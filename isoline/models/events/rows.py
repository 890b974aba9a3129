"""A block of events as columns, and how arrays and tables become one."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.models.events.cells import to_category
from isoline.models.events.numbers import to_number
from isoline.models.events.times import NO_TIME, to_microseconds

__all__ = ["NO_TIME", "Rows", "array_to_rows", "table_to_rows", "to_category", "to_microseconds", "to_number"]


@dataclass(frozen=True)
class Rows:
    """Events in order: `values` is (n, len(names)) with NaN for a gap; `times` is epoch microseconds."""

    names: tuple[Hashable, ...]
    values: Floats
    times: Integers | None = None
    categories: Mapping[str, Sequence[str | None]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> "Rows":
        times = None if self.times is None else self.times[part]
        categories = {name: column[part] for name, column in self.categories.items()}
        return Rows(self.names, self.values[part], times, categories)


def array_to_rows(X: Any, known_names: Sequence[Hashable]) -> Rows:
    """An array's columns are the known features in their first order, or else are named 0, 1, ..."""
    array = np.asarray(X)
    if array.ndim != 2:
        raise ValueError(f"X must be 2-D (rows, features), not of shape {array.shape}: try X.reshape(-1, 1)")
    width = array.shape[1]
    if known_names and width != len(known_names):
        raise ValueError(f"X has {width} columns but the model has {len(known_names)} features: pass a table")
    return Rows(tuple(known_names or range(width)), _numbers(array))


def table_to_rows(X: Any, time: str | None, zone: tzinfo | None, categorical: Collection[str]) -> Rows:
    """Convert a pandas, polars or Arrow table. Without a `zone`, the `time` column is only left out."""
    import narwhals
    import pyarrow

    if isinstance(X, pyarrow.RecordBatch):
        X = pyarrow.Table.from_batches([X])
    frame = narwhals.from_native(X, eager_only=True)

    def cells(name: str) -> list[Any]:
        pairs = zip(frame[name].to_list(), frame[name].is_null().to_list(), strict=True)
        return [None if null else cell for cell, null in pairs]

    names = [
        name
        for name, dtype in frame.schema.items()
        if name != time and name not in categorical and not dtype.is_temporal()
    ]
    values = np.empty((len(frame), len(names)))
    for j, name in enumerate(names):
        values[:, j] = _numbers(frame.get_column(name).to_numpy())
    times = None
    if zone and time:
        times = np.array([to_microseconds(cell, zone) for cell in cells(time)], np.int64)
    present = [name for name in categorical if name in frame.columns]
    return Rows(tuple(names), values, times, {name: [*map(to_category, cells(name))] for name in present})


def _numbers(array: np.ndarray) -> Floats:
    if array.dtype.kind not in "fiub":
        array = np.frompyfunc(to_number, 1, 1)(array)
    return np.ascontiguousarray(array, np.float64)
