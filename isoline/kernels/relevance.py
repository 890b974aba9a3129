"""The classifier's metric: scaled features with their tails drawn in, each weighed by how much f uses it."""

import math

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.fastmath import exp2
from isoline.kernels.gaussian import aligned_zeros, fill_exponents
from isoline.kernels.geometry import Geometry, place_rows
from isoline.kernels.jit import inner_loop, per_event

_KNEE = 2.0
_LEAST_SHARE = 0.05  # So that a feature that starts to matter can still be noticed.
_DOUBT = 16  # Rows: a small sample says little about relevance.
_POWER = 0.375  # At 0.5 the gains are in proportion to the slopes, and run away from refit to refit.


def tamed_rows(values: Floats, geometry: Geometry) -> Singles:
    """The (n, width) rows as scaled and tamed points."""
    points = place_rows(values, values, geometry, 1.0)
    tame(points.reshape(-1), points.size)
    return points


@per_event
def tame(coordinates: Singles, count: int) -> None:
    """Make far values grow as a logarithm. An extreme row then still has neighbours to take a class from."""
    for j in range(count):
        size = abs(coordinates[j])
        if size > _KNEE:
            coordinates[j] = math.copysign(_KNEE * (1 + math.log(size / _KNEE)), coordinates[j])


def relevance_of(
    probes: Singles, centres: Singles, coefficients: Singles, gains: Singles, rows: int
) -> Floats:
    """Each feature's weight, about 1, from the squared slope of f along it at the `probes`.

    Probes and centres have been multiplied by `gains`. `rows` is the size of the sample behind f.
    """
    slopes = np.zeros(len(gains))
    _add_squared_slopes(probes, centres, coefficients, aligned_zeros(len(coefficients)), slopes)
    slopes = slopes * gains * gains + 1e-300
    return (slopes * (len(gains) / slopes.sum()) + (_LEAST_SHARE + _DOUBT / rows)) ** _POWER


@inner_loop
def _add_squared_slopes(
    points: Singles, centres: Singles, coefficients: Singles, terms: Singles, totals: Floats
) -> None:
    for k in range(len(points)):
        fill_exponents(points[k], centres, terms)
        for i in range(len(terms)):
            terms[i] = coefficients[i] * exp2(-terms[i])
        for j in range(len(totals)):
            slope, coordinate, coordinates = np.float32(0.0), points[k, j], centres[j]
            for i in range(len(terms)):
                slope += terms[i] * (coordinates[i] - coordinate)
            totals[j] += np.float64(slope) * slope
