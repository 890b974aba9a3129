"""Probabilities from decision values: P(positive) = 1 / (1 + exp(-(slope · f + offset))).

The two numbers are tracked by an extended Kalman filter, from values of f computed before each label was
learned, so they never see the optimism of a fit on its own sample.
"""

import math

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import per_event

_SLOPE, _OFFSET, _SLOPE_VARIANCE, _COVARIANCE, _OFFSET_VARIANCE, _GAIN = range(6)
_WANDER = 1e-5  # Variance added with each label, so that the map can follow a fit that changes.


def new_platt() -> Floats:
    """The filter's state before any label."""
    return np.array([2.0, 0.0, 1.0, 0.0, 0.1, 1.0])


@per_event
def slope(platt: Floats) -> float:
    return platt[_SLOPE] * platt[_GAIN]


@per_event
def log_odds(platt: Floats, value: float) -> float:
    return slope(platt) * value + platt[_OFFSET]


@per_event
def probability(platt: Floats, value: float) -> float:
    return 1 / (1 + math.exp(-log_odds(platt, value)))


@per_event
def observe(platt: Floats, value: float, positive: bool) -> float:
    """Update the map with one label. Returns the probability that it gave to the other label."""
    p, value = probability(platt, value), value * platt[_GAIN]
    along_slope = platt[_SLOPE_VARIANCE] * value + platt[_COVARIANCE]
    along_offset = platt[_COVARIANCE] * value + platt[_OFFSET_VARIANCE]
    error, curvature = positive - p, p * (1 - p)
    spread = along_slope * value + along_offset
    # The curvature at a confident mistake is near 0, which would let it throw the map far.
    step = error / (1 + max(curvature, abs(error) / 4) * spread)
    platt[_SLOPE] = max(platt[_SLOPE] + step * along_slope, 0.0)
    platt[_OFFSET] += step * along_offset
    gain = curvature / (1 + curvature * spread)
    platt[_SLOPE_VARIANCE] += _WANDER - gain * along_slope * along_slope
    platt[_COVARIANCE] -= gain * along_slope * along_offset
    platt[_OFFSET_VARIANCE] += _WANDER - gain * along_offset * along_offset
    return abs(error)


def follow_refit(platt: Floats, height: float, share: float) -> None:
    """Allow for a new fit whose |f| reaches `height`, and `share` of whose sample is new."""
    platt[_GAIN] = 1 / min(max(height, 1e-30), 1.0)  # A large λ shrinks f, but not what it tells.
    platt[_SLOPE_VARIANCE] += 0.02 * share * (1 + platt[_SLOPE] ** 2)
    platt[_OFFSET_VARIANCE] += 0.02 * share * (1 + platt[_OFFSET] ** 2)
