"""The first half of a refit: choose the space in which the level set measures distances."""

from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Flags, Floats, Integers
from isoline.kernels.sampling.geometry import Geometry, place_rows
from isoline.kernels.sampling.reservoir import representatives
from isoline.kernels.sampling.scaling import centre_and_scale, mode_scales, whitening
from isoline.kernels.svm.bandwidth import one_class_sigma

_ROWS = 512  # Enough for quantiles and correlations.
_MOST_SHARPENING = 8
_NO_WHITENING = np.empty((0, 0), np.float32)


class Chosen(NamedTuple):
    """The columns to fit, in the order of their names, each with the side that matters and a least scale."""

    columns: Integers
    sides: Floats
    least_scales: Floats


class Space(NamedTuple):
    geometry: Geometry
    log_jacobian: float
    reference_sigma: float


def fit_space(values: Floats, weights: Floats, counted: Flags, chosen: Chosen, lagged: bool) -> Space:
    """Fit scales and whitening to the `counted` rows."""
    columns, sides, least_scales = chosen
    rows = values.take(representatives(weights * counted, min(len(values), _ROWS)), axis=0)
    own = rows.take(columns, axis=1)
    centre, scale = centre_and_scale(own)
    scale = np.maximum(scale, least_scales)
    scaled = (own - centre) / scale
    if sides.any():
        scaled[scaled * sides < 0] = 0.0
    independent_rows = float(weights.sum()) ** 2 / float(weights @ weights)

    def sharpened_by(factors: Floats) -> tuple[Geometry, float]:
        matrix, log_determinant = whitening(scaled, independent_rows, factors, lagged)
        axes = np.array([0 * factors, centre, factors / scale, sides]).T.copy()
        log_jacobian = log_determinant + float(np.log(factors / scale).sum())
        return Geometry(
            columns, axes, matrix.astype(np.float32) if len(matrix) else _NO_WHITENING
        ), log_jacobian

    geometry, log_jacobian = sharpened_by(np.ones(len(columns)))
    plain = sharpened = place_rows(rows, geometry, 1.0)
    sharpening = np.clip(1 / mode_scales(scaled), 1, _MOST_SHARPENING)
    if sharpening.max() > 1:
        geometry, log_jacobian = sharpened_by(sharpening)
        sharpened = place_rows(rows, geometry, 1.0)
    return Space(geometry, log_jacobian, one_class_sigma(plain, sharpened))
