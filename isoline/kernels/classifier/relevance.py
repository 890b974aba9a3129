"""The classifier's metric: scaled features with their tails drawn in, each weighed by how much f uses it."""

from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.fastmath import exp2
from isoline.kernels.compile.jit import inner_loop
from isoline.kernels.svm.gaussian import aligned_zeros, fill_exponents

# Past this, values grow as a logarithm, so an extreme row still has neighbours to take a class from.
TAMING_KNEE = 2.0
_LEAST_SHARE = 0.05  # So that a feature that starts to matter can still be noticed.
_DOUBT = 16  # Rows: a small sample says little about relevance.
_POWER = 0.375  # At 0.5 the gains are in proportion to the slopes, and run away from refit to refit.


class Slopes(NamedTuple):
    """Over some points: Σ (∂f/∂xⱼ)² up to a factor, the mean count of centres in reach, and max |f|."""

    squared_slopes: Floats
    neighbours: float
    height: float


def survey(points: Singles, centres: Singles, coefficients: Singles) -> Slopes:
    slopes = np.zeros(points.shape[1])
    return Slopes(slopes, *_survey(points, centres, coefficients, aligned_zeros(len(coefficients)), slopes))


def relevance_of(squared_slopes: Floats, rows: int) -> Floats:
    """Each feature's weight, about 1, from the slopes of a fit to so many `rows`."""
    shares = squared_slopes + 1e-300
    return (shares / shares.sum() * len(shares) + (_LEAST_SHARE + _DOUBT / rows)) ** _POWER


@inner_loop
def _survey(
    points: Singles, centres: Singles, coefficients: Singles, terms: Singles, totals: Floats
) -> tuple[float, float]:
    reach = height = np.float32(0.0)
    for k in range(len(points)):
        fill_exponents(points[k], centres, terms)
        value = np.float32(0.0)
        for i in range(len(terms)):
            kernel = exp2(-terms[i])
            terms[i] = coefficients[i] * kernel
            reach += kernel
            value += terms[i]
        height = max(height, abs(value))
        for j in range(len(totals)):
            slope, coordinate, coordinates = np.float32(0.0), points[k, j], centres[j]
            for i in range(len(terms)):
                slope += terms[i] * (coordinates[i] - coordinate)
            totals[j] += np.float64(slope) * slope
    return np.float64(reach) / len(points), np.float64(height)
