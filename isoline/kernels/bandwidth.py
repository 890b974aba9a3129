"""The bandwidth schedule σₙ = c · n^(-rate)."""

import numpy as np

from isoline.kernels.arrays import Floats, Singles

_RESERVOIRS_SUPPORTED = 3
_REFERENCE_COUNT = 768  # The effective count at 1,024 events, where the constant is set.
_DEAD_BAND = 1.2


def default_rate(dimension: int) -> float:
    """The paper's rate for a target whose modulus of continuity has exponent 1 (after Theorem 3)."""
    return 3 / (4 + 3 * dimension)


def effective_count(n: float, reservoir_size: int) -> float:
    """Rises with n and levels off: a bounded sample cannot support a σ that shrinks for ever."""
    supported = _RESERVOIRS_SUPPORTED * reservoir_size
    return n * supported / (n + supported)


def bandwidth(constant: float, rate: float, n: float, reservoir_size: int) -> float:
    return float(constant * effective_count(n, reservoir_size) ** -rate)


def median_distance(points: Floats | Singles) -> float:
    """The median distance between distinct points, from 2n pairs; 1 if all are equal."""
    count = len(points)
    differences = np.concatenate([points - np.roll(points, count // parts, axis=0) for parts in (2, 3)])
    squares = np.einsum("ij,ij->i", differences, differences)
    squares = np.sort(squares[squares > 1e-8])
    return float(np.sqrt(squares[len(squares) // 2])) if len(squares) else 1.0


def steady_constant(previous: float | None, reference_sigma: float, rate: float) -> float:
    """The c that gives `reference_sigma` at 1,024 events, or the previous c if that is close.

    Following every estimate would make σ jitter around its schedule.
    """
    constant = reference_sigma * _REFERENCE_COUNT**rate
    return previous if previous and 1 / _DEAD_BAND < constant / previous < _DEAD_BAND else constant
