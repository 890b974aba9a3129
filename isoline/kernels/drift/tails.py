"""Tail probabilities. A *deviance* is a squared normal deviate with the same tail as a statistic."""

import math

from isoline.kernels.compile.jit import subroutine


@subroutine
def two_sided(deviance: float) -> float:
    return math.erfc(math.sqrt(deviance / 2))


@subroutine
def deviance_of(p_value: float) -> float:
    """The inverse of `two_sided`, roughly, for small p-values."""
    double = -2 * math.log(max(min(p_value, 0.3), 1e-300))
    return double - math.log(math.pi / 2 * (double - math.log(double) + 1.5))


@subroutine
def normalised(t_squared: float, freedom: float) -> float:
    """The deviance of Student's t (Wallace's approximation)."""
    return (freedom - 0.5) * math.log1p(t_squared / freedom)


@subroutine
def skew_factor(growth: float, share: float) -> float:
    """What to multiply t² by for a skewed variable, whose variance grows by `growth` with the gap.

    This is the G-test of two Poisson counts with that skew. The tested side has `share` of the events.
    """
    if abs(growth) < 1e-3:
        return 1.0
    pooled = math.log1p(growth * share)
    g = share * (1 + growth) * (math.log1p(growth) - pooled) - (1 - share) * pooled
    return 2 * g / (growth * growth * share * (1 - share))


@subroutine
def chi_squared_deviate(ratio: float, freedom: float) -> float:
    """The normal deviate of a χ² variable that is `ratio` times its mean, for a ratio above 1."""
    return math.sqrt(freedom * max(ratio - 1 - math.log(ratio), 0.0)) + math.sqrt(2 / freedom) / 3


@subroutine
def chi_squared_ratio(deviate: float, freedom: float) -> float:
    """The inverse of `chi_squared_deviate`."""
    target = max(deviate - math.sqrt(2 / freedom) / 3, 1e-3) ** 2.0 / freedom
    ratio = 1 + target + math.sqrt(2 * target)
    for _ in range(3):
        ratio -= (ratio - 1 - math.log(ratio) - target) / (1 - 1 / ratio)
    return ratio


@subroutine
def takeover(ratio: float, freedom: float) -> float:
    """From 0 to 1 as a ratio of variances, on so many degrees of freedom, goes from chance to proof."""
    errors = (math.sqrt(ratio) - 1) * math.sqrt(2 * freedom)
    return max(0.0, min(1.0, (errors - 2) / 2))
