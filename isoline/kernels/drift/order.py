"""Whether the order of a training set's rows says anything about the stream.

A table with no times may be in its order in time, sorted by some column, or shuffled. Sorted rows look as if
they wandered, which would hide a shift. Shuffled rows look independent, which would make any wandering a
drift. The stream tells these apart, by how far it steps from one event to the next.
"""

import math

import numpy as np

from isoline.kernels.compile.jit import subroutine
from isoline.kernels.drift.layout import (
    COUNTS,
    HELD,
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

LEAST_EVENTS = 64  # Of the stream, before it can say anything.
_ERRORS = 3.0  # Standard errors by which an autocorrelation, or a step, must differ to count.


@subroutine
def stream_events(model: Model) -> float:
    """The stream is known by the open window and the last quiet one."""
    return float(doubles(model, OPEN + COUNTS)[0, WEIGHT] + singles(model, HELD + COUNTS)[0, WEIGHT])


@subroutine
def stream_steps(model: Model, probe: int) -> tuple[float, float, float]:
    """The stream's events, and a probe's half mean squared step and its variance within each window."""
    own, held = doubles(model, OPEN + MOMENTS), singles(model, HELD + MOMENTS)
    n, earlier = doubles(model, OPEN + COUNTS)[0, WEIGHT], singles(model, HELD + COUNTS)[0, WEIGHT]
    means = own[SUMS, probe] ** 2.0 / max(n, 1.0) + held[SUMS, probe] ** 2.0 / max(earlier, 1.0)
    n = max(n + earlier, 2.0)
    squares = own[SQUARES, probe] + held[SQUARES, probe] - means
    return n, (own[STEPS, probe] + held[STEPS, probe]) / (2 * n), squares / n


@subroutine
def order_misleads(model: Model) -> bool:
    """Whether the reference seems sorted by some feature, or shuffled, beside the stream."""
    history, known = (
        singles(model, HISTORY + MOMENTS),
        np.float64(singles(model, HISTORY + COUNTS)[0, WEIGHT]),
    )
    reference_depends = stream_depends = False
    for j in range(doubles(model, SCALING).shape[1]):
        known_step = history[STEPS, j] / (2 * known)
        known_variance = history[SQUARES, j] / known - (history[SUMS, j] / known) ** 2.0
        n, step, variance = stream_steps(model, j)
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
