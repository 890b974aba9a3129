"""A moving baseline for features that wander.

Every feature has an exponential moving average, but is measured from it only as far as the average
predicts it. Independent features are not affected; wandering ones lose their slow part, which would
otherwise keep leaving the learned region.
"""

import math
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.sampling.scaling import centre_and_scale

GAIN = 1 / 16
LARGEST = 1e37  # Values are kept as float32.
# The rows of `tracks`: the average, the last value followed, the last value, and a count.
LEVEL, LAST, PREVIOUS, SEEN, TRACKS = range(5)
MIDDLE, REACH, LEASH, JUMP, LEVEL_MIDDLE, LEVEL_REACH = range(6)  # The rows of `guards`.
_KNOWN_RANGE = 4.0  # In scales of the value.
_LEASH = 6.0  # The baseline stays this close to the middle, so that a slow slide alarms in the end.
_ABRUPT = 5.0  # In scales of the gap to the baseline.
_DISPLACED = 4.0  # In scales of the baseline.
_EVENTS_FOR_LEASH, _EVENTS_FOR_DISPLACEMENT = 2048, 256
_SLOW, _CROSSINGS = 8, 40
_FEWEST_PAIRS = 32


def no_guards(width: int) -> Floats:
    return np.array([[0.0], [np.inf], [LARGEST], [np.inf], [0.0], [np.inf]]).repeat(width, axis=1)


class BaselineFit(NamedTuple):
    """One number for each feature, but for `guards`, which are for `track`."""

    follow: Floats  # How far to follow the baseline, from 0 to 1.
    guards: Floats
    memory: Floats
    scale: Floats  # Of the values.
    lead: Floats  # How far the values usually are from the baseline.


def fit_baseline(values: Floats, baselines: Floats, pairs: Floats, events: float) -> BaselineFit:
    """Decide how each feature is measured from its baseline.

    `values` and `baselines` are an unweighted sample of the `events` so far, and `pairs` (2, m, d) are
    consecutive events. The memory is the number of events that are worth one independent event.
    """
    centres, scales = centre_and_scale(np.hstack([values, values - baselines, baselines]))
    centre, lead, level_centre = centres.reshape(3, -1)
    scale, gap_scale, level_scale = scales.reshape(3, -1)
    # Gaps are kept to three digits, which says nothing about the baseline beside a far outlier.
    baselines = np.where(np.abs(values - baselines) < 32 * scale, baselines, np.nan)
    x, b, consecutive = (np.clip((array - centre) / scale, -5, 5) for array in (values, baselines, pairs))
    slope, correlation = _regress(x, b)
    follow = np.clip(slope, 0, 1) * np.clip((correlation - 0.3) / 0.15, 0, 1)
    memory = np.ones(len(follow))
    if pairs.shape[1] >= _FEWEST_PAIRS:
        persistence = np.clip(_regress(consecutive[0], consecutive[1])[1], 0, 0.9999)
        memory = (1 + persistence) / (1 - persistence)
    # Until a feature has crossed its range many times, it cannot be told from a random walk.
    unexplored = (memory > _SLOW) & (events < _CROSSINGS * memory)
    follow[unexplored] = 1.0
    level_scale = np.maximum(level_scale, scale * math.sqrt(GAIN / 2))
    level_reach = np.where(
        (follow < 0.5) & (events >= _EVENTS_FOR_DISPLACEMENT), _DISPLACED * level_scale, np.inf
    )
    leash = np.where(unexplored | (events < _EVENTS_FOR_LEASH), LARGEST, _LEASH * scale)
    jump = np.maximum(_ABRUPT * gap_scale, np.abs(lead))  # A counter's steady steps are no jumps.
    guards = np.array([centre, _KNOWN_RANGE * scale, leash, jump, level_centre, level_reach])
    return BaselineFit(follow, guards, np.minimum(memory, 4 / GAIN), scale, np.abs(lead))


def _regress(x: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The slope of each column of x on that of b, and their correlation, over the rows that have both."""
    gaps = np.isnan(x + b)
    ones, count = np.ones(len(x)), np.full(x.shape[1], float(len(x)))
    if gaps.any():
        x, b, count = np.where(gaps, 0.0, x), np.where(gaps, 0.0, b), np.maximum(ones @ ~gaps, 1)
    x_sum, b_sum = ones @ x, ones @ b
    xb = ones @ (x * b) - x_sum * b_sum / count
    xx = ones @ (x * x) - x_sum**2 / count + 1e-6
    bb = ones @ (b * b) - b_sum**2 / count + 1e-6
    return xb / bb, xb / np.sqrt(np.abs(xx * bb))


@internal
def displaced(row: Floats, tracks: Floats, guards: Floats) -> bool:
    """Whether the baseline of a steady feature has moved: a shift too small to see in any one event."""
    found = False
    for j in range(len(row)):
        found |= abs(tracks[LEVEL, j] - guards[LEVEL_MIDDLE, j]) > guards[LEVEL_REACH, j] and row[j] == row[j]
    return found


@internal
def track(row: Floats, tracks: Floats, guards: Floats, gain: float) -> None:
    """Move each baseline toward the row, except after a jump out of the feature's known range.

    Such a jump is a fault until it is accepted: following it would hide it. A jump inside the range (a
    switch, a counter's reset) takes the baseline with it as soon as the next value confirms it.
    """
    for j in range(len(row)):
        if not math.isfinite(row[j]):
            continue
        value, previous = min(max(row[j], -LARGEST), LARGEST), tracks[PREVIOUS, j]
        tracks[PREVIOUS, j] = value
        tracks[SEEN, j] += 1
        if abs(value - tracks[LAST, j]) > guards[JUMP, j]:
            outside = abs(value - guards[MIDDLE, j]) > guards[REACH, j]
            if outside or previous == tracks[LAST, j]:
                continue
            tracks[LEVEL, j] = value
        step = gain if tracks[SEEN, j] * gain >= 1 else 1 / tracks[SEEN, j]
        low, high = guards[MIDDLE, j] - guards[LEASH, j], guards[MIDDLE, j] + guards[LEASH, j]
        tracks[LEVEL, j] += step * (min(max(value, low), high) - tracks[LEVEL, j])
        tracks[LAST, j] = value


def replay(values: Floats, strides: Floats) -> tuple[Floats, Floats]:
    """Each row's gap to a new baseline that passes over glitches, and the tracks at the end.

    A row stands for `strides` events.
    """
    centre, scale = centre_and_scale(values)
    steady = np.where(np.abs(values - centre) <= _LEASH * scale, values, np.nan)
    tracks, levels = np.zeros((TRACKS, len(centre))), np.empty_like(steady)
    tracks[LEVEL] = steady[np.argmax(steady == steady, axis=0), np.arange(len(centre))]
    _replay(steady, np.minimum(GAIN * strides, 0.25), no_guards(len(centre)), tracks, levels)
    return values - levels, tracks


@per_event
def _replay(values: Floats, gains: Floats, guards: Floats, tracks: Floats, levels: Floats) -> None:
    for i in range(len(values)):
        for j in range(values.shape[1]):
            levels[i, j] = tracks[LEVEL, j]
        track(values[i], tracks, guards, gains[i])
