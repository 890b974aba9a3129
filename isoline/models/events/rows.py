"""A block of events as columns, and how arrays and tables become one."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from isoline.kernels.arrays import Floats, Integers

NO_TIME = int(np.iinfo(np.int64).min)  # NaT's value

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATETIME = TypeAdapter(datetime)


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


def to_number(value: Any) -> float:
    """The value as a float, or NaN if it is not a number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_category(value: Any) -> str | None:
    """The value as text. 7 and 7.0 are one category, since a gap turns a table's integers into floats."""
    if isinstance(value, float):
        return None if math.isnan(value) else str(value).removesuffix(".0")
    return None if value is None else str(value)


def to_microseconds(value: Any, zone: tzinfo) -> int:
    """Epoch microseconds of a datetime, ISO 8601 text or epoch number. Without a zone, it is in `zone`."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if value is None or value != value:
        return NO_TIME
    try:
        moment = _DATETIME.validate_python(value)
    except ValidationError:
        raise ValueError(
            f"{value!r} is not a time: give a datetime, ISO 8601 text or epoch seconds"
        ) from None
    return (moment.replace(tzinfo=moment.tzinfo or zone) - _EPOCH) // timedelta(microseconds=1)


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
