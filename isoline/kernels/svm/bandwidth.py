"""The bandwidth schedule σₙ = c · n^(-rate)."""

import math

import numpy as np
from scipy.special import chdtri

from isoline.kernels.arrays import Floats, Singles

_RESERVOIRS_SUPPORTED = 3
_REFERENCE_COUNT = 768  # The effective count at 1,024 events, where the constant is set.
_DEAD_BAND = 1.15


def default_rate(dimension: int) -> float:
    """The paper's rate for a target whose modulus of continuity has exponent 1 (after Theorem 3)."""
    return 3 / (4 + 3 * dimension)


def effective_count(n: float, reservoir_size: int) -> float:
    """Rises with n and levels off: a bounded sample cannot support a σ that shrinks for ever."""
    supported = _RESERVOIRS_SUPPORTED * reservoir_size
    return n * supported / (n + supported)


def bandwidth(constant: float, rate: float, n: float, reservoir_size: int) -> float:
    return float(constant * effective_count(n, reservoir_size) ** -rate)


def pair_distances(points: Floats | Singles) -> Floats:
    """The distances above zero among 2n pairs of the points, in rising order; [1] if all are equal."""
    count = len(points)
    differences = np.concatenate([points - np.roll(points, count // parts, axis=0) for parts in (2, 3)])
    squares = np.einsum("ij,ij->i", differences, differences)
    squares = np.sort(squares[squares > 1e-8])
    return np.sqrt(squares, dtype=float) if len(squares) else np.ones(1)


def median_distance(points: Floats | Singles) -> float:
    """The median distance between distinct points."""
    distances = pair_distances(points)
    return float(distances[len(distances) // 2])


def one_class_sigma(plain: Singles, sharpened: Singles) -> float:
    """The detector's σ at 1,024 events, from a sample before and after its modes were pulled apart.

    It is a share of the median distance, or less on data that lie along a curve. It is widened where tails
    are longer than a normal distribution's, since alarms are decided there, and is always wide enough for a
    typical point to see 5% of the others.
    """
    dimension, distances = plain.shape[1], pair_distances(plain)
    near, median, far = (float(distances[len(distances) * percent // 100]) for percent in (5, 50, 99))
    tail = far / median / math.sqrt(chdtri(dimension, 0.01) / chdtri(dimension, 0.5))
    sigma = min(0.25 * dimension / (dimension + 0.3) * median, max(near, 0.12 * median)) * max(tail, 1.0)
    distances = distances if sharpened is plain else pair_distances(sharpened)
    return max(min(sigma, min(0.15 * dimension, 0.5) * median), 0.6 * float(distances[len(distances) // 20]))


def next_bandwidth(
    reference_sigma: float,
    previous: float | None,
    dimension: int,
    n: int,
    reservoir_size: int,
    constant: float | None,
    rate: float | None,
) -> tuple[float, float]:
    """σ and c for a refit. `constant` and `rate` are the user's, where set.

    Otherwise c is the one that gives `reference_sigma` at 1,024 events, or the `previous` c if that is
    close: following every estimate would make σ jitter around its schedule.
    """
    rate = default_rate(dimension) if rate is None else rate
    if constant is None:
        constant = reference_sigma * _REFERENCE_COUNT**rate
        if previous and 1 / _DEAD_BAND < constant / previous < _DEAD_BAND:
            constant = previous
    return bandwidth(constant, rate, n, reservoir_size), constant
