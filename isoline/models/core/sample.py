"""The reservoir's rows, as named columns. It changes only at a refit, and never in place."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.sampling.reservoir import thin
from isoline.kernels.sampling.scaling import centre_and_scale
from isoline.models.options import MAX_RESERVOIR
from isoline.models.state import saved_array

Columns = dict[str, np.ndarray]
_FAR_FROM_ORIGIN = 1000  # Scales; at this distance float32 still resolves 1e-4 of one.


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """Rows in time order. Every sample has the columns "weight", "importance" and "values".

    Values are float32 offsets from `origin`, which halves the state and keeps 1e9 ± 0.001 exact enough.
    """

    origin: Floats
    columns: Columns

    @classmethod
    def empty(cls) -> "Sample":
        return cls(np.zeros(0), {})

    @classmethod
    def checked(cls, origin: Floats, columns: Columns, kinds: dict[str, Any], width: int) -> "Sample":
        """A saved sample with these other columns, at most `width` wide, or else `ValueError`."""
        size, own_width = columns["values"].shape
        if not (0 < size <= MAX_RESERVOIR and own_width <= width and (columns["weight"] > 0).all()):
            raise ValueError("a fit's sample does not suit its model")
        kinds = {"weight": np.float32, "importance": np.float32} | kinds
        own = {name: saved_array(columns[name], np.empty(size, kind)) for name, kind in kinds.items()}
        own["values"] = np.array(columns["values"], np.float32, order="C")
        return cls(saved_array(origin, np.empty(own_width)), {name: own[name] for name in columns})

    def __len__(self) -> int:
        return len(self.columns.get("weight", ()))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def values(self) -> Floats:
        return self.origin + self["values"]

    def with_columns(self, **columns: np.ndarray) -> "Sample":
        return Sample(self.origin, self.columns | columns)

    def merged(self, new: Columns, capacity: int, draw: float) -> tuple["Sample", float]:
        """Add rows, and give τ too. New "values" in float32 are offsets already; the origin suits others.

        Rows that lose their place stay, with weight 0, until `kept`: the last fit may still rest on them.
        """
        width = new["values"].shape[1]
        origin = np.concatenate([self.origin, np.zeros(width - len(self.origin))])
        rows = new | {"values": (new["values"] - origin).astype(np.float32)}
        if len(self):
            rows = {name: np.concatenate([_widened(self[name], width), rows[name]]) for name in new}
        weights, threshold = thin(
            rows["weight"].astype(float), rows["importance"].astype(float), capacity, draw
        )
        rows["weight"] = weights.astype(np.float32)
        moved = origin
        if new["values"].dtype != np.float32:
            moved = _better_origin(origin, rows["values"], np.flatnonzero(weights), new["values"])
        if moved is not origin:
            # In float32, so that an old value equal to the new origin becomes exactly 0, as new ones will.
            rows["values"][: len(self)] -= (moved - origin).astype(np.float32)
            rows["values"][len(self) :] = new["values"] - moved
        return Sample(moved, rows), threshold

    def kept(self) -> "Sample":
        places = np.flatnonzero(self["weight"])
        return Sample(
            self.origin, {name: column.take(places, axis=0) for name, column in self.columns.items()}
        )


def _better_origin(origin: Floats, offsets: Singles, live: Integers, new_values: Floats) -> Floats:
    """Where the sample lies too far from `origin` for float32, the new value nearest to its middle."""
    centre, scale = centre_and_scale(offsets[live[:: len(live) // 64 + 1]].astype(float))
    far = np.abs(centre) > _FAR_FROM_ORIGIN * scale
    if not far.any():
        return origin
    distances = np.nan_to_num(np.abs(new_values - origin - centre), nan=np.inf)
    nearest = new_values[distances.argmin(axis=0), np.arange(len(origin))]
    return np.where(far & (distances.min(axis=0) < np.abs(centre) / 2), nearest, origin)


def _widened(column: np.ndarray, width: int) -> np.ndarray:
    if column.ndim == 1 or column.shape[1] == width:
        return column
    return np.pad(column, [(0, 0), (0, width - column.shape[1])], constant_values=np.nan)
