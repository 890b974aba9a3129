"""From a row in the data's units to a point in the kernel's space."""

import math
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.jit import inner_loop, internal, per_event

# The fields of Geometry.axes. A coordinate is (value - FOLLOW · baseline - CENTRE) · INVERSE_SCALE,
# set to 0 on the side that SIDE (+1 for a rise, -1 for a fall, 0 for both) does not watch.
FOLLOW, CENTRE, INVERSE_SCALE, SIDE = range(4)
_LINEAR_RANGE = 1e6  # Coordinates grow as a logarithm beyond this, so that their squares fit in float32.


class Geometry(NamedTuple):
    """`columns` are the row's places that count, in order; `whitening` may be empty."""

    columns: Integers
    axes: Floats
    whitening: Singles


def place_rows(values: Floats, baselines: Floats, geometry: Geometry, stretch: float) -> Singles:
    """`place` for each of the (n, width) rows."""
    points = np.empty((len(values), len(geometry.columns)), np.float32)
    _place_rows(values, baselines, geometry, stretch, points, np.empty(points.shape[1], np.float32))
    return points


@per_event
def _place_rows(
    values: Floats, baselines: Floats, geometry: Geometry, stretch: float, points: Singles, scaled: Singles
) -> None:
    for i in range(len(values)):
        place(values[i], baselines[i], geometry, stretch, scaled, points[i])


@internal
def place(
    row: Floats, baseline: Floats, geometry: Geometry, stretch: float, scaled: Singles, point: Singles
) -> int:
    """Fill `scaled`, and `point` with its whitened, stretched form. Returns the number of gaps.

    A gap takes its expected value given the other features.
    """
    columns, axes, matrix = geometry
    gaps = 0
    for a in range(len(columns)):
        value = row[columns[a]]
        if not math.isfinite(value):
            scaled[a] = 0.0
            gaps += 1
            continue
        if axes[a, FOLLOW]:
            value -= axes[a, FOLLOW] * baseline[columns[a]]
        value = (value - axes[a, CENTRE]) * axes[a, INVERSE_SCALE]
        if abs(value) > _LINEAR_RANGE:
            value = math.copysign(
                _LINEAR_RANGE * (1 + math.log(min(abs(value) / _LINEAR_RANGE, 1e300))), value
            )
        scaled[a] = 0.0 if value * axes[a, SIDE] < 0 else value
    for a in range(len(columns)):
        point[a] = 0.0 if len(matrix) else scaled[a]
    for a in range(len(matrix)):
        _add_multiple(point, matrix[a], scaled[a])
    if gaps and len(matrix):
        for _ in range(3):
            for a in range(len(columns)):
                if not math.isfinite(row[columns[a]]):
                    _remove_component(point, matrix[a])
    for a in range(len(columns)):
        point[a] *= np.float32(stretch)
    return gaps


@inner_loop
def _add_multiple(point: Singles, direction: Singles, amount: np.float32) -> None:
    for a in range(len(direction)):
        point[a] += amount * direction[a]


@inner_loop
def _remove_component(point: Singles, direction: Singles) -> None:
    along = length = np.float32(0.0)
    for a in range(len(direction)):
        along += point[a] * direction[a]
        length += direction[a] * direction[a]
    _add_multiple(point, direction, -along / length)
