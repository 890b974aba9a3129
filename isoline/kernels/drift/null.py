"""How far a sketch strays from the reference when nothing has changed, with dependent events allowed for.

The mean of a probe over n events has variance L/n, where the long-run variance L is the plain variance only
if events are independent. L is estimated on three time scales: from event to event, from block to block,
and from window to window. A longer scale has fewer samples, so it takes over only where it shows
significantly more. Each estimate carries its degrees of freedom, and tails are Student's.

The *history* is the reference's tally with one more row, WINDOW_STEPS: the squared differences between each
window and the reference before it. The column after the last probe has those of the Fourier features.
"""

import math

import numpy as np
from numpy import float32 as f32

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.jit import inner_loop
from isoline.kernels.drift.basis import Basis
from isoline.kernels.drift.sketch import (
    BLOCK,
    BLOCK_SQUARES,
    BLOCK_STEPS,
    BLOCKS,
    COSINES,
    COUNTS,
    CUBES,
    OVERALL_PROBES,
    PROBES_PER_FEATURE,
    SINES,
    SQUARED_WEIGHT,
    SQUARES,
    STEPS,
    STRANGERS,
    SUMS,
    TALLY_ROWS,
    WEIGHT,
)

WINDOW_STEPS = TALLY_ROWS
HISTORY_ROWS = TALLY_ROWS + 1
WINDOWS = STRANGERS + 1  # A column of the history's COUNTS.

# The rows of a *null*, which has a column per probe. CEILING is the variance of a block's mean, which no
# longer mean exceeds. ERROR is the variance of the reference's own mean. SKEW is how fast the variance
# grows with the mean, as a share of itself.
MEAN, VARIANCE, SKEW, LONG_RUN, CEILING, ERROR, FREEDOM = range(NULL_ROWS := 7)

# With fewer degrees of freedom, a wandering feature could jump by any amount unnoticed.
_LEAST_FREEDOM = 6.0
_LEAST_VARIANCE = 1e-5  # Above the rounding error of a constant probe.

# Allowances for probes that are not normal, set on simulated streams that are skewed or wander.
_REACH, _REACH_PER_SKEW = f32(4), f32(20)  # Skew's most effect, or a skewed probe could hide any jump.
_MOST_PER_EVENT = f32(8)  # The squared t that one independent event can give a bounded probe.
_NEAR, _PAIR_ERROR = 0.25, 0.03  # A squared shift that costs a pair nothing, and the cost beyond it.


@inner_loop
def absorb(history: Floats, tally: Floats, probes: int, m: int, memory: float) -> None:
    """Add a window to the reference, which then fades to a weight of at most `memory` events."""
    n, known = tally[COUNTS, WEIGHT], history[COUNTS, WEIGHT]
    if known > 0:
        harmonic = n * known / (n + known)
        for k in range(probes):
            history[WINDOW_STEPS, k] += harmonic * (tally[SUMS, k] / n - history[SUMS, k] / known) ** 2
        for row in range(COSINES, SINES + 1):
            for k in range(m):
                gap = tally[row, k] / n - history[row, k] / known
                history[WINDOW_STEPS, probes] += harmonic * gap * gap / m
        history[COUNTS, WINDOWS] += 1
    fade = min(1.0, memory / (known + n))
    for k in range(history.shape[1]):
        history[WINDOW_STEPS, k] *= fade
    for row in range(len(tally)):
        for k in range(history.shape[1]):
            history[row, k] = (history[row, k] + tally[row, k]) * fade


@inner_loop
def takeover(ratio: float, freedom: float) -> float:
    """From 0 to 1 as a ratio of variances, on so many degrees of freedom, goes from chance to proof."""
    errors = (math.sqrt(ratio) - 1) * math.sqrt(2 * freedom)
    return max(0.0, min(1.0, (errors - 2) / 2))


@inner_loop
def calibrate(history: Floats, pairs: Integers, null: Singles) -> None:
    """Derive the null from the history."""
    n, blocks, windows = history[COUNTS, WEIGHT], history[COUNTS, BLOCKS], history[COUNTS, WINDOWS]
    size = n / blocks
    probes = null.shape[1]
    first_pair = probes - OVERALL_PROBES - len(pairs)
    d = first_pair // PROBES_PER_FEATURE
    slowest = 0
    for k in range(probes):
        mean = history[SUMS, k] / n
        variance = max(history[SQUARES, k] / n - mean * mean, _LEAST_VARIANCE)
        skew = (history[CUBES, k] / n - mean * (3 * variance + mean * mean)) / (variance * variance)

        # An AR(1) process with autocorrelation r has L = variance · (1 + r)/(1 − r).
        step = history[STEPS, k] / (2 * n) if variance > _LEAST_VARIANCE else variance
        rest = max(min(step / variance - (4 - 3 * step / variance) / n, 1.0), 2 / n)  # 1 − r, less its bias
        time = (2 - rest) / rest
        long_run, freedom = variance * time, n / (2 * time)

        # From block to block: AR(1) under noise, whose variance is about that of a step between events.
        between = max((history[BLOCK_SQUARES, k] - n * mean * mean) / (blocks - 1), _LEAST_VARIANCE)
        ceiling = max(long_run / (size + time - 1), between / size)
        shared = max(between - history[BLOCK_STEPS, k] / (blocks - 1), 0.0)
        weight = takeover((between + 2 * shared) / long_run, blocks / 3)
        rest = max(1 - shared / max(between - step, _LEAST_VARIANCE), 4 / blocks)
        long_run += weight * (between + 2 * shared / rest - long_run)
        freedom = 1 / ((1 - weight) / freedom + weight * weight * (4 / rest - 1) / blocks)

        between_windows = history[WINDOW_STEPS, k] / max(windows, 1.0)
        weight = takeover(between_windows / long_run, max(windows - 1, 0.0))
        long_run += weight * (between_windows - long_run)
        freedom = 1 / ((1 - weight) / freedom + weight * weight / max(windows, 1.0))

        # Dependence shows best in z, and a probe fitted to the reference looks steadier there than it is.
        # So each probe gets at least half of what its features show, the less dependent one for a pair.
        if k >= d:
            own = k % d if k < first_pair else slowest
            if first_pair <= k < probes - OVERALL_PROBES:
                a, b = pairs[k - first_pair, 0], pairs[k - first_pair, 1]
                own = a if null[FREEDOM, a] > null[FREEDOM, b] else b
            share = 0.5 * variance / null[VARIANCE, own]
            long_run = max(long_run, share * null[LONG_RUN, own])
            ceiling = max(ceiling, share * null[CEILING, own])
            freedom = min(freedom, 2 * (null[FREEDOM, own] - _LEAST_FREEDOM))
        elif k == 0 or _LEAST_FREEDOM + freedom < null[FREEDOM, slowest]:
            slowest = k

        ceiling += min(long_run / n, variance)  # A sample of dependent events understates their variance.
        null[MEAN, k] = mean
        null[VARIANCE, k] = variance
        null[SKEW, k] = skew
        null[LONG_RUN, k] = long_run
        null[CEILING, k] = ceiling
        null[ERROR, k] = min(long_run / n, ceiling)
        null[FREEDOM, k] = _LEAST_FREEDOM + freedom


@inner_loop
def effective_count(sketch: Singles) -> float:
    """The number of equally weighted events that the sketch is worth."""
    return np.float64(sketch[COUNTS, WEIGHT]) * sketch[COUNTS, WEIGHT] / sketch[COUNTS, SQUARED_WEIGHT]


@inner_loop
def studentise(
    sketch: Singles, null: Singles, basis: Basis, n: float, caution: float, screen: float, out: Singles
) -> bool:
    """Each probe's squared t-statistic, for a sketch that is worth `n` events.

    Returns whether any may be above `screen`. Those below it may be overstated.
    """
    share, inverse, factor = f32(1) / sketch[COUNTS, WEIGHT], f32(1 / n), f32(caution)
    d, short = len(basis.columns), max(f32(1), f32(BLOCK) * inverse)
    above = f32(0)
    for k in range(len(out)):
        mean = sketch[SUMS, k] * share
        gap = mean - null[MEAN, k]
        # The larger of the two sides' variances: a few outliers or rare values then prove nothing.
        growth = max(sketch[SQUARES, k] * share - mean * mean, null[VARIANCE, k]) / null[VARIANCE, k]
        # Few independent events leave a skewed probe's mean skewed, with a longer tail on one side.
        reach = _REACH + _REACH_PER_SKEW * null[SKEW, k] * null[SKEW, k] * null[VARIANCE, k]
        growth = max(growth, f32(1) + min(gap * null[SKEW, k], reach))
        # Nor can one independent event prove much about a bounded probe.
        growth += gap * gap / (_MOST_PER_EVENT * null[VARIANCE, k]) if k >= d else f32(0)
        spread = min(null[LONG_RUN, k] * inverse, null[CEILING, k] * short)
        out[k] = gap * gap / (factor * (spread * growth + null[ERROR, k]))
        above += f32(out[k] > f32(screen))
    if above == 0:
        return False
    # A feature that has wandered off magnifies the errors in its pairs' fitted centres and correlations.
    for pair in range(len(basis.pairs)):
        k = PROBES_PER_FEATURE * d + pair
        if out[k] > screen:
            a, b = basis.pairs[pair, 0], basis.pairs[pair, 1]
            gap_a, gap_b = sketch[SUMS, a] * share - null[MEAN, a], sketch[SUMS, b] * share - null[MEAN, b]
            away = max(gap_a * gap_a + gap_b * gap_b - _NEAR, 0.0)
            gap = sketch[SUMS, k] * share - null[MEAN, k]
            out[k] = 1 / (1 / out[k] + _PAIR_ERROR * away * null[VARIANCE, k] / (gap * gap))
    return True


@inner_loop
def normalised(t_squared: float, freedom: float) -> float:
    """The squared normal deviate with the same tail as Student's t (Wallace's approximation)."""
    return (freedom - 0.5) * math.log1p(t_squared / freedom)
