"""Look for a change after every few events, so that a verdict need not wait for its window to end.

Each probe has four cumulative sums (Page's CUSUM): upwards and downwards, for slow and for quick changes.
A sum starts again whenever its mean falls back towards the reference's. So a *run*, the events since then,
begins about where a change began, and is tested like a window.
"""

import math

import numpy as np
from numpy import float32 as f32

from isoline.kernels.compile.jit import internal, subroutine, vector_step
from isoline.kernels.drift.layout import (
    BLOCK,
    CARRY,
    COUNTS,
    NULL,
    OPEN,
    PAIRS,
    PROBE_RULES,
    PROBES,
    RUNS,
    SCALING,
    STRIDE,
    STRIDE_SUMS,
    WEIGHT,
    Model,
    doubles,
    integers,
    singles,
)
from isoline.kernels.drift.null import CEILING, ERROR, LONG_RUN, MEAN, SLOW, deviance
from isoline.kernels.drift.probes import HANDICAP, PER_FEATURE, SHARE
from isoline.kernels.drift.sketch import PREVIOUS_MEANS

# RUNS has these three rows for each of the four kinds of run.
TOTAL, SQUARED, LENGTH = range(3)
_KINDS = 4

# On unchanged events, a probe's runs pass a deviance of D about _CROSSINGS · √D · exp(−D/2) times an event.
# The form is Siegmund's, for a scan over start points. The constant was measured on normal events.
_CROSSINGS = 0.08
_LOOKS_SHARE = 0.65  # Of the false-alarm rate. The tests at a window's end have the rest.


@internal
def look(model: Model) -> bool:
    """Add the stride in PROBES to the runs. Returns whether any may be a change."""
    _centre_stride(model)
    bar, passed = _bar(model), False
    for kind in range(_KINDS):
        passed |= _extend(model, kind, bar)
    return passed


@internal
def _looks(model: Model) -> float:
    """What to multiply a run's tail by, to allow for all looks in a window."""
    # A window of time may run longer than usual: its further looks share a bounded part of the rate.
    events = max(model.usual, doubles(model, OPEN + COUNTS)[0, WEIGHT] ** 2.0 / model.usual)
    return _CROSSINGS * events / _LOOKS_SHARE


@internal
def _bar(model: Model) -> float:
    """No run with a lower deviance, less its handicap, is a change."""
    return 2 * math.log(3 * _looks(model) / model.rate)


@vector_step
def _centre_stride(model: Model) -> None:
    probes, means, out = singles(model, PROBES), singles(model, NULL)[MEAN], singles(model, STRIDE_SUMS)
    for k in range(len(means)):
        total = squares = f32(0)
        for i in range(STRIDE):
            gap = probes[i, k] - means[k]
            total, squares = total + gap, squares + gap * gap
        out[TOTAL, k], out[SQUARED, k] = total, squares


@vector_step
def _may_pass(total: f32, n: f32, long_run: f32, ceiling: f32, error: f32, bar: f32) -> bool:
    """A cheap test that lets through every run whose deviance can reach `bar`. Skew adds up to 30%."""
    return bool(
        f32(1.3) * total * total > bar * n * (min(long_run, ceiling * max(n, f32(BLOCK))) + error * n)
    )


@vector_step
def _extend(model: Model, kind: int, bar: float) -> bool:
    """Add the stride to the runs of one kind. Returns whether any may be a change."""
    runs, stride, null = singles(model, RUNS)[3 * kind :], singles(model, STRIDE_SUMS), singles(model, NULL)
    totals, squares, lengths = runs[TOTAL], runs[SQUARED], runs[LENGTH]
    sign, least = f32(1 - 2 * (kind % 2)), null[SLOW + kind // 2]
    for k in range(len(least)):
        total, n = totals[k] + stride[TOTAL, k], lengths[k] + f32(STRIDE)
        lengths[k] = n * f32(sign * total > least[k] * n)
    for k in range(len(least)):
        totals[k] = (totals[k] + stride[TOTAL, k]) * f32(lengths[k] > 0)
    for k in range(len(least)):
        squares[k] = (squares[k] + stride[SQUARED, k]) * f32(lengths[k] > 0)
    handicaps, passed = singles(model, PROBE_RULES)[HANDICAP], f32(0)
    for k in range(len(least)):
        own = f32(bar) + handicaps[k]
        passed += f32(
            _may_pass(totals[k], lengths[k], null[LONG_RUN, k], null[CEILING, k], null[ERROR, k], own)
        )
    return bool(passed > 0)


@subroutine
def strongest_run(model: Model) -> tuple[float, int, float]:
    """Its p-value, which is exact only below the false-alarm rate, its probe and its length."""
    null, rules, bar, looks = singles(model, NULL), singles(model, PROBE_RULES), _bar(model), _looks(model)
    pairs, means = integers(model, PAIRS), singles(model, CARRY)[PREVIOUS_MEANS]
    first_pair, best = PER_FEATURE * doubles(model, SCALING).shape[1], (1.0, -1, 0.0)
    for run in range(_KINDS * null.shape[1]):
        runs, k = singles(model, RUNS)[3 * (run % _KINDS) :], run // _KINDS
        total, n, own = runs[TOTAL, k], runs[LENGTH, k], f32(bar) + rules[HANDICAP, k]
        if not _may_pass(total, n, null[LONG_RUN, k], null[CEILING, k], null[ERROR, k], own):
            continue
        away = 0.0
        if 0 <= k - first_pair < len(pairs):
            for j in pairs[k - first_pair]:
                away += (means[j] - null[MEAN, j]) ** 2.0
        # The null knows nothing of spans longer than a window.
        found = deviance(
            model,
            k,
            min(n, max(model.usual, 512.0)),
            total / np.float64(n),
            runs[SQUARED, k] / np.float64(n),
            away,
        )
        p_value = looks * math.sqrt(max(found, 1.0)) * math.exp(-found / 2) / rules[SHARE, k]
        if p_value < best[0]:
            best = p_value, k, float(n)
    return best
