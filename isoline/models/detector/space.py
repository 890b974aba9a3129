"""The first half of a refit: choose the space in which the level set measures distances."""

import math
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.sampling.geometry import (
    CENTRE,
    INVERSE_SCALE,
    KNEE,
    NO_WHITENING,
    SIDE,
    WIDEST_KNEE,
    Geometry,
    place_rows,
)
from isoline.kernels.sampling.reservoir import representatives
from isoline.kernels.sampling.scaling import column_shapes, strong_correlation, whitening
from isoline.kernels.svm.bandwidth import least_sigma, one_class_sigma, pair_distances

_ROWS = 512  # Enough for quantiles and correlations.
_MOST_SHARPENING = 8
# A kernel this narrow, in spreads of a mode, keeps out of the dip. A narrower one roughens the level set.
_SIGMA_IN_A_MODE = 0.27


class Chosen(NamedTuple):
    """The columns to fit, in the order of their names, each with the side that matters and a least scale."""

    columns: Integers
    sides: Floats
    least_scales: Floats


class Space(NamedTuple):
    geometry: Geometry
    log_jacobian: float
    reference_sigma: float


def fit_space(
    values: Floats, weights: Floats, counted: Floats, chosen: Chosen, lagged: bool, widening: float
) -> Space:
    """Fit scales and whitening to the rows, by the part of their weights that is `counted`.

    The kernel will be about `widening` times the reference σ.
    """
    columns, sides, least_scales = chosen
    rows = values.take(representatives(counted, min(len(values), _ROWS)), axis=0)
    own = rows.take(columns, axis=1)
    centre, scale, mode_spread = column_shapes(own)
    scale, correlation = np.maximum(scale, least_scales), None
    if len(columns) > 1:
        scaled = (own - centre) / scale
        if np.count_nonzero(sides):
            scaled[scaled * sides < 0] = 0.0
        correlation = strong_correlation(scaled)

    def sharpened_by(factors: Floats) -> tuple[Geometry, float, Floats]:
        matrix, log_determinant, axes = NO_WHITENING, 0.0, np.empty((len(columns), 4))
        if correlation is not None:
            independent_rows = float(weights.sum()) ** 2 / float(weights.dot(weights))
            matrix, log_determinant = whitening(
                correlation * factors * factors[:, None], independent_rows, lagged
            )
        axes[:, KNEE], axes[:, SIDE] = WIDEST_KNEE, sides
        axes[:, CENTRE], axes[:, INVERSE_SCALE] = centre, factors / scale
        geometry = Geometry(columns, axes, matrix)
        log_jacobian = log_determinant + sum(map(math.log, axes[:, INVERSE_SCALE].tolist()))
        return geometry, log_jacobian, pair_distances(place_rows(rows, geometry, 1.0))

    geometry, log_jacobian, distances = sharpened_by(np.ones(len(columns)))
    sigma = one_class_sigma(distances, len(columns))
    # Pull modes apart. With one side folded onto the median, a column has no dip left.
    need = min(widening * max(sigma, least_sigma(distances)) / _SIGMA_IN_A_MODE, 1.0)
    sharpening = need * scale / mode_spread * (sides == 0)
    if max(sharpening.tolist()) > 1:
        geometry, log_jacobian, distances = sharpened_by(sharpening.clip(1, _MOST_SHARPENING))
    return Space(geometry, log_jacobian, max(sigma, least_sigma(distances)))
