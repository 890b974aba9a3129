"""Whether the order of a training set's rows says anything about the stream.

A table with no times may be in its order in time, sorted by some column, or shuffled. Sorted rows look as if
they wandered, which would hide a shift. Shuffled rows look independent, which would make any wandering a
drift. The stream tells these apart, by how far it steps from one event to the next.
"""

import math

from isoline.kernels.compile.jit import subroutine
from isoline.kernels.drift.layout import (
    COUNTS,
    HISTORY,
    MOMENTS,
    OPEN,
    SCALING,
    SQUARES,
    STEPS,
    SUMS,
    WEIGHT,
    Model,
    doubles,
    singles,
)

_ERRORS = 3.5  # Standard errors by which an autocorrelation, or a step, must differ to count.


@subroutine
def open_steps(model: Model, probe: int) -> tuple[float, float, float]:
    """The open window's events, and half the mean squared step and the variance of one of its probes."""
    moments, n = doubles(model, OPEN + MOMENTS), max(doubles(model, OPEN + COUNTS)[0, WEIGHT], 2.0)
    mean = moments[SUMS, probe] / n
    return n, moments[STEPS, probe] / (2 * n), moments[SQUARES, probe] / n - mean * mean


@subroutine
def order_misleads(model: Model) -> bool:
    """Whether the reference seems sorted by some feature, or shuffled, beside the open window."""
    history, known = singles(model, HISTORY + MOMENTS), singles(model, HISTORY + COUNTS)[0, WEIGHT]
    reference_depends = stream_depends = False
    for j in range(doubles(model, SCALING).shape[1]):
        known_step = history[STEPS, j] / (2 * known)
        known_variance = history[SQUARES, j] / known - (history[SUMS, j] / known) ** 2.0
        n, step, variance = open_steps(model, j)
        before, now = _depends(known, known_step, known_variance), _depends(n, step, variance)
        rougher = step > max(
            known_step * (1 + _ERRORS * math.sqrt(3 / n)), (3 * known_step + known_variance) / 4
        )
        if before and rougher and not now:
            return True
        if before and step > 100 * known_step:  # Only sorting makes rows so much smoother than a stream.
            return True
        reference_depends, stream_depends = reference_depends or before, stream_depends or now
    return stream_depends and not reference_depends


@subroutine
def _depends(n: float, step: float, variance: float) -> bool:
    return variance > 1e-4 and step < variance * (1 - min(_ERRORS / math.sqrt(n), 0.5))
