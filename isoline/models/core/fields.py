"""From events (dicts, arrays, tables) to rows of numbers, in a model's own order."""

import math
import struct
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.models.events.cells import to_category
from isoline.models.events.numbers import to_number
from isoline.models.events.rows import Rows, array_to_rows, table_to_rows
from isoline.models.events.times import NO_TIME, to_microseconds
from isoline.models.options import MAX_FEATURES
from isoline.models.state import State

UNUSUAL_CELL = (KeyError, ValueError, TypeError, OverflowError, struct.error)  # From fetching and packing.
_QUARTER_HOUR = 900 * 10**6  # Clocks change only on these.


class FieldOrder(NamedTuple):
    """What follows from the features' names. Models with the same names share one."""

    names: tuple[Hashable, ...]
    places: dict[Hashable, int]
    gaps: dict[Hashable, float]  # NaN for each field, be it a feature or not.
    get: Callable[[Any], Any]  # An event's features, and then its other fields.


@lru_cache(maxsize=256)
def _layout(names: tuple[Hashable, ...], reserved: tuple[str, ...]) -> FieldOrder:
    # A lone feature is fetched twice, so that `itemgetter` returns a tuple.
    fields = names + reserved
    get = itemgetter(*fields * (1 + (len(fields) == 1))) if names else itemgetter(0)
    return FieldOrder(
        names, {name: j for j, name in enumerate(names)}, dict.fromkeys(names + reserved, math.nan), get
    )


def packer(buffer: Any) -> Callable[..., None]:
    """A function that writes its arguments into a buffer of as many floats, faster than NumPy does."""
    return partial(struct.Struct(f"{len(buffer)}d").pack_into, buffer.data, 0)


@lru_cache(maxsize=4096)
def _offset(zone: ZoneInfo, quarter_hour: int) -> int:
    try:
        return (
            datetime.fromtimestamp(quarter_hour * 900, zone).utcoffset() or timedelta()
        ) // timedelta.resolution
    except (OverflowError, ValueError):  # The first or last day of the calendar.
        return 0


def local_times(times: Integers, zone: ZoneInfo) -> Integers:
    """Microseconds on the zone's own clock."""
    if zone.key == "UTC":
        return times
    distinct, places = np.unique(np.where(times == NO_TIME, 0, times // _QUARTER_HOUR), return_inverse=True)
    offsets = np.array([_offset(zone, each) for each in distinct.tolist()], np.int64)
    return np.where(times == NO_TIME, NO_TIME, times + offsets[places])


class FieldReader:
    """Gives each numeric feature a fixed place, in order of first learning. Places are added, never moved.

    A gap, or a value that is not a number, becomes NaN; kernels treat infinity as a gap too. A model has
    `lags` + 1 columns for each feature, and `fixed_columns` besides.
    """

    __slots__ = (
        *("_cells", "_count", "_fixed_columns", "_get", "_last_time", "_pack", "_reserved", "_size"),
        *("buffer", "categorical", "lags", "layout", "names", "seasonal", "time", "zone"),
    )
    _cells: tuple[Any, ...]
    _pack: Callable[..., None]
    buffer: Floats

    def __init__(
        self,
        time: str | None,
        seasonality: str | None,
        timezone: str,
        lags: int,
        categorical: Sequence[str],
        fixed_columns: int,
    ) -> None:
        if seasonality and time is None:
            raise ValueError("seasonality needs `time`, the name of the field that holds each event's time")
        self.time, self.seasonal, self.zone = time, bool(seasonality), ZoneInfo(timezone)
        self.lags, self.categorical, self._fixed_columns = lags, tuple(categorical), fixed_columns
        self._reserved = self.categorical if time is None else (time, *self.categorical)
        self._last_time: tuple[Any, int] = (None, NO_TIME)
        self._lay_out(())

    def vector(self, x: Mapping[Any, Any], learn: bool) -> Floats:
        """One event's values, in a buffer that the next call reuses. A new feature replaces the buffer."""
        try:
            # Looking up a missing name would change a defaultdict, so only plain dicts are read directly.
            if len(x) != self._size or type(x) is not dict:
                x = self._completed(x, learn)
            get, pack = self._get, self._pack
            cells = get(x)
            if cells != self._cells:  # An event is usually learned right after it is scored.
                pack(*cells[: self._count])
                self._cells = cells
        except UNUSUAL_CELL:
            x = self._completed(x, learn)
            numbers = [cell if type(cell) is float else to_number(cell) for cell in map(x.get, self.names)]
            self._cells, self.buffer[:] = (), numbers
        return self.buffer

    def local_time(self, x: Mapping[Any, Any]) -> int:
        """One event's time in microseconds on the zone's own clock, or NO_TIME."""
        if self.seasonal and self.time not in x:
            raise self._no_time(x)
        cell, (last_cell, time) = x.get(self.time), self._last_time
        if cell is not last_cell:  # An event is usually learned right after it is scored.
            time = to_microseconds(cell, self.zone)
            if time != NO_TIME and self.zone.key != "UTC":
                time += _offset(self.zone, time // _QUARTER_HOUR)
            self._last_time = cell, time
        return time

    def categories(self, x: Mapping[Any, Any]) -> list[str | None]:
        return [to_category(x.get(name)) for name in self.categorical]

    def rows(self, X: Any) -> Rows:
        """A `Rows`, a 2-D array, or a pandas, polars or Arrow table as `Rows`."""
        if isinstance(X, Rows):
            return X
        if hasattr(X, "columns"):
            rows = table_to_rows(X, self.time, self.zone, self.categorical)
            if self.seasonal and rows.times is None:
                raise self._no_time(getattr(X, "column_names", X.columns))
            return rows
        if self.seasonal or self.categorical:
            raise ValueError("seasonality and categorical need named columns: pass a table, not an array")
        return array_to_rows(X, self.names)

    def matrix(self, X: Any, learn: bool) -> Floats:
        """The (n, features) values of a block. It may be the caller's own array: do not write to it."""
        rows = self.rows(X)
        if learn and rows.names != self.names:
            self.register(rows.names)
        names, places = self.layout[:2]
        if rows.names == names:
            return np.ascontiguousarray(rows.values, np.float64).reshape(len(rows), len(names))
        known = [j for j, name in enumerate(rows.names) if name in places]
        values = np.full((len(rows), len(names)), np.nan)
        values[:, [places[rows.names[j]] for j in known]] = rows.values[:, known]
        return values

    def register(self, names: Iterable[Hashable]) -> None:
        if new := [name for name in names if name not in self.layout.gaps]:
            self._lay_out((*self.names, *dict.fromkeys(new)))

    def get_state(self) -> State:
        return {"names": list(self.names)}

    def set_state(self, state: State) -> None:
        self._lay_out(tuple(tuple(name) if isinstance(name, list) else name for name in state["names"]))

    def _no_time(self, fields: Iterable[Hashable]) -> ValueError:
        return ValueError(f"seasonality needs the time field {self.time!r}, but the fields are {[*fields]}")

    def _completed(self, x: Mapping[Any, Any], learn: bool) -> dict[Any, Any]:
        """The event with NaN for each absent field. When learning, its new fields become features."""
        completed = {**self.layout.gaps, **x}
        if learn and len(completed) != len(self.layout.gaps):
            self.register(x)
        if self._size < 0:
            self._make_buffer()
        return completed

    def _lay_out(self, names: tuple[Hashable, ...]) -> None:
        width = self._fixed_columns + len(names) * (self.lags + 1)
        if width > MAX_FEATURES:
            raise ValueError(f"{width} features, lags included, is over the limit of {MAX_FEATURES}")
        layout = _layout(names, self._reserved)
        # No event has a size of -1, so the next one makes the buffer. A model fed by blocks needs none.
        self.layout, self.names, self._size = layout, layout.names, -1

    def _make_buffer(self) -> None:
        """The usual event has exactly the known fields, and is copied without a Python loop."""
        count, size = len(self.names), len(self.layout.gaps)
        buffer = np.zeros(count)
        pack = packer(buffer)
        # No call comes between these, so no Ctrl-C can.
        self._get, self._pack, self.buffer, self._cells = self.layout.get, pack, buffer, ()
        self._count, self._size = count, size
