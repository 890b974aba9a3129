"""Score one event against a fit: by Fourier series where that is safe, else by the exact sum."""

import math
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.detector.calibration import Calibration, score_of
from isoline.kernels.sampling.geometry import Geometry, no_geometry, place
from isoline.kernels.svm.fourier import Series, estimate, no_series
from isoline.kernels.svm.gaussian import (
    FAR,
    LEAST_SUM,
    add_feature,
    aligned_zeros,
    as_centres,
    fill_exponents,
    log2_sum,
    mutual_sums,
    smallest,
)

UNSCORED, SETTLED, SUMMED, BELOW_LEVEL = range(4)


class Scorer(NamedTuple):
    """All that scoring needs. Sums are over `centres`, whose largest coefficient is 1."""

    geometry: Geometry
    centres: Singles
    series: Series
    calibration: Calibration
    stretch: float
    settle_above: float  # A Fourier estimate above this settles the event.
    log2_level: float  # With the option `level`, a sum below this alarms.


NO_LEVEL_SET = Scorer(
    no_geometry(),
    np.zeros((1, 0), np.float32),
    no_series(),
    Calibration(np.zeros((2, 1)), 0.0, 1.0, 1.0),
    1.0,
    0.0,
    0.0,
)


@internal
def score(row: Floats, fit: Scorer, scratch: Singles, vectors: Singles) -> tuple[float, int]:
    """The row's score and verdict. `vectors` is room for two points."""
    dimension, point = len(fit.geometry.columns), vectors[1]
    gaps = place(row, fit.geometry, fit.stretch, vectors[0], point)
    if gaps == dimension:
        return 0.0, UNSCORED
    if fit.series.waves.shape[1]:
        value = estimate(point, fit.series, scratch)
        if value > fit.settle_above:
            return score_of(math.log2(value), fit.calibration), SETTLED
    value = exact(row, fit.geometry.columns, gaps, point, fit.centres, 0, 0, scratch)
    return score_of(value, fit.calibration), BELOW_LEVEL if value < fit.log2_level else SUMMED


@internal
def exact(
    row: Floats,
    columns: Integers,
    gaps: int,
    point: Singles,
    centres: Singles,
    skip_from: int,
    skip_to: int,
    scratch: Singles,
) -> float:
    """log2 of the sum at `point`, without a range of centres.

    A gap's expected value may lie between two modes, which would raise an alarm. So it is
    also tried with the value of the centre that best matches the other features.
    """
    count = centres.shape[1]
    best = -math.inf
    for attempt in range(2 if gaps else 1):
        if attempt:
            _fill_gaps_from_nearest(row, columns, point, centres, skip_from, skip_to, scratch)
        fill_exponents(point, centres, scratch)
        for i in range(skip_from, skip_to):
            scratch[i] = FAR
        best = max(best, log2_sum(scratch, count))
    return best


@internal
def _fill_gaps_from_nearest(
    row: Floats,
    columns: Integers,
    point: Singles,
    centres: Singles,
    skip_from: int,
    skip_to: int,
    scratch: Singles,
) -> None:
    count = centres.shape[1]
    for i in range(count):
        scratch[i] = centres[-1, i]
    for i in range(skip_from, skip_to):
        scratch[i] = FAR
    for a in range(len(columns)):
        if math.isfinite(row[columns[a]]):
            add_feature(point[a], centres[a], scratch)
    least, nearest = smallest(scratch, count), 0
    for i in range(count):
        nearest = max(nearest, i * (scratch[i] == least))
    for a in range(len(columns)):
        if not math.isfinite(row[columns[a]]):
            point[a] = centres[a, nearest]


def leave_out(
    values: Floats, columns: Integers, points: Singles, coefficients: Floats, starts: Integers
) -> Floats:
    """`exact` at each row of a sample, without the row and its neighbours. The largest coefficient is 1.

    Row i's neighbours are the rows from `starts[i]` up to it, and the later rows that have it as a neighbour.
    """
    centres = as_centres(points)
    sums, scratch = mutual_sums(points, centres, coefficients, starts), aligned_zeros(centres.shape[1])
    _leave_out(values, columns, points.copy(), coefficients, starts, centres, scratch, sums)
    return sums[: len(points)]


@per_event
def _leave_out(
    values: Floats,
    columns: Integers,
    points: Singles,
    coefficients: Floats,
    starts: Integers,
    centres: Singles,
    scratch: Singles,
    sums: Floats,
) -> None:
    """Take the logarithm of each sum, or sum again where a row has gaps or lies far from all others."""
    first, last, end = len(points), 0, 0
    for i in range(len(points)):
        centres[-1, i] = FAR
        if coefficients[i]:
            centres[-1, i], first, last = abs(math.log2(coefficients[i])), min(first, i), i
    for i in range(len(points)):
        while end < len(points) and starts[end] <= i:
            end += 1
        gaps = 0
        for a in range(len(columns)):
            gaps += not math.isfinite(values[i, columns[a]])
        if sums[i] > LEAST_SUM and not gaps:
            sums[i] = math.log2(sums[i])
        else:
            start = end if starts[i] <= first and last < end else starts[i]  # Something must be left to sum.
            sums[i] = exact(values[i], columns, gaps, points[i], centres, start, end, scratch)
