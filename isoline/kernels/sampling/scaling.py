"""Robust centres, scales and whitening, from a sample in which NaN marks a gap."""

import math

import numpy as np

from isoline.kernels.arrays import Floats

_QUANTILES = np.array([[0.1], [0.25], [0.5], [0.75], [0.9]])
_NORMAL_IQR, _NORMAL_DECILE_RANGE = 1.349, 2.563
_ROUNDING = 1e-14  # Relative differences below this come from arithmetic, not from the data.
_STORAGE_ROUNDING = 1e-5  # And below this share of a column's decile range, from keeping it as float32.
_SMALLEST_SCALE = 1e-30
_WINDOW_EDGES = np.linspace(0.05, 0.95, 19)


def centre_and_scale(sample: Floats) -> tuple[Floats, Floats]:
    """Each column's median and a positive scale; `sample` is (n, d).

    The scale is the interquartile range as a normal standard deviation, but at least half of what the
    deciles give. Where the quartiles tie (flags, rare counts) it comes from how rarely they are left. A
    constant gets a tiny scale, so that any real change stands out. An empty column gets (0, 1).
    """
    columns = np.array(sample.T, order="C")
    columns.sort()
    present = np.count_nonzero(columns == columns, axis=1)
    position = np.maximum(present - 1, 0) * _QUANTILES
    each = np.arange(len(columns))
    below, above = columns[each, position.astype(int)], columns[each, np.ceil(position).astype(int)]
    low, lower, centre, upper, high = below + (above - below) * (position % 1)
    scale = np.maximum((upper - lower) / _NORMAL_IQR, 0.5 * (high - low) / _NORMAL_DECILE_RANGE)
    rounding = np.maximum(_ROUNDING * np.abs(centre), _STORAGE_ROUNDING * (high - low))
    for j in np.flatnonzero(~(upper - lower > rounding)):
        if present[j]:
            scale[j] = _scale_of_ties(columns[j, : present[j]] - centre[j], rounding[j], abs(centre[j]))
        else:
            centre[j], scale[j] = 0.0, 1.0
    return centre, np.maximum(scale, _SMALLEST_SCALE)


def _scale_of_ties(deviations: Floats, rounding: float, size: float) -> float:
    """Puts a departure that has probability p about √(2 ln 1/p) scales out, as a normal tail would."""
    departures = deviations[np.abs(deviations) > rounding]
    if not len(departures):
        return min(1e-4 * size, max(1e-4, 1e-12 * size)) or 1e-6
    surprise = -math.log(min(len(departures) / len(deviations), 0.5))
    return 0.85 * math.sqrt(departures @ departures / len(departures) / (2 * surprise))


def mode_scales(sample: Floats) -> Floats:
    """The spread within a mode, for each column whose density has a deep dip; else infinity.

    The interquartile range of such a column spans the dip, and a kernel that wide would fill it.
    """
    columns = np.sort(np.ascontiguousarray(sample.T))
    present = np.count_nonzero(columns == columns, axis=1)[:, None]
    edges = np.take_along_axis(columns, (present * _WINDOW_EDGES).astype(int), axis=1)
    widths = edges[:, 1:] - edges[:, :-1]  # Each holds 5% of the rows: narrow where they are dense.
    left = np.minimum.accumulate(widths, axis=1)
    right = np.minimum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]
    # Among many features, a shallow dip in one is not worth the weight that sharpening would give it.
    depth = min(max(2.0 * len(columns) - 1, 3.0), 7.0)
    excess = widths - depth * np.maximum(left, right)
    each, dip = np.arange(len(columns)), np.argmax(excess, axis=1)
    # A normal mode's peak density is 0.4 of its mass over its spread; the narrowest window overstates that.
    mass = _WINDOW_EDGES[dip] + 0.025
    spread = 0.7 * (mass**2 * left[each, dip] + (1 - mass) ** 2 * right[each, dip]) / 0.05
    # Flags and counts have dips too, but no event falls into those.
    return np.where((present[:, 0] >= 200) & (left[:, -1] > 0) & (excess[each, dip] > 0), spread, np.inf)


def whitening(
    scaled: Floats, independent_rows: float, sharpening: Floats | float = 1.0, lagged: bool = False
) -> tuple[Floats, float]:
    """A symmetric matrix that stretches the thin directions of a scaled sample, and its log-determinant.

    It is for the sample times `sharpening`. Only strong correlations count: directions with more than
    half the usual variance stay as they are. The matrix is empty where there is nothing to do.
    """
    # Among lags, the widest direction is their sum and the thinnest are noise. Neither may drown the shape.
    thinnest, widest = (0.2, 1.0) if lagged else (0.04, math.inf)
    dimension, nothing = scaled.shape[1], (np.empty((0, 0)), 0.0)
    # Sampling noise alone shrinks the smallest eigenvalue by this factor (Marchenko and Pastur).
    noise = max(1 - math.sqrt(dimension / independent_rows), 0.0) ** 2
    if noise <= 0.05:
        return nothing
    correlation = _correlation(scaled)
    if np.abs(correlation).sum(axis=0).max() < 1.5:  # Gershgorin: every variance is above a half.
        return nothing
    variances, directions = np.linalg.eigh(correlation * np.outer(sharpening, sharpening))
    thin = np.clip(variances / noise, thinnest, 0.5)
    stretch = np.sqrt((1 - thin) / thin / np.maximum(variances / widest, 1))
    if (stretch == 1).all():
        return nothing
    return (directions * stretch) @ directions.T, float(np.log(stretch).sum())


def _correlation(scaled: Floats) -> Floats:
    present = scaled == scaled
    clipped = np.clip(np.where(present, scaled, 0.0), -3, 3)
    clipped -= clipped.mean(axis=0)
    products = clipped.T @ clipped
    if not present.all():
        shared = present.astype(float)
        products /= np.maximum(shared.T @ shared, len(scaled) / 4)
    spread = np.sqrt(np.maximum(products.diagonal(), 1e-9))
    correlation = products / spread / spread[:, None]
    np.fill_diagonal(correlation, 1.0)
    return correlation
