"""The reservoir's rows. It changes only at a refit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.sampling.reservoir import thin
from isoline.kernels.sampling.scaling import centre_and_scale
from isoline.models.options import MAX_RESERVOIR
from isoline.models.state import State, saved_array

Notes = dict[str, Any]  # For each name, a number for each row, or one for all.
_FAR_FROM_ORIGIN = 1000  # Scales; at this distance float32 still resolves 1e-4 of one.


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """Rows in time order. `table` has a line for each of the notes in `names`, then one for each column.

    Every sample notes "weight" and "importance". Values are float32 offsets from `origin`, which halves the
    state and keeps 1e9 ± 0.001 exact enough.
    """

    names: tuple[str, ...]
    table: Singles
    origin: Floats

    @classmethod
    def empty(cls, names: tuple[str, ...]) -> "Sample":
        return cls(names, np.zeros((len(names), 0), np.float32), np.zeros(0))

    @classmethod
    def checked(cls, origin: Floats, saved: State, names: tuple[str, ...], width: int) -> "Sample":
        """A saved sample, at most `width` wide, or else `ValueError`."""
        size, own_width = saved["values"].shape
        if not (0 < size <= MAX_RESERVOIR and own_width <= width and (saved["weight"] > 0).all()):
            raise ValueError("a fit's sample does not suit its model")
        table = np.empty((len(names) + own_width, size), np.float32)
        table[: len(names)], table[len(names) :] = [saved[name] for name in names], saved["values"].T
        return cls(names, table, saved_array(origin, np.empty(own_width)))

    def get_state(self) -> State:
        return dict(zip(self.names, self.table, strict=False), values=self.offsets.T)

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, name: str) -> Singles:
        return self.table[self.names.index(name)]

    @property
    def offsets(self) -> Singles:
        """(width, n)."""
        return self.table[len(self.names) :]

    @property
    def values(self) -> Floats:
        """(n, width)."""
        values = self.offsets.T.astype(float, order="C")
        return values + self.origin if np.count_nonzero(self.origin) else values

    def copy(self) -> "Sample":
        return Sample(self.names, self.table.copy(), self.origin)

    def take(self, rows: Integers) -> "Sample":
        return Sample(self.names, self.table.take(rows, axis=1), self.origin)

    def kept(self) -> "Sample":
        return self.take(self["weight"].nonzero()[0])

    def merged(self, notes: Notes, values: np.ndarray, capacity: int, draw: float) -> tuple["Sample", float]:
        """Add rows, and give τ too. `values` in float32 are offsets already; the origin suits others.

        Rows that lose their place stay, with weight 0, until `kept`: the last fit may still rest on them.
        """
        old, first, origin = len(self), len(self.names), np.zeros(values.shape[1])
        table = np.empty((first + len(origin), old + len(values)), np.float32)
        origin[: len(self.origin)] = self.origin
        table[: len(self.table), :old], table[len(self.table) :, :old] = self.table, np.nan
        for line, name in enumerate(self.names):
            table[line, old:] = notes[name]
        merged = Sample(self.names, table, origin)
        weights, threshold = thin(
            merged["weight"].astype(float), merged["importance"].astype(float), capacity, draw
        )
        merged["weight"][:] = weights
        if values.dtype == np.float32:
            table[first:, old:] = values.T
            return merged, threshold
        table[first:, old:] = (values - origin).T
        moved = _better_origin(origin, merged.offsets, weights.nonzero()[0], values)
        if moved is not origin:
            # In float32, so that an old value equal to the new origin becomes exactly 0, as new ones will.
            table[first:, :old] -= (moved - origin).astype(np.float32)[:, None]
            table[first:, old:] = (values - moved).T
        return Sample(self.names, table, moved), threshold


def _better_origin(origin: Floats, offsets: Singles, live: Integers, new_values: Floats) -> Floats:
    """Where the sample lies too far from `origin` for float32, the new value nearest to its middle."""
    centre, scale = centre_and_scale(offsets[:, live[:: len(live) // 64 + 1]].T.astype(float))
    far = np.abs(centre) > _FAR_FROM_ORIGIN * scale
    if not far.any():
        return origin
    distances = np.nan_to_num(np.abs(new_values - origin - centre), nan=np.inf)
    nearest = new_values[distances.argmin(axis=0), np.arange(len(origin))]
    return np.where(far & (distances.min(axis=0) < np.abs(centre) / 2), nearest, origin)
