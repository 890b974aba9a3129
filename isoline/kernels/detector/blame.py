"""Which features make an event unusual, and what they should have been."""

import math

import numpy as np

from isoline.kernels.arrays import Flags, Floats, Integers, Singles
from isoline.kernels.compile.fastmath import exp2
from isoline.kernels.compile.handle import Handle, load
from isoline.kernels.compile.jit import inner_loop, internal, per_event
from isoline.kernels.detector import tuning
from isoline.kernels.detector.layout import MODEL, Model
from isoline.kernels.detector.level_set import exact
from isoline.kernels.sampling.geometry import CENTRE, INVERSE_SCALE, KNEE, place
from isoline.kernels.svm.gaussian import add_feature, aligned_zeros, smallest

_BLAMED = 0.15  # Features with at least this share are free to move toward the expected point.
_CLIMBS = 4
_MODEL = MODEL.type


def blame(notes: Floats, model: Handle[Model]) -> tuple[Floats, Floats]:
    """For each of a task's notes, each feature's share of the blame and the value it should have had.

    A feature that is odd by itself is blamed by its surprise. Otherwise the level set decides.
    """
    fit, answers = model.parts.fit, np.empty((2, len(notes), len(model.parts.features)))
    shares, expected, is_joint = answers[0], answers[1], np.empty(len(notes), bool)
    if _blame_alone(model.address, notes, shares, expected, is_joint):
        dimension, matrix = len(fit.geometry.columns), fit.geometry.whitening
        if len(matrix):
            unwhiten = np.linalg.inv(matrix)
            space = matrix @ matrix, unwhiten, unwhiten @ fit.centres[:-1]
        else:
            identity = np.eye(dimension, dtype=np.float32)
            space = identity, identity, fit.centres[:-1]
        room = np.empty((3, dimension), np.float32), aligned_zeros(fit.centres.shape[1]), np.empty(dimension)
        _blame_jointly(model.address, notes, is_joint, *space, *room, shares, expected)
    return shares, expected


@per_event
def _blame_alone(address: int, notes: Floats, shares: Floats, expected: Floats, is_joint: Flags) -> bool:
    """Returns whether any note is left to the level set. A negligible feature's columns become gaps."""
    model, count, any_joint = load(address, _MODEL), shares.shape[1], False
    columns, stride = model.fit.geometry.columns, len(model.columns) // count
    for i in range(len(notes)):
        row, total, is_odd, is_placed = notes[i, 1 + 2 * count :], 1e-300, False, False
        for j in range(count):
            expected[i, j], surprise, shares[i, j] = notes[i, 1 + j], notes[i, 1 + count + j], 0.0
            if surprise >= 0:
                shares[i, j] = max(surprise - tuning.RELEASE_BELOW, 0.0) + 1e-9 * (1 + surprise)
            for k in range(stride if surprise < 0 else 0):
                row[j * stride + k] = math.nan
            total += shares[i, j]
            is_odd |= surprise >= tuning.BLAMED_ALONE
        for j in range(count):
            shares[i, j] /= total
        for a in range(len(columns)):
            is_placed |= math.isfinite(row[columns[a]])
        is_joint[i] = count > 1 and is_placed and not is_odd
        any_joint |= is_joint[i]
    return any_joint


@per_event
def _blame_jointly(
    address: int,
    notes: Floats,
    is_joint: Flags,
    precision: Singles,
    unwhiten: Singles,
    plain: Singles,
    vectors: Singles,
    scratch: Singles,
    parts: Floats,
    shares: Floats,
    expected: Floats,
) -> None:
    """Each fitted column has its part of the distance from normal, and its feature the sum of those."""
    model, count = load(address, _MODEL), shares.shape[1]
    fit, stride = model.fit, len(model.columns) // count
    columns, centres = fit.geometry.columns, fit.centres
    start, point, moved = vectors[0], vectors[1], vectors[2]
    for i in range(len(notes)):
        if not is_joint[i]:
            continue
        row = notes[i, 1 + 2 * count :]
        gaps = place(row, fit.geometry, fit.stretch, start, point)
        exact(row, columns, gaps, point, centres, 0, 0, scratch)
        _to_weights(scratch)
        distance = 0.0
        for a in range(len(columns)):
            start[a], moved[a] = _dot(unwhiten[a], point), _dot(scratch, plain[a])
            distance += (point[a] - _dot(scratch, centres[a])) ** 2
        # The nearest normal points give first suspects. Where features are correlated, that includes the
        # innocent partner; the typical point that the suspects climb to tells them apart.
        for _ in range(2):
            _split(row, columns, start, moved, precision, point, parts)
            _climb(start, moved, parts, max(distance / 4, 1.0), plain, centres[-1], scratch)
        for j in range(count):
            shares[i, j] = 0.0
        for a in range(len(columns)):
            j = columns[a] // stride
            shares[i, j] += parts[a]
            # A column is a distance from the level or the forecast, so its excess is the value's excess too.
            if columns[a] % stride < 2:
                excess = row[columns[a]] - _unscaled(moved[a] / fit.stretch, fit.geometry.axes[a])
                expected[i, j] = row[count * stride + j] - excess


@internal
def _unscaled(coordinate: float, axis: Floats) -> float:
    """The value that `place` gives this coordinate, before whitening."""
    if abs(coordinate) > axis[KNEE]:
        coordinate = math.copysign(axis[KNEE] * math.exp(abs(coordinate) / axis[KNEE] - 1), coordinate)
    return coordinate / axis[INVERSE_SCALE] + axis[CENTRE]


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
        step[a], shares[a] = start[a] - moved[a], 0.0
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
