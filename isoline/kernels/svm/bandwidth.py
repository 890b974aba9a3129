"""The bandwidth schedule σₙ = c · n^(-rate)."""

import math
from functools import cache

import numpy as np
from scipy.special import chdtri

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.jit import per_event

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


def widening(dimension: int, n: float, reservoir_size: int) -> float:
    """The default σ after n events, over that at 1,024 events."""
    return float((_REFERENCE_COUNT / effective_count(n, reservoir_size)) ** default_rate(dimension))


def pair_distances(points: Singles) -> Floats:
    """The distances above zero among 2n pairs of the points, in rising order; [1] if all are equal."""
    distances = np.ones(2 * len(points))
    distances = distances[: _fill_distances(points, distances) or 1]
    distances.sort()
    return distances


@per_event
def _fill_distances(points: Singles, distances: Floats) -> int:
    found = 0
    for parts in range(2, 4):
        for i in range(len(points)):
            square, other = 0.0, i - len(points) // parts
            for a in range(points.shape[1]):
                square += (points[i, a] - points[other, a]) * (points[i, a] - points[other, a])
            if square > 1e-8:
                distances[found] = math.sqrt(square)
                found += 1
    return found


def percentile(distances: Floats, percent: int) -> float:
    """Of the rising `pair_distances`."""
    return distances.item(len(distances) * percent // 100)


def one_class_sigma(distances: Floats, dimension: int) -> float:
    """The detector's σ at 1,024 events, from a sample's `pair_distances`.

    It is a share of the median distance, or less on data that lie along a curve. It is widened where tails
    are longer than a normal distribution's, since alarms are decided there.
    """
    near, median, far = percentile(distances, 5), percentile(distances, 50), percentile(distances, 99)
    tail = far / median / _normal_tail(dimension)
    sigma = min(0.25 * dimension / (dimension + 0.3) * median, max(near, 0.12 * median)) * max(tail, 1.0)
    return min(sigma, min(0.15 * dimension, 0.5) * median)


def least_sigma(distances: Floats) -> float:
    """Wide enough for a typical point to see 5% of the others."""
    return 0.6 * percentile(distances, 5)


@cache
def _normal_tail(dimension: int) -> float:
    """The 99th percentile of the distances between normal points, over their median."""
    return math.sqrt(chdtri(dimension, 0.01) / chdtri(dimension, 0.5))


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
