"""A block of events as columns, and how arrays and tables become one."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Floats, Integers
from isoline.models.events.cells import objects, to_category, unmasked
from isoline.models.events.fields import index_columns, table_columns
from isoline.models.events.numbers import parse_numbers, to_number
from isoline.models.events.times import NO_TIME, parse_times, to_microseconds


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
    array = np.asarray(unmasked(X))
    if array.ndim != 2:
        raise ValueError(f"X must be 2-D (rows, features), not of shape {array.shape}: try X.reshape(-1, 1)")
    width = array.shape[1]
    if known_names and width != len(known_names):
        raise ValueError(f"X has {width} columns but the model has {len(known_names)} features: pass a table")
    if array.dtype.kind not in "fiub":
        array = np.frompyfunc(to_number, 1, 1)(array)
    return Rows(tuple(known_names or range(width)), np.ascontiguousarray(array, np.float64))


def table_to_rows(X: Any, time: str | None, zone: tzinfo | None, categorical: Collection[str]) -> Rows:
    """Convert a pandas, polars or Arrow table. Without a `zone`, the `time` column is only left out.

    A DatetimeIndex is the time, unless `time` names a column.
    """
    columns, times = index_columns(X, time) | dict(table_columns(X)), None
    if zone and time in columns:
        times = parse_times(columns[time], str(zone))
        for cell in objects(columns[time])[times == NO_TIME] if NO_TIME in times else ():
            to_microseconds(cell, zone)  # raises unless the time is only missing
    numbers = {
        name: parse_numbers(cells)[0]
        for name, cells in columns.items()
        if name not in (time, *categorical) and not pa.types.is_temporal(getattr(cells, "type", pa.null()))
    }
    categories = {
        name: [*map(to_category, objects(columns[name]))] for name in categorical if name in columns
    }
    return Rows(tuple(numbers), side_by_side(numbers.values(), len(X)), times, categories)


def side_by_side(columns: Collection[Floats], size: int) -> Floats:
    values = np.empty((size, len(columns)))
    for j, column in enumerate(columns):
        values[:, j] = column
    return values
