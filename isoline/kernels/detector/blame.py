"""Which features make an event unusual, and what they should have been."""

import math

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.fastmath import exp2
from isoline.kernels.compile.jit import inner_loop, internal, per_event
from isoline.kernels.detector.level_set import Scorer, exact
from isoline.kernels.sampling.geometry import CENTRE, INVERSE_SCALE, KNEE, WIDEST_KNEE, place
from isoline.kernels.svm.gaussian import add_feature, aligned_zeros, smallest

_BLAMED = 0.15  # Features with at least this share are free to move toward the expected point.
_CLIMBS = 4


def blame(rows: Floats, fit: Scorer) -> tuple[Floats, Floats]:
    """Each fitted column's share of each row's distance from normal, and the value it should have had."""
    dimension = len(fit.geometry.columns)
    matrix = fit.geometry.whitening if len(fit.geometry.whitening) else np.eye(dimension, dtype=np.float32)
    unwhiten = np.linalg.inv(matrix) if len(fit.geometry.whitening) else matrix
    plain = np.ascontiguousarray(unwhiten @ fit.centres[:-1])
    shares, typical = np.zeros((2, len(rows), dimension))
    vectors, scratch = np.empty((3, dimension), np.float32), aligned_zeros(fit.centres.shape[1])
    _blame(rows, fit, matrix @ matrix, unwhiten, plain, vectors, scratch, shares, typical)
    axes, size = fit.geometry.axes, np.abs(typical) / fit.stretch
    knee = np.where(axes[:, KNEE] > 0, axes[:, KNEE], WIDEST_KNEE)
    size = np.where(size > knee, knee * np.exp(size / knee - 1), size)
    return shares, np.copysign(size, typical) / axes[:, INVERSE_SCALE] + axes[:, CENTRE]


@per_event
def _blame(
    rows: Floats,
    fit: Scorer,
    precision: Singles,
    unwhiten: Singles,
    plain: Singles,
    vectors: Singles,
    scratch: Singles,
    shares: Floats,
    typical: Floats,
) -> None:
    columns, centres = fit.geometry.columns, fit.centres
    start, point, moved = vectors[0], vectors[1], vectors[2]
    for i in range(len(rows)):
        gaps = place(rows[i], fit.geometry, fit.stretch, start, point)
        exact(rows[i], columns, gaps, point, centres, 0, 0, scratch)
        _to_weights(scratch)
        distance = 0.0
        for a in range(len(columns)):
            start[a], moved[a] = _dot(unwhiten[a], point), _dot(scratch, plain[a])
            distance += (point[a] - _dot(scratch, centres[a])) ** 2
        # The nearest normal points give first suspects. Where features are correlated, that includes the
        # innocent partner; the typical point that the suspects climb to tells them apart.
        for _ in range(2):
            _split(rows[i], columns, start, moved, precision, point, shares[i])
            _climb(start, moved, shares[i], max(distance / 4, 1.0), plain, centres[-1], scratch)
        for a in range(len(columns)):
            typical[i, a] = moved[a]


@internal
def _split(
    row: Floats,
    columns: Integers,
    start: Singles,
    moved: Singles,
    precision: Singles,
    step: Singles,
    shares: Floats,
) -> None:
    """Split the whitened squared distance between two points over the features that are present."""
    total = 0.0
    for a in range(len(columns)):
        step[a] = start[a] - moved[a]
    for a in range(len(columns)):
        if math.isfinite(row[columns[a]]):
            shares[a] = max(step[a] * _dot(precision[a], step), 0.0) + 1e-30
            total += shares[a]
    for a in range(len(columns)):
        shares[a] /= total


@internal
def _climb(
    start: Singles,
    moved: Singles,
    shares: Floats,
    widening: float,
    plain: Singles,
    offsets: Singles,
    scratch: Singles,
) -> None:
    """Mean shift on the blamed features, with a kernel as wide as they are far, holding the others."""
    for _ in range(_CLIMBS):
        for k in range(len(scratch)):
            scratch[k] = 0.0
        for a in range(len(start)):
            if shares[a] >= _BLAMED:
                add_feature(moved[a], plain[a], scratch)
        for k in range(len(scratch)):
            scratch[k] = offsets[k] + scratch[k] * np.float32(1 / widening)
        for a in range(len(start)):
            if 0 < shares[a] < _BLAMED:
                add_feature(start[a], plain[a], scratch)
        _to_weights(scratch)
        for a in range(len(start)):
            moved[a] = _dot(scratch, plain[a])


@inner_loop
def _to_weights(exponents: Singles) -> None:
    shift, total = smallest(exponents, len(exponents)), np.float32(0.0)
    for k in range(len(exponents)):
        exponents[k] = exp2(shift - exponents[k])
        total += exponents[k]
    for k in range(len(exponents)):
        exponents[k] = exponents[k] / total if exponents[k] > 1e-20 else np.float32(0.0)


@inner_loop
def _dot(a: Singles, b: Singles) -> np.float32:
    total = np.float32(0.0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total
