"""The memory behind `lags`, `seasonality` and `categorical`."""

import zlib
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from isoline.kernels import context as kernel
from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.compile.jit import bind
from isoline.models.events.rows import NO_TIME, Rows
from isoline.models.state import State

_QUARTER_HOUR = 900 * 10**6  # Clocks change only on these.


@lru_cache(maxsize=4096)
def _offset(zone: ZoneInfo, quarter_hour: int) -> int:
    offset = datetime.fromtimestamp(quarter_hour * 900, zone).utcoffset() or timedelta()
    return offset // timedelta(microseconds=1)


def _hash(category: str | None) -> int:
    return kernel.NO_CATEGORY if category is None else zlib.crc32(category.encode(errors="replace"))


class Context:
    """Expands raw feature values into a model's columns. Its memory is bounded."""

    def __init__(
        self, seasonality: str | None, zone: ZoneInfo, lags: int, categorical: tuple[str, ...]
    ) -> None:
        self._zone, self._categorical = zone, categorical
        slots = kernel.SLOTS[seasonality]
        self.set_state(
            {
                "visits": np.full((slots, kernel.VISITS), kernel.NEVER),
                "profile": np.zeros((slots, kernel.VISITS, 2, 0)),
                "history": np.zeros((0, lags)),
                "counts": np.zeros((len(categorical), kernel.CATEGORY_BUCKETS + 2)),
            }
        )

    def get_state(self) -> State:
        return dict(self._arrays)

    def set_state(self, state: State) -> None:
        self._arrays = {name: state[name].copy() for name in ("visits", "profile", "history", "counts")}
        features, lags = self._arrays["history"].shape
        self._width = kernel.CATEGORY_COLUMNS * len(self._categorical) + features * (lags + 1)
        self._period, self._hashes = np.zeros(1, np.int64), np.zeros((1, len(self._categorical)), np.int64)
        self._out = np.empty((1, self._width))
        self.row = self._out[0]
        examples = (self._out, self._period, self._hashes, self._out, True)
        self._expand: Callable[..., None] = bind(
            kernel.expand, *self._arrays.values(), np.empty(kernel.VISITS), rest=examples
        )

    def widen(self, features: int) -> None:
        state = self.get_state()
        extra = features - len(state["history"])
        state["profile"] = np.pad(state["profile"], [(0, 0), (0, 0), (0, 0), (0, extra)])
        state["history"] = np.pad(state["history"], [(0, extra), (0, 0)], constant_values=np.nan)
        self.set_state(state)

    def vector(self, values: Floats, time: int, categories: list[str | None], learn: bool) -> Floats:
        """Expand one event, whose `values` are (1, features), into a reused buffer."""
        self._period[0] = self._period_of(time)
        for field, category in enumerate(categories):
            self._hashes[0, field] = _hash(category)
        self._expand(values, self._period, self._hashes, self._out, learn)
        return self.row

    def matrix(self, values: Floats, rows: Rows, learn: bool) -> Floats:
        """Expand a block, whose `values` are in the model's order."""
        hashes = np.full((len(rows), len(self._categorical)), kernel.NO_CATEGORY)
        for field, name in enumerate(self._categorical):
            if name in rows.categories:
                known = {category: _hash(category) for category in set(rows.categories[name])}
                hashes[:, field] = [known[category] for category in rows.categories[name]]
        out = np.empty((len(rows), self._width))
        self._expand(values, self._periods(rows), hashes, out, learn)
        return out

    def _period_of(self, time: int) -> int:
        if time == NO_TIME:
            return kernel.NEVER
        return (time + _offset(self._zone, time // _QUARTER_HOUR)) // kernel.SLOT_MICROSECONDS

    def _periods(self, rows: Rows) -> Integers:
        if rows.times is None or not len(self._arrays["visits"]):
            return np.full(len(rows), kernel.NEVER)
        starts = np.where(rows.times == NO_TIME, NO_TIME, rows.times // _QUARTER_HOUR * _QUARTER_HOUR)
        distinct, places = np.unique(starts, return_inverse=True)
        return np.array([*map(self._period_of, distinct.tolist())], np.int64)[places]
