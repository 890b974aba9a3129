"""A feature's median, spread and share of missing values, from its histogram or from its latest values."""

from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.drift.layout import BIN_COUNT
from isoline.kernels.drift.sketch import BIN_REACH

_QUARTILES = np.array([0.25, 0.5, 0.75])
_NORMAL_IQR = 1.349
_MIDDLE, _NARROW_BINS = BIN_COUNT // 2, 8  # On each side of the middle: up to about 2 standard deviations.


class FeatureSummary(NamedTuple):
    median: float | None = None
    spread: float | None = None
    missing: float | None = None


def of_values(values: Floats) -> FeatureSummary:
    present = values[np.isfinite(values)]
    quartiles = np.quantile(present, _QUARTILES).tolist() if len(present) else None
    return _summary(quartiles, 1 - len(present) / max(len(values), 1))


def of_histogram(bins: Floats, centre: float, scale: float, latest: Floats) -> FeatureSummary:
    """`latest` are some of the feature's values, which say more where values tie or a bin is wide."""
    counts = bins[:BIN_COUNT].astype(float).clip(0)
    present, missing = counts.sum(), max(float(bins[BIN_COUNT]), 0.0)
    if not present:
        return (
            FeatureSummary(missing=1.0) if missing else FeatureSummary(centre, scale)
        )  # Format 1 had no bins.
    latest, below, quartiles = latest[np.isfinite(latest)], counts.cumsum(), []
    places = _deviation(np.arange(1.0, BIN_COUNT)).searchsorted((latest - centre) / scale, "right")
    for rank in _QUARTILES * present:
        k = int(below.searchsorted(rank))
        share, inside = min(1 - (below[k] - rank) / counts[k], 0.999), np.sort(latest[places == k])
        is_tie = len(inside) > 1 and inside[0] == inside[-1]
        if is_tie or (len(inside) and abs(k - _MIDDLE) > _NARROW_BINS):
            quartiles.append(float(inside[int(share * len(inside))]))
        elif k == _MIDDLE and counts[k] > 4 * (counts[k - 1] + counts[k + 1]):  # A spike, as of a constant.
            quartiles.append(centre)
        else:
            quartiles.append(centre + scale * float(_deviation(np.float64(k + max(share, 0.001)))))
    return _summary(quartiles, float(missing / (present + missing)))


def _deviation(place: Floats | np.float64) -> Floats:
    """The scaled value at this place among the bins: the inverse of the kernel's `bin_of`."""
    position = 2 * np.asarray(place) / BIN_COUNT - 1
    return BIN_REACH * position / (1 - abs(position))


def _summary(quartiles: list[float] | None, missing: float) -> FeatureSummary:
    if quartiles is None:
        return FeatureSummary(missing=missing)
    return FeatureSummary(quartiles[1], (quartiles[2] - quartiles[0]) / _NORMAL_IQR, missing)
