"""The memory behind `lags`, `seasonality` and `categorical`, for the classifier and the drift test."""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from isoline.kernels import context as kernel
from isoline.kernels.arrays import Floats, Integers
from isoline.models.events.times import NO_TIME
from isoline.models.state import State, saved_array


def category_code(category: str | None) -> int:
    return kernel.NO_CATEGORY if category is None else zlib.crc32(category.encode(errors="replace"))


class Memory(NamedTuple):
    """The state that `kernel.expand` describes, and room for one event's columns."""

    visits: Integers
    profile: Floats
    history: Floats
    counts: Floats
    row: Floats


class Context:
    """Expands raw feature values into a model's columns. Its memory is bounded."""

    def __init__(self, seasonality: str | None, lags: int, categorical: tuple[str, ...]) -> None:
        self._categorical, slots = categorical, kernel.SLOTS[seasonality]
        self._memory = Memory(
            np.full((slots, kernel.VISITS), kernel.NEVER),
            np.zeros((slots, kernel.VISITS, 2, 0)),
            np.zeros((0, lags)),
            np.zeros((len(categorical), kernel.CATEGORY_BUCKETS + 2)),
            np.zeros(kernel.CATEGORY_COLUMNS * len(categorical)),
        )

    def get_state(self) -> State:
        return {name: array.copy() for name, array in self._memory._asdict().items() if name != "row"}

    def set_state(self, state: State, most_features: int) -> None:
        """Raises `ValueError` if an array has the wrong shape."""
        blank = self._widened(min(len(state["history"]), most_features))
        saved = {name: saved_array(state[name], getattr(blank, name)) for name in Memory._fields[:-1]}
        self._memory = blank._replace(**saved)

    def vector(self, values: Floats, time: int, categories: list[str | None], learn: bool) -> Floats:
        """Expand one event, whose `values` are (1, features), into a reused buffer."""
        memory = self._widened(values.shape[1])
        period = kernel.NEVER if time == NO_TIME else time // kernel.SLOT_MICROSECONDS
        codes = np.array([[*map(category_code, categories)]], np.int64)
        kernel.expand(
            *memory[:-1], np.empty(kernel.VISITS), values, np.array([period]), codes, memory.row[None], learn
        )
        return memory.row

    def matrix(
        self,
        values: Floats,
        times: Integers | None,
        categories: Mapping[str, Sequence[str | None]],
        learn: bool,
    ) -> Floats:
        """Expand a block, whose `values` are in the model's order and whose `times` are local."""
        memory, size = self._widened(values.shape[1]), len(values)
        codes, periods = (
            np.full((size, len(self._categorical)), kernel.NO_CATEGORY),
            np.full(size, kernel.NEVER),
        )
        for field, name in enumerate(self._categorical):
            if name in categories:
                known = {category: category_code(category) for category in set(categories[name])}
                codes[:, field] = [known[category] for category in categories[name]]
        if times is not None:
            periods[:] = np.where(times == NO_TIME, kernel.NEVER, times // kernel.SLOT_MICROSECONDS)
        out = np.empty((size, len(memory.row)))
        kernel.expand(*memory[:-1], np.empty(kernel.VISITS), values, periods, codes, out, learn)
        return out

    def _widened(self, features: int) -> Memory:
        """The memory, for exactly this many features."""
        memory = self._memory
        if extra := features - len(memory.history):
            self._memory = memory = memory._replace(
                profile=np.pad(memory.profile, [(0, 0), (0, 0), (0, 0), (0, extra)]),
                history=np.pad(memory.history, [(0, extra), (0, 0)], constant_values=np.nan),
                row=np.zeros(len(memory.row) + extra * (memory.history.shape[1] + 1)),
            )
        return memory
