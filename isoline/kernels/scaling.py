"""Robust centres, scales and whitening, from a sample in which NaN marks a gap."""

import numpy as np

from isoline.kernels.arrays import Floats

_IQR_OF_NORMAL = 1.349
_ROUNDING = 1e-14  # Relative differences below this come from arithmetic, not from the data.
_SMALLEST_VARIANCE = 0.04


def centre_and_scale(sample: Floats) -> tuple[Floats, Floats]:
    """Each column's median and a positive scale; `sample` is (n, d).

    The scale is the interquartile range, as a normal standard deviation. Where that is zero (flags, rare
    counts) it is twice the standard deviation, which is about the same for a flag that is set a quarter of
    the time. A constant gets a tiny scale, so that any real change stands out. An empty column gets (0, 1).
    """
    columns = np.sort(np.ascontiguousarray(sample.T))
    present = np.count_nonzero(columns == columns, axis=1)
    position = np.maximum(present - 1, 0) * np.array([[0.25], [0.5], [0.75]])
    each = np.arange(len(columns))
    below, above = columns[each, position.astype(int)], columns[each, np.ceil(position).astype(int)]
    lower, centre, upper = below + (above - below) * (position % 1)
    scale = (upper - lower) / _IQR_OF_NORMAL
    for j in np.flatnonzero(~(scale > _ROUNDING * np.abs(centre))):
        if present[j]:
            scale[j] = _scale_without_quartiles(columns[j, : present[j]] - centre[j], abs(centre[j]))
        else:
            centre[j], scale[j] = 0.0, 1.0
    return centre, scale


def _scale_without_quartiles(deviations: Floats, size: float) -> float:
    spread = 2 * float(deviations.std())
    if spread > _ROUNDING * size:
        return spread
    return min(1e-4 * size, max(1e-4, 1e-12 * size)) or 1e-6


def whitening(scaled: Floats, independent_rows: float) -> tuple[Floats, float]:
    """A symmetric matrix that stretches the thin directions of a scaled sample, and its log-determinant.

    Only strong correlations count: directions with more than half the usual variance stay as they are.
    The matrix is empty where there is nothing to stretch.
    """
    dimension = scaled.shape[1]
    # Sampling noise alone shrinks the smallest eigenvalue by this factor (Marchenko and Pastur).
    noise = max(1 - np.sqrt(dimension / independent_rows), 0.0) ** 2
    if dimension > 1 and noise > 0.05:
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
        variances, directions = np.linalg.eigh(correlation)
        variances = np.clip(variances / noise, _SMALLEST_VARIANCE, 0.5)
        if variances[0] < 0.5:
            stretch = np.sqrt((1 - variances) / variances)
            return (directions * stretch) @ directions.T, float(np.log(stretch).sum())
    return np.empty((0, 0)), 0.0
