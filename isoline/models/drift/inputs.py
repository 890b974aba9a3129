"""From events to the rows that a drift model stores: its columns, then a slot for each categorical field."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.drift.layout import FIRST_CATEGORY, NO_CATEGORY, OTHER_CATEGORIES, SLOT_COUNT
from isoline.models.core.features import Features
from isoline.models.events.cells import to_category, unmasked
from isoline.models.events.rows import Rows, table_to_rows
from isoline.models.options import MAX_FEATURES, ContextOptions
from isoline.models.state import State, StateError

OTHERS = "(others)"  # The name for all categories that came after the slots were full.
_LONGEST_CATEGORY = 200


class Inputs:
    """A key in a fleet only ever gets blocks with the same columns, and never needs its `Features` made."""

    __slots__ = ("_features", "_slots", "context", "direct")

    def __init__(self, context: ContextOptions) -> None:
        self.context = context
        self._slots: tuple[dict[str, int], ...] = tuple({} for _ in context.categorical)
        self._features: Features | None = None
        # Blocks with these names are stored as they are. None where every block has to be expanded.
        self.direct: tuple[Hashable, ...] | None = ()
        if context.lags or context.seasonality or context.categorical:
            self.direct, self._features = None, Features(**dict(context))

    @property
    def features(self) -> Features:
        if self._features is None:
            features = Features(**dict(self.context))
            features.matrix(Rows(self.direct or (), np.empty((0, len(self.direct or ())))), True)
            self._features = features
        return self._features

    @property
    def sources(self) -> Sequence[Hashable]:
        """The field that each column comes from."""
        return self.direct or () if self._features is None else self._features.sources

    @property
    def nbytes(self) -> int:
        if self._features is None:
            return 0
        context = self._features.get_state()["context"] or {}
        return 2500 + sum(array.nbytes for array in context.values()) + 150 * sum(map(len, self._slots))

    def by_name(self, columns: Sequence[int]) -> list[int]:
        """The columns in an order that does not depend on the order of an event's fields."""
        names = [*map(str, self.sources)] if self._features is None else self._features.columns
        return sorted(columns, key=names.__getitem__)

    def category(self, field: int, slot: int) -> str:
        return next((name for name, own in self._slots[field].items() if own == slot), OTHERS)

    def rows(self, X: Any, timed: bool) -> Rows:
        """With `timed`, a table's times are read if it has them."""
        if isinstance(X, Rows):
            return X
        if not hasattr(X, "columns"):
            X = np.asarray(unmasked(X))
            X = X[:, None] if X.ndim == 1 and X.dtype.kind in "fiub" else X
        elif timed and not self.context.seasonality:
            context = self.context
            return table_to_rows(X, context.time, ZoneInfo(context.timezone), context.categorical)
        return self.features.rows(X)

    def vector(self, event: Mapping[Any, Any]) -> Floats:
        features = self.features
        row = features.vector(event, True)
        if self.direct is not None:
            self.direct = features.names
        elif self._slots:
            fields = enumerate(self.context.categorical)
            return np.append(row, [self._slot(field, to_category(event.get(name))) for field, name in fields])
        return row

    def matrix(self, rows: Rows, learn: bool) -> Floats:
        """It may be the caller's own array."""
        if self._features is None and not self.direct and len(rows.names) <= MAX_FEATURES:
            self.direct = rows.names
        if rows.names == self.direct:
            return rows.values
        values = self.features.matrix(rows, learn)
        if self.direct is not None:
            self.direct = self.features.names
        slots = np.full((len(rows), len(self._slots)), float(NO_CATEGORY))
        for field, name in enumerate(self.context.categorical):
            if name in rows.categories:
                known = {cell: self._slot(field, cell) for cell in dict.fromkeys(rows.categories[name])}
                slots[:, field] = [known[cell] for cell in rows.categories[name]]
        return np.hstack([values, slots]) if self._slots else values

    def cycles(self, rows: Rows, cycles: Floats) -> Floats | None:
        """The `cycles` of the rows' columns, moved to the model's. `seasonality` and `lags` replace them."""
        if self.context.seasonality or self.context.lags:
            return None
        if rows.names == self.direct:
            return cycles
        places = {name: j for j, name in enumerate(rows.names)}
        padded = np.hstack([cycles, np.full((len(cycles), 1), np.nan)])
        return padded[:, [places.get(source, -1) for source in self.sources]]

    def _slot(self, field: int, category: str | None) -> int:
        if category is None:
            return NO_CATEGORY
        # Saved state is UTF-8, which has no lone surrogates.
        slots, category = self._slots[field], category[:_LONGEST_CATEGORY].encode(errors="replace").decode()
        if FIRST_CATEGORY + len(slots) < SLOT_COUNT:
            return slots.setdefault(category, FIRST_CATEGORY + len(slots))
        return slots.get(category, OTHER_CATEGORIES)

    def get_state(self) -> State:
        if self.direct is not None:
            return {"names": self.direct}
        return {"features": self.features.get_state(), "categories": [[*slots] for slots in self._slots]}

    def set_state(self, state: State) -> None:
        if self.direct is not None:
            names = tuple(map(hashable, state["names"]))
            if len(set(names)) != len(names):
                raise StateError("this saved drift model is damaged: a feature is named twice")
            self.matrix(Rows(names, np.empty((0, len(names)))), True)
            return
        self.features.set_state(state["features"])
        for field, categories in zip(range(len(self._slots)), state["categories"], strict=True):
            for category in categories:
                self._slot(field, str(category))


def hashable(name: Any) -> Hashable:
    """A feature's name as it was before JSON made a list of it."""
    return tuple(map(hashable, name)) if isinstance(name, list) else name
