"""The reservoir's rows, as named columns. It changes only at a refit, and never in place."""

from dataclasses import dataclass

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.reservoir import thin
from isoline.kernels.scaling import centre_and_scale

Columns = dict[str, np.ndarray]
_FAR_FROM_ORIGIN = 1000  # Scales; at this distance float32 still resolves 1e-4 of one.


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in time order. Every sample has the columns "weight", "importance" and "values".

    Values are float32 offsets from `origin`, which halves the state and keeps 1e9 ± 0.001 exact enough.
    """

    origin: Floats
    columns: Columns

    @classmethod
    def empty(cls) -> "Sample":
        return cls(np.zeros(0), {})

    def __len__(self) -> int:
        return len(self.columns.get("weight", ()))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def values(self) -> Floats:
        return self.origin + self["values"]

    def with_columns(self, **columns: np.ndarray) -> "Sample":
        return Sample(self.origin, self.columns | columns)

    def merged(
        self, new: Columns, fade: Floats | float, capacity: int, draw: float
    ) -> tuple["Sample", float]:
        """Add rows, whose "values" are float64, after multiplying the old weights by `fade`; also gives τ.

        Rows that lose their place stay, with weight 0, until `kept`: the last fit may still rest on them.
        """
        width = new["values"].shape[1]
        origin = np.concatenate([self.origin, np.zeros(width - len(self.origin))])
        rows = dict(new)
        if len(self):
            old = self.columns | {"values": self.values, "weight": self["weight"] * fade}
            rows = {name: np.concatenate([_widened(old[name], width), new[name]]) for name in new}
        if "index" in rows and (np.diff(rows["index"]) < 0).any():  # Held rows come late.
            order = np.argsort(rows["index"])
            rows = {name: column[order] for name, column in rows.items()}
        weights, threshold = thin(
            rows["weight"].astype(float), rows["importance"].astype(float), capacity, draw
        )
        rows["weight"] = weights.astype(np.float32)
        live = rows["values"][rows["weight"] > 0]
        centre, scale = centre_and_scale(live[:: len(live) // 64 + 1])
        origin = np.where(np.abs(centre - origin) > _FAR_FROM_ORIGIN * scale, centre, origin)
        rows["values"] = (rows["values"] - origin).astype(np.float32)
        return Sample(origin, rows), threshold

    def kept(self) -> "Sample":
        places = np.flatnonzero(self["weight"])
        return Sample(
            self.origin, {name: column.take(places, axis=0) for name, column in self.columns.items()}
        )


def _widened(column: np.ndarray, width: int) -> np.ndarray:
    if column.ndim == 1 or column.shape[1] == width:
        return column
    return np.pad(column, [(0, 0), (0, width - column.shape[1])], constant_values=np.nan)
