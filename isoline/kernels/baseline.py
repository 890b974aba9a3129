"""A moving baseline for features that wander.

Every feature has an exponential moving average, but is measured from it only as far as the average
predicts it. Independent features are not affected; wandering ones lose their slow part, which would
otherwise keep leaving the learned region.
"""

import math

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.jit import per_event
from isoline.kernels.scaling import centre_and_scale

GAIN = 1 / 16
LEVEL, LAST, SEEN = range(3)  # The rows of `tracks`: the average, the last value followed, a count.
MIDDLE, REACH, JUMP = range(3)  # The rows of `guards`.
_KNOWN_RANGE = 4.0
_ABRUPT = 5.0


def no_guards(width: int) -> Floats:
    return np.array([[0.0], [np.inf], [np.inf]]).repeat(width, axis=1)


def fit_baseline(values: Floats, baselines: Floats) -> tuple[Floats, Floats]:
    """From an unweighted sample: how far to follow each baseline (0 to 1), and the guards for `track`."""
    width = values.shape[1]
    centres, scales = centre_and_scale(np.hstack([values, values - baselines]))
    centre, scale = centres[:width], scales[:width]
    present = values == values
    x, b = (np.where(present, np.clip((a - centre) / scale, -5, 5), 0.0) for a in (values, baselines))
    count = np.maximum(np.count_nonzero(present, axis=0), 1)
    x_sum, b_sum = np.ones(len(x)) @ x, np.ones(len(x)) @ b
    xb = np.einsum("ij,ij->j", x, b) - x_sum * b_sum / count
    xx = np.einsum("ij,ij->j", x, x) - x_sum**2 / count + 1e-6
    bb = np.einsum("ij,ij->j", b, b) - b_sum**2 / count + 1e-6
    confidence = np.clip((xb / np.sqrt(np.abs(xx * bb)) - 0.4) / 0.2, 0, 1)
    return np.clip(xb / bb, 0, 1) * confidence, np.array(
        [centre, _KNOWN_RANGE * scale, _ABRUPT * scales[width:]]
    )


@per_event
def track(row: Floats, tracks: Floats, guards: Floats, gain: float) -> None:
    """Move each baseline toward the row, except after a jump out of the feature's known range.

    Such a jump is a fault until it is accepted: following it would hide it.
    """
    for j in range(len(row)):
        value = row[j]
        if not math.isfinite(value):
            continue
        tracks[SEEN, j] += 1
        outside = abs(value - guards[MIDDLE, j]) > guards[REACH, j]
        if not (outside and abs(value - tracks[LAST, j]) > guards[JUMP, j]):
            step = gain if tracks[SEEN, j] * gain >= 1 else 1 / tracks[SEEN, j]
            tracks[LEVEL, j] += step * (min(max(value, -1e300), 1e300) - tracks[LEVEL, j])
            tracks[LAST, j] = value
