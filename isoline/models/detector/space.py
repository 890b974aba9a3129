"""The first half of a refit: choose the space in which the level set measures distances."""

from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Flags, Floats, Integers
from isoline.kernels.detector import tuning
from isoline.kernels.sampling.geometry import Geometry, place_rows
from isoline.kernels.sampling.reservoir import representatives
from isoline.kernels.sampling.scaling import centre_and_scale, mode_scales, whitening
from isoline.kernels.svm.bandwidth import one_class_sigma
from isoline.models.options import DetectorOptions

_ROWS = 512  # Enough for quantiles and correlations.
_MOST_SHARPENING = 8


class Space(NamedTuple):
    geometry: Geometry
    log_jacobian: float
    reference_sigma: float


def fit_space(
    values: Floats,
    weights: Floats,
    counted: Flags,
    columns: Integers,
    sides: Floats,
    options: DetectorOptions,
) -> Space:
    """Fit scales and whitening to the `counted` rows, for the given columns."""
    rows = values.take(representatives(weights * counted, min(len(values), _ROWS)), axis=0)
    own = rows.take(columns, axis=1)
    centre, scale = centre_and_scale(own)
    scaled = (own - centre) / scale
    if sides.any():
        scaled[scaled * sides < 0] = 0.0
    knees = np.zeros(len(columns)) if options.level else _knees(scaled)
    independent_rows = float(weights.sum()) ** 2 / float(weights @ weights)

    def sharpened_by(factors: Floats) -> tuple[Geometry, float]:
        matrix, log_determinant = whitening(scaled, independent_rows, factors, options.lags > 0)
        axes = np.array([knees * factors, centre, factors / scale, sides]).T.copy()
        log_jacobian = log_determinant + float(np.log(factors / scale).sum())
        return Geometry(columns, axes, matrix.astype(np.float32)), log_jacobian

    geometry, log_jacobian = sharpened_by(np.ones(len(columns)))
    plain = sharpened = place_rows(rows, geometry, 1.0)
    sharpening = np.clip(1 / mode_scales(scaled), 1, _MOST_SHARPENING)
    if sharpening.max() > 1:
        geometry, log_jacobian = sharpened_by(sharpening)
        sharpened = place_rows(rows, geometry, 1.0)
    return Space(geometry, log_jacobian, one_class_sigma(plain, sharpened))


def _knees(scaled: Floats) -> Floats:
    """Where each long-tailed column turns to a logarithm, so that it cannot drown the others; else 0."""
    sizes = np.sort(np.fmax(np.abs(scaled.T), 0.0))
    is_long = sizes[:, len(scaled) * 49 // 50] > tuning.LONG_TAIL
    return is_long * tuning.KNEE
