"""How far a probe's mean strays from the reference when nothing has changed, dependence allowed for.

The mean over n events has variance L/n, where the long-run variance L is the plain variance only if events
are independent. L is estimated on three time scales: from event to event, from block to block, and from
window to window. A longer scale has fewer samples, so it takes over only where it shows significantly
more. Each estimate carries its degrees of freedom, and tails are Student's.
"""

import math

import numpy as np

from isoline.kernels.compile.jit import per_event, subroutine
from isoline.kernels.drift.layout import (
    BLOCK,
    BLOCK_SQUARES,
    BLOCK_STEPS,
    BLOCKS,
    COUNTS,
    CUBES,
    FIT_ROWS,
    FULL_WEIGHT,
    HELD,
    HISTORY,
    MOMENTS,
    NULL,
    OPEN,
    PAIRS,
    PROBE_RULES,
    SCALING,
    SECTIONS,
    SQUARES,
    STEPS,
    SUMS,
    WAVE_STEPS,
    WAVES,
    WEIGHT,
    WINDOW_STEPS,
    WINDOWS,
    Model,
    clear,
    doubles,
    integers,
    singles,
)
from isoline.kernels.drift.order import order_misleads, stream_steps
from isoline.kernels.drift.probes import (
    CLUSTER,
    LIMIT,
    MISSING,
    MOST_PER_EVENT,
    PER_FEATURE,
    STEADY_LIMIT,
    WIDEST_LIMIT,
)
from isoline.kernels.drift.tails import normalised, skew_factor, takeover

# The rows of NULL, which has a column for each probe. SKEW is how fast the variance grows with the mean, as
# a share of itself. CEILING is the variance of a block's mean, which no longer mean exceeds. ERROR is the
# variance of the reference's own mean. SLOW and QUICK are the gaps that keep a run going. WHITE is the
# part of the variance that is new at each event.
MEAN, VARIANCE, SKEW, LONG_RUN, CEILING, ERROR, FREEDOM, SLOW, QUICK, WHITE = range(10)

_SHORT_SIDE = -0.6  # The most by which a skewed probe's variance is trusted to shrink on its short side.
_LEAST_FREEDOM = 4.0  # With fewer, a wandering feature could jump by any amount unnoticed.
_LEAST_VARIANCE, _LEAST_ERROR = 1e-5, 1e-7  # Above the rounding errors of a constant probe.
_FEEDBACK = 1.3  # The probe for clusters turns towards its own outliers, which lengthens its tail.
_UNKNOWN = 1e12  # The error of a probe that the reference has not measured.
_NEAR, _PAIR_ERROR = 0.5, 0.03  # A squared shift that costs a pair nothing, and the cost beyond it.


@subroutine
def hold(model: Model) -> None:
    """Move the open window to HELD."""
    for section in range(SECTIONS):
        tally, held = doubles(model, OPEN + section), singles(model, HELD + section)
        for row in range(len(held)):
            for k in range(held.shape[1]):
                held[row, k] = tally[row, k]
        clear(tally)
    model.revision += 1


@subroutine
def absorb(model: Model, memory: float) -> None:
    """Move the held window into the reference, which then fades to a weight of at most `memory` events."""
    counts, held_counts = singles(model, HISTORY + COUNTS)[0], singles(model, HELD + COUNTS)[0]
    n, known = held_counts[WEIGHT], counts[WEIGHT]
    if n <= 0:
        return
    if known > 0:
        moments, held = singles(model, HISTORY + MOMENTS), singles(model, HELD + MOMENTS)
        for k in range(moments.shape[1]):
            weight = weight_column(model, k)
            own, other = held_counts[weight], counts[weight]
            if own > 0 and other > 0:
                gap = held[SUMS, k] / own - moments[SUMS, k] / other
                moments[WINDOW_STEPS, k] += own * other / (own + other) * gap * gap
        waves, held = singles(model, HISTORY + WAVES), singles(model, HELD + WAVES)
        squared = 0.0
        for row in range(2):
            for k in range(waves.shape[1]):
                squared += (held[row, k] / n - waves[row, k] / known) ** 2.0
        counts[WAVE_STEPS] += n * known / (n + known) * squared / waves.shape[1]
        counts[WINDOWS] += 1
    fade = min(1.0, memory / (known + n))
    for section in range(SECTIONS):
        history, held = singles(model, HISTORY + section), singles(model, HELD + section)
        for row in range(len(held)):
            for k in range(held.shape[1]):
                history[row, k] += held[row, k]
        for row in range(len(history)):
            for k in range(history.shape[1]):
                history[row, k] = history[row, k] * fade if abs(history[row, k]) > 1e-20 else 0.0
        clear(held)


@subroutine
def weight_column(model: Model, probe: int) -> int:
    """The column of COUNTS with the number of events in this probe's sums."""
    d = doubles(model, SCALING).shape[1]
    cluster = PER_FEATURE * d + len(integers(model, PAIRS)) + CLUSTER
    return FULL_WEIGHT if MISSING * d <= probe < PER_FEATURE * d or probe == cluster else WEIGHT


@subroutine
def calibrate(model: Model) -> None:
    """Derive NULL from the history, and from the open window if the history's order misleads."""
    if model.untimed and doubles(model, OPEN + COUNTS)[0, WEIGHT] > 0:
        model.disordered = order_misleads(model)
    model.revision += 1
    null, pairs, scaling = singles(model, NULL), integers(model, PAIRS), doubles(model, SCALING)
    counts, d = singles(model, HISTORY + COUNTS)[0], scaling.shape[1]
    first_pair, slowest = PER_FEATURE * d, 0
    cluster = first_pair + len(pairs) + CLUSTER
    for k in range(null.shape[1]):
        n = np.float64(counts[weight_column(model, k)])
        # The probe for clusters depends on earlier events, so its mean holds only for the same order.
        if k > cluster or (k == cluster and model.disordered) or n < FIT_ROWS / 2:
            for row in range(len(null)):
                null[row, k] = 0.0 if row == MEAN else _UNKNOWN
            continue
        long_run, ceiling, freedom = _own_dependence(model, k, n)
        variance = null[VARIANCE, k]
        if k == cluster:
            long_run, ceiling = _FEEDBACK * long_run, _FEEDBACK * ceiling

        # Dependence shows best in z, and a probe fitted to the reference looks steadier there than it is.
        # So each probe gets at least half of what its features show, the less dependent one for a pair.
        if k < d:
            slowest = k if k == 0 or _LEAST_FREEDOM + freedom < null[FREEDOM, slowest] else slowest
            if long_run > 12 * variance:  # It wanders more than its first events showed, and needs room.
                room = STEADY_LIMIT * math.sqrt(long_run / variance / 4)
                scaling[LIMIT, k] = max(scaling[LIMIT, k], min(room, WIDEST_LIMIT))
        elif not MISSING * d <= k < first_pair:
            own = k % d if k < first_pair else slowest
            if 0 <= k - first_pair < len(pairs):
                a, b = pairs[k - first_pair, 0], pairs[k - first_pair, 1]
                own = a if null[FREEDOM, a] > null[FREEDOM, b] else b
            # Where a feature clearly wanders, its outliers come in bursts.
            in_bursts = k == cluster and null[LONG_RUN, own] > 6 * null[VARIANCE, own]
            share = (1.0 if in_bursts else 0.5) * variance / null[VARIANCE, own]
            long_run = max(long_run, share * null[LONG_RUN, own])
            ceiling = max(ceiling, share * null[CEILING, own])
            freedom = min(freedom, 2 * (null[FREEDOM, own] - _LEAST_FREEDOM))

        ceiling += min(long_run / n, variance)  # A sample of dependent events understates their variance.
        null[LONG_RUN, k], null[CEILING, k], null[FREEDOM, k] = long_run, ceiling, _LEAST_FREEDOM + freedom
        null[ERROR, k] = min(long_run / n, ceiling) + _LEAST_ERROR
        unit = math.sqrt(min(long_run, 2 * BLOCK * ceiling))
        null[SLOW, k], null[QUICK, k] = 0.2 * unit, 0.5 * unit


@subroutine
def _unrelated(n: float, step: float, variance: float) -> float:
    """1 − r, from half the mean squared `step` between `n` events."""
    rest = max(min(step / variance - (4 - 3 * step / variance) / n, 1.0), 2 / n)  # Less its bias.
    # An r within two errors of 0 is mostly noise.
    return 1 - (1 - rest) * min((1 - rest) ** 2.0 * n / 4, 1.0)


@subroutine
def _own_dependence(model: Model, k: int, n: float) -> tuple[float, float, float]:
    """Set the probe's mean, variance and skew. Returns its long-run variance, ceiling and freedom."""
    history, counts = singles(model, HISTORY + MOMENTS), singles(model, HISTORY + COUNTS)[0]
    blocks, windows = max(counts[BLOCKS] * n / counts[WEIGHT], 2.0), counts[WINDOWS] * n / counts[WEIGHT]
    size, mean, null = n / blocks, history[SUMS, k] / n, singles(model, NULL)
    variance = max(history[SQUARES, k] / n - mean * mean, _LEAST_VARIANCE)
    null[MEAN, k], null[VARIANCE, k] = mean, variance
    third = history[CUBES, k] / n - mean * (3 * variance + mean * mean)
    null[SKEW, k] = third / (variance * variance) if variance > _LEAST_VARIANCE else 0.0

    # An AR(1) process with autocorrelation r has L = variance · (1 + r)/(1 − r).
    step = history[STEPS, k] / (2 * n)
    events, own_step, own_variance = stream_steps(model, k) if model.disordered else (n, step, variance)
    rest = _unrelated(events, own_step, own_variance) if own_variance > _LEAST_VARIANCE else 1.0
    time = (2 - rest) / rest
    long_run, freedom = variance * time, (n if rest > 0.9 else events) / (2 * time - rest)
    null[WHITE, k] = variance * rest
    if model.disordered:
        return long_run, long_run / (size + time - 1), freedom

    # From block to block: AR(1) under noise, whose variance is about that of a step between events.
    between = max((history[BLOCK_SQUARES, k] - n * mean * mean) / (blocks - 1), _LEAST_VARIANCE)
    ceiling = max(long_run / (size + time - 1), between / size)
    shared = max(between - history[BLOCK_STEPS, k] / (blocks - 1) - _LEAST_VARIANCE, 0.0)
    weight = takeover((between + 2 * shared) / long_run, blocks / 3)
    rest = max(1 - shared / max(between - step, _LEAST_VARIANCE), 4 / blocks)
    long_run += weight * (between + 2 * shared / rest - long_run)
    freedom = 1 / ((1 - weight) / freedom + weight * weight * max(4 / rest - 1, 1.0) / blocks)

    between_windows = history[WINDOW_STEPS, k] / max(windows, 1.0)
    weight = takeover(between_windows / long_run, max(windows - 1, 0.0))
    long_run += weight * (between_windows - long_run)
    return long_run, ceiling, 1 / ((1 - weight) / freedom + weight * weight / max(windows, 1.0))


@subroutine
def deviance(model: Model, k: int, n: float, gap: float, squares: float, away: float) -> float:
    """The evidence that probe `k` has changed, from `n` events.

    `gap` and `squares` are the mean and the mean square of its differences from the reference's mean.
    `away` is the squared shift of a pair's two features, and 0 for other probes.
    """
    null = singles(model, NULL)
    variance, error = null[VARIANCE, k], null[ERROR, k]
    spread = min(null[LONG_RUN, k] / n, null[CEILING, k] * max(1.0, BLOCK / n))
    growth = max(gap * null[SKEW, k], _SHORT_SIDE)
    # Events that vary far more than the reference's have heavy tails, and prove less.
    heavy = max((squares - gap * gap) / (variance * (1 + max(growth, 0.0)) * (1 + 2 / math.sqrt(n))), 1.0)
    # A feature that has wandered off magnifies the errors in its pairs' fitted centres and correlations.
    misfit = _PAIR_ERROR * max(away - _NEAR, 0.0) * variance
    t_squared = gap * gap / (model.caution * (spread * heavy + error) + misfit)
    t_squared *= skew_factor(growth, error / (spread + error))
    # The few degrees of freedom of a faint wandering must not make all of the variance uncertain.
    freedom = null[FREEDOM, k] / max(1 - null[WHITE, k] / (n * (spread + error)), 0.3) ** 2.0
    events = n * gap * gap / max(squares, 1e-30)  # How many events carry the gap.
    found = min(normalised(t_squared, freedom), singles(model, PROBE_RULES)[MOST_PER_EVENT, k] * events)
    return found if found > 0 else 0.0


@per_event
def derive_null(model: Model) -> None:
    """`calibrate`, for Python to call."""
    calibrate(model)
