"""From a row in the data's units to a point in the kernel's space."""

import math
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.jit import internal, per_event, vector_step

# The fields of Geometry.axes. A coordinate is (value - CENTRE) · INVERSE_SCALE. It grows as a logarithm
# past KNEE, and is 0 on the side that SIDE (+1 for a rise, -1 for a fall, 0 for both) does not watch.
KNEE, CENTRE, INVERSE_SCALE, SIDE = range(4)
WIDEST_KNEE = 1e6  # It keeps squares within float32.
_LARGEST = 1e37  # The reservoir is float32.
NO_WHITENING = np.zeros((0, 0), np.float32)


class Geometry(NamedTuple):
    """`columns` are the row's places that count, in order; `whitening` may be empty."""

    columns: Integers
    axes: Floats
    whitening: Singles


def no_geometry() -> Geometry:
    return Geometry(np.zeros(0, np.int64), np.zeros((0, 4)), NO_WHITENING)


def checked_geometry(
    columns: Integers, axes: Floats, whitening: Singles, width: int, knee: float
) -> Geometry:
    """A saved geometry for rows of this `width`. Raises `ValueError` if its parts do not fit together."""
    columns = np.ravel(columns).astype(np.int64)
    if not 0 < len(columns) <= width or not all(0 <= column < width for column in columns.tolist()):
        raise ValueError("a fit uses a column that the model does not have")
    axes = np.reshape(axes, (len(columns), 4)).astype(float, order="C")
    axes[:, KNEE] = knee  # Formats 1 and 2 did not save it.
    if not np.size(whitening):
        return Geometry(columns, axes, NO_WHITENING)
    return Geometry(columns, axes, np.reshape(whitening, (len(columns),) * 2).astype(np.float32, order="C"))


@internal
def storable(value: float) -> float:
    """A finite value as the reservoir keeps it. An event is placed so too, or it would miss its own row."""
    return min(max(value, -_LARGEST), _LARGEST)


def place_rows(values: Floats, geometry: Geometry, stretch: float) -> Singles:
    """`place` for each of the (n, width) rows."""
    points = np.empty((len(values), len(geometry.columns)), np.float32)
    _place_rows(values, *geometry, stretch, points, np.empty(points.shape[1], np.float32))
    return points


@per_event
def _place_rows(
    values: Floats,
    columns: Integers,
    axes: Floats,
    whitening: Singles,
    stretch: float,
    points: Singles,
    scaled: Singles,
) -> None:
    geometry = Geometry(columns, axes, whitening)  # Python takes longer to pass a tuple than its parts.
    for i in range(len(values)):
        place(values[i], geometry, stretch, scaled, points[i])


@internal
def place(row: Floats, geometry: Geometry, stretch: float, scaled: Singles, point: Singles) -> int:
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
        value, knee = (storable(value) - axes[a, CENTRE]) * axes[a, INVERSE_SCALE], axes[a, KNEE]
        if abs(value) > knee:
            value = math.copysign(knee * (1 + math.log(min(abs(value) / knee, 1e300))), value)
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


@vector_step
def _add_multiple(point: Singles, direction: Singles, amount: np.float32) -> None:
    for a in range(len(direction)):
        point[a] += amount * direction[a]


@vector_step
def _remove_component(point: Singles, direction: Singles) -> None:
    along = length = np.float32(0.0)
    for a in range(len(direction)):
        along += point[a] * direction[a]
        length += direction[a] * direction[a]
    _add_multiple(point, direction, -along / length)
