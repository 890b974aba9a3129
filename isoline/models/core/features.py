"""The columns that the classifier and the drift test see: the fields' values, expanded by their context."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from isoline.kernels.arrays import Floats
from isoline.kernels.context import CATEGORY_COLUMNS
from isoline.models.core.context import Context
from isoline.models.core.fields import FieldReader, local_times
from isoline.models.events.times import NO_TIME
from isoline.models.state import State


class Features(FieldReader):
    """`columns` name the output, and `sources` say which field each column came from."""

    __slots__ = ("_context",)

    def __init__(
        self,
        time: str | None = None,
        seasonality: str | None = None,
        timezone: str = "UTC",
        lags: int = 0,
        categorical: Sequence[str] = (),
    ) -> None:
        super().__init__(time, seasonality, timezone, lags, categorical, CATEGORY_COLUMNS * len(categorical))
        has_context = seasonality or lags or categorical
        self._context = Context(seasonality, lags, self.categorical) if has_context else None

    @property
    def width(self) -> int:
        return self._fixed_columns + len(self.names) * (self.lags + 1)

    @property
    def sources(self) -> list[Hashable]:
        return [source for source, _ in self._parts()]

    @property
    def columns(self) -> list[str]:
        return [f"{source}[{k}]" if k else str(source) for source, k in self._parts()]

    def vector(self, x: Mapping[Any, Any], learn: bool) -> Floats:
        """One event's columns, in a buffer that the next call reuses. A new feature replaces the buffer."""
        values = FieldReader.vector(self, x, learn)
        if self._context is None:
            return values
        time = self.local_time(x) if self.seasonal else NO_TIME
        return self._context.vector(values[None], time, self.categories(x), learn)

    def matrix(self, X: Any, learn: bool) -> Floats:
        """The (n, width) columns of a block. It may be the caller's own array: do not write to it."""
        rows = self.rows(X)
        values = super().matrix(rows, learn)
        if self._context is None:
            return values
        times = local_times(rows.times, self.zone) if self.seasonal and rows.times is not None else None
        return self._context.matrix(values, times, rows.categories, learn)

    def get_state(self) -> State:
        return super().get_state() | {"context": self._context and self._context.get_state()}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        if self._context is not None:
            self._context.set_state(state["context"], len(self.names))

    def _parts(self) -> list[tuple[Hashable, int]]:
        parts: list[tuple[Hashable, int]] = [
            (c, k) for c in self.categorical for k in range(CATEGORY_COLUMNS)
        ]
        return parts + [(name, lag) for name in self.names for lag in range(self.lags + 1)]
