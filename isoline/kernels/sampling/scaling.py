"""Robust centres, scales and whitening, from a sample in which NaN marks a gap."""

import math

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.jit import internal, per_event, subroutine
from isoline.kernels.sampling.geometry import NO_WHITENING

_NORMAL_IQR, _NORMAL_DECILE_RANGE = 1.349, 2.563
_ROUNDING = 1e-14  # Relative differences below this come from arithmetic, not from the data.
_STORAGE_ROUNDING = 1e-5  # And below this share of a column's decile range, from keeping it as float32.
_SMALLEST_SCALE = 1e-30
_WINDOWS, _WINDOW = 18, 0.05  # Modes are looked for in so many windows, each with this share of the rows.


def centre_and_scale(sample: Floats) -> tuple[Floats, Floats]:
    """Each column's median and a positive scale; `sample` is (n, d).

    The scale is the interquartile range as a normal standard deviation, but at least half of what the
    deciles give. Where the quartiles tie (flags, rare counts) it comes from how rarely they are left. A
    constant gets a tiny scale, so that any real change stands out. An empty column gets (0, 1).
    """
    return column_shapes(sample)[:2]


def column_shapes(sample: Floats) -> tuple[Floats, Floats, Floats]:
    """`centre_and_scale`, and the spread within a mode where the density has a deep dip, else infinity.

    The interquartile range of such a column spans the dip, and a kernel that wide would fill it.
    """
    columns, shapes = np.array(sample.T, float, order="C"), np.empty((3, sample.shape[1]))
    columns.sort()
    _fill_shapes(columns, shapes)
    return shapes[0], shapes[1], shapes[2]


@per_event
def _fill_shapes(columns: Floats, shapes: Floats) -> None:
    # Among many features, a shallow dip in one is not worth the weight that sharpening would give it.
    depth = min(max(2.0 * len(columns) - 1, 3.0), 7.0)
    for j in range(len(columns)):
        rising, count = columns[j], columns.shape[1]
        while count and rising[count - 1] != rising[count - 1]:
            count -= 1
        shapes[0, j], shapes[1, j], shapes[2, j] = 0.0, 1.0, math.inf
        if count:
            shapes[0, j] = _quantile(rising, count, 0.5)
            shapes[1, j] = max(_scale(rising, count, shapes[0, j]), _SMALLEST_SCALE)
        if count >= 200:
            shapes[2, j] = _mode_spread(rising, count, depth)


@subroutine
def _quantile(rising: Floats, count: int, share: float) -> float:
    position = (count - 1) * share
    below, above = rising[math.floor(position)], rising[math.ceil(position)]
    return below + (above - below) * (position - math.floor(position))


@internal
def _scale(rising: Floats, count: int, centre: float) -> float:
    quartiles = _quantile(rising, count, 0.75) - _quantile(rising, count, 0.25)
    deciles, size = _quantile(rising, count, 0.9) - _quantile(rising, count, 0.1), abs(centre)
    rounding = max(_ROUNDING * size, _STORAGE_ROUNDING * deciles)
    if quartiles > rounding:
        return max(quartiles / _NORMAL_IQR, 0.5 * deciles / _NORMAL_DECILE_RANGE)
    departures = squares = 0.0
    for i in range(count):
        if abs(rising[i] - centre) > rounding:
            departures += 1
            squares += (rising[i] - centre) * (rising[i] - centre)
    if not departures:
        return min(1e-4 * size, max(1e-4, 1e-12 * size)) if size else 1e-6
    # A departure that has probability p lies about √(2 ln 1/p) scales out, as in a normal tail.
    return 0.85 * math.sqrt(squares / departures / (-2 * math.log(min(departures / count, 0.5))))


@internal
def _mode_spread(rising: Floats, count: int, depth: float) -> float:
    """The deepest dip is the window that is widest beside the narrowest on each side of it."""
    deepest, spread, left = 0.0, math.inf, math.inf
    for dip in range(_WINDOWS):
        width, right = _window_width(rising, count, dip), math.inf
        if not width > 0:  # Flags and counts have dips too, but no event falls into those.
            return math.inf
        left = min(left, width)
        for k in range(dip, _WINDOWS):
            right = min(right, _window_width(rising, count, k))
        if width - depth * max(left, right) > deepest:
            deepest, mass = width - depth * max(left, right), (dip + 1.5) * _WINDOW
            # A normal mode's peak density is 0.4 of its mass over its spread. The narrowest overstates that.
            spread = 0.7 * (mass * mass * left + (1 - mass) * (1 - mass) * right) / _WINDOW
    return spread


@internal
def _window_width(rising: Floats, count: int, window: int) -> float:
    return rising[int(count * (window + 2) * _WINDOW)] - rising[int(count * (window + 1) * _WINDOW)]


def strong_correlation(scaled: Floats) -> Floats | None:
    """The correlations of a scaled sample, or None if they leave every direction over half its variance."""
    gaps, clipped = np.isnan(scaled), scaled.clip(-3, 3)
    clipped[gaps] = 0.0
    clipped -= np.ones(len(scaled)) @ clipped / len(scaled)
    products = clipped.T @ clipped
    if gaps.any():
        present = 1.0 - gaps
        products /= np.maximum(present.T @ present, len(scaled) / 4)
    spread = np.sqrt(np.maximum(products.diagonal(), 1e-9))
    correlation = products / spread / spread[:, None]
    correlation.flat[:: len(spread) + 1] = 1.0
    return correlation if np.abs(correlation).sum(axis=0).max() >= 1.5 else None  # Gershgorin's bound.


def whitening(covariance: Floats, independent_rows: float, lagged: bool = False) -> tuple[Singles, float]:
    """A symmetric matrix that stretches the thin directions of a scaled sample, and its log-determinant.

    Only strong correlations count: directions with more than half the usual variance stay as they are. The
    matrix is empty where there is nothing to do.
    """
    # Among lags, the widest direction is their sum and the thinnest are noise. Neither may drown the shape.
    thinnest, widest = (0.2, 1.0) if lagged else (0.04, math.inf)
    # Sampling noise alone shrinks the smallest eigenvalue by this factor (Marchenko and Pastur).
    noise = max(1 - math.sqrt(len(covariance) / independent_rows), 0.0) ** 2
    if noise <= 0.05:
        return NO_WHITENING, 0.0
    variances, directions = np.linalg.eigh(covariance)
    thin = (variances / noise).clip(thinnest, 0.5)
    stretch = np.sqrt((1 - thin) / thin / np.maximum(variances / widest, 1))
    if (stretch == 1).all():
        return NO_WHITENING, 0.0
    return ((directions * stretch) @ directions.T).astype(np.float32), float(np.log(stretch).sum())
