"""From events to the rows that a drift model stores: its columns, then a slot for each categorical field."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.context import CATEGORY_COLUMNS
from isoline.kernels.drift.layout import FIRST_CATEGORY, NO_CATEGORY, OTHER_CATEGORIES, SLOT_COUNT
from isoline.models.core.features import Features
from isoline.models.events.cells import unmasked
from isoline.models.events.rows import Rows
from isoline.models.options import ContextOptions
from isoline.models.state import State

OTHERS = "(others)"  # The name for all categories that came after the slots were full.
_LONGEST_CATEGORY = 200


class Inputs(Features):
    """Gives each category of a field a slot of its own, in order of first appearance."""

    __slots__ = ("_slots",)

    def __init__(self, options: ContextOptions) -> None:
        super().__init__(
            options.time, options.seasonality, options.timezone, options.lags, options.categorical
        )
        self._slots: tuple[dict[str, int], ...] = tuple({} for _ in self.categorical)

    @property
    def is_plain(self) -> bool:
        """Whether the features' values are stored as they are."""
        return self._context is None

    @property
    def nbytes(self) -> int:
        if self._context is None:
            return 0
        return sum(array.nbytes for array in self._context.get_state().values()) + 150 * sum(
            map(len, self._slots)
        )

    def worth_watching(self, columns: Sequence[int]) -> list[int]:
        """The columns in an order that does not depend on the order of an event's fields.

        A category's rarity is left out: it depends on what came before, and the slots' counts say more.
        """
        rarities = range(0, CATEGORY_COLUMNS * len(self._slots), CATEGORY_COLUMNS)
        return sorted((column for column in columns if column not in rarities), key=self.columns.__getitem__)

    def category(self, field: int, slot: int) -> str:
        return next((name for name, own in self._slots[field].items() if own == slot), OTHERS)

    def rows(self, X: Any) -> Rows:
        """A 1-D array is one feature."""
        if not isinstance(X, Rows) and not hasattr(X, "columns"):
            X = np.asarray(unmasked(X))
            X = X[:, None] if X.ndim == 1 and X.dtype.kind in "fiub" else X
        return super().rows(X)

    def stored_row(self, event: Mapping[Any, Any]) -> Floats:
        row = self.vector(event, True)
        if not self._slots:
            return row
        return np.append(row, [self._slot(*each) for each in enumerate(self.categories(event))])

    def stored_rows(self, rows: Rows, learn: bool) -> Floats:
        """It may be the caller's own array."""
        values = self.matrix(rows, learn or self.lags > 0)  # Lags move on only by learning.
        if not self._slots:
            return values
        slots = np.full((len(rows), len(self._slots)), float(NO_CATEGORY))
        for field, name in enumerate(self.categorical):
            if name in rows.categories:
                known = {cell: self._slot(field, cell) for cell in dict.fromkeys(rows.categories[name])}
                slots[:, field] = [known[cell] for cell in rows.categories[name]]
        return np.hstack([values, slots])

    def cycles(self, rows: Rows, cycles: Floats) -> Floats | None:
        """The `cycles` of the rows' columns, moved to the model's. With seasonality or lags, none."""
        if self.seasonal or self.lags:
            return None
        if self.is_plain and rows.names == self.names:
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
        return super().get_state() | {"categories": [[*slots] for slots in self._slots]}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        for field, categories in zip(range(len(self._slots)), state.get("categories", ()), strict=False):
            for category in categories:
                self._slot(field, str(category))
