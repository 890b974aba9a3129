"""From events (dicts, arrays, tables) to the columns that a model sees."""

import math
import struct
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.context import CATEGORY_COLUMNS
from isoline.models.core.context import Context
from isoline.models.events.rows import (
    NO_TIME,
    Rows,
    array_to_rows,
    table_to_rows,
    to_category,
    to_microseconds,
    to_number,
)
from isoline.models.options import MAX_FEATURES
from isoline.models.state import State


class Features:
    """Gives each feature a fixed place, in order of first learning. Places are added, never moved.

    A gap, or a value that is not a number, becomes NaN; kernels treat infinity as a gap too. `names` are
    the numeric features, `columns` name the output, and `sources` say which field each column came from.
    """

    _get: Callable[[Any], Any]
    _pack: Callable[..., None]
    _fields: int
    _cells: tuple[Any, ...]
    _values: Floats
    _gaps: dict[Hashable, float]

    def __init__(
        self,
        time: str | None = None,
        seasonality: str | None = None,
        timezone: str = "UTC",
        lags: int = 0,
        categorical: Sequence[str] = (),
    ) -> None:
        if seasonality and time is None:
            raise ValueError("seasonality needs `time`, the name of the field that holds each event's time")
        self._time, self._seasonal, self._zone = time, bool(seasonality), ZoneInfo(timezone)
        self._lags, self._categorical = lags, tuple(categorical)
        self._reserved = {time, *categorical}
        has_context = seasonality or lags or categorical
        self._context = Context(seasonality, self._zone, lags, self._categorical) if has_context else None
        self.on_widen: weakref.WeakMethod[Callable[[], None]] | None = None
        self._lay_out([])

    @property
    def row(self) -> Floats:
        """The buffer that `vector` fills. A new feature replaces it, and then calls `on_widen`."""
        return self._values if self._context is None else self._context.row

    def vector(self, x: Mapping[Any, Any], learn: bool) -> Floats:
        """One event's columns, in a buffer that the next call reuses."""
        get, pack = self._get, self._pack
        try:
            # Looking up a missing name would change a defaultdict, so only plain dicts are read directly.
            if len(x) != self._fields or type(x) is not dict:
                x = self._completed(x, learn)
                get, pack = self._get, self._pack
            cells = get(x)
            if cells != self._cells:  # An event is usually learned right after it is scored.
                pack(*cells)
                self._cells = cells
        except (KeyError, ValueError, TypeError, OverflowError, struct.error):
            self._fill_slowly(self._completed(x, learn))
        if self._context is None:
            return self._values
        if self._seasonal and self._time not in x:
            raise self._no_time(x)
        time = to_microseconds(x[self._time], self._zone) if self._seasonal else NO_TIME
        categories = [to_category(x.get(name)) for name in self._categorical]
        return self._context.vector(self._values[None], time, categories, learn)

    def last_event(self, x: Mapping[Any, Any]) -> Rows:
        """The event just given to `vector`, as a block of one."""
        categories = {name: [to_category(x.get(name))] for name in self._categorical}
        return Rows(self.names, self._values[None], None, categories)

    def rows(self, X: Any) -> Rows:
        """A `Rows`, a 2-D array, or a pandas, polars or Arrow table as `Rows`."""
        if isinstance(X, Rows):
            return X
        if hasattr(X, "columns"):
            names = getattr(X, "column_names", X.columns)
            if self._seasonal and self._time not in names:
                raise self._no_time(names)
            return table_to_rows(X, self._time, self._zone if self._seasonal else None, self._categorical)
        if self._seasonal or self._categorical:
            raise ValueError("seasonality and categorical need named columns: pass a table, not an array")
        return array_to_rows(X, self.names)

    def matrix(self, X: Any, learn: bool) -> Floats:
        """The (n, width) columns of a block. It may be the caller's own array: do not write to it."""
        rows = self.rows(X)
        values = np.ascontiguousarray(rows.values, np.float64)
        if rows.names != self.names:
            if learn:
                self._register(rows.names)
            if rows.names != self.names:
                known = [j for j, name in enumerate(rows.names) if name in self._places]
                values = np.full((len(rows), len(self.names)), np.nan)
                values[:, [self._places[rows.names[j]] for j in known]] = rows.values[:, known]
        return values if self._context is None else self._context.matrix(values, rows, learn)

    def get_state(self) -> State:
        return {"names": list(self.names), "context": self._context and self._context.get_state()}

    def set_state(self, state: State) -> None:
        self._lay_out([tuple(name) if isinstance(name, list) else name for name in state["names"]])
        if self._context is not None:
            self._context.set_state(state["context"])

    def _no_time(self, fields: Iterable[Hashable]) -> ValueError:
        return ValueError(f"seasonality needs the time field {self._time!r}, but the fields are {[*fields]}")

    def _completed(self, x: Mapping[Any, Any], learn: bool) -> dict[Any, Any]:
        """The event with NaN for each absent feature. When learning, its new fields become features."""
        completed = {**self._gaps, **x}
        if learn and len(completed) != self._fields and not x.keys() <= self._known:
            self._register(x)
        return completed

    def _fill_slowly(self, x: Mapping[Any, Any]) -> None:
        cells = [cell if type(cell) is float else to_number(cell) for cell in map(x.get, self.names)]
        self._values[:], self._cells = cells, ()

    def _register(self, names: Iterable[Hashable]) -> None:
        new = [name for name in names if name not in self._known]
        if new:
            self._lay_out([*self.names, *new])
            if self._context is not None:
                self._context.widen(len(self.names))
            if self.on_widen and (notify := self.on_widen()):
                notify()

    def _lay_out(self, names: list[Hashable]) -> None:
        width = CATEGORY_COLUMNS * len(self._categorical) + len(names) * (self._lags + 1)
        if width > MAX_FEATURES:
            raise ValueError(f"{width} features, lags included, is over the limit of {MAX_FEATURES}")
        self.names, self.width = tuple(names), width
        parts: list[tuple[Hashable, int]] = [
            (c, k) for c in self._categorical for k in range(CATEGORY_COLUMNS)
        ]
        parts += [(name, lag) for name in names for lag in range(self._lags + 1)]
        self.sources = [source for source, _ in parts]
        self.columns = [f"{source}[{k}]" if k else str(source) for source, k in parts]
        self._places = {name: j for j, name in enumerate(names)}
        self._known = {*names, *self._reserved}
        # The usual event has exactly the known fields, and is copied without a Python loop. The first name
        # is fetched twice so that `itemgetter` returns a tuple even for one feature.
        self._fields = len(names)
        self._cells = ()
        self._get = itemgetter(*names, *names[:1]) if names else itemgetter(0)
        buffer = bytearray(8 * (len(names) + 1))
        self._pack = partial(struct.Struct(f"{len(names) + 1}d").pack_into, buffer, 0)
        self._values, self._gaps = np.frombuffer(buffer, count=len(names)), dict.fromkeys(names, math.nan)
