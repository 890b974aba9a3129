"""The classifier's work on each event. One event and a block go through the same calls, so they agree.

f is the last fit plus one term for each support vector admitted since. That term is a damped
coordinate step of the solver, which is free once f is known at the new row. Refits are left to the caller.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isoline.kernels.arrays import Flags, Floats, Singles
from isoline.kernels.classifier.platt import log_odds, observe, probability, slope
from isoline.kernels.compile.handle import HandleKind, load
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.sampling.geometry import Geometry, no_geometry, place
from isoline.kernels.sampling.inbox import INBOX, NOTES, WEIGHT, is_full, offer, repeats
from isoline.kernels.svm.fourier import Series, estimate, no_series
from isoline.kernels.svm.gaussian import LANES, fill_exponents, weighted_sum
from isoline.kernels.svm.solver import best_beta

SIGN, SURPRISE, BETA, VALUES = range(NOTES, NOTES + 4)  # The rest of an entry of the inbox.
VALUE, PROBABILITY, LABEL = range(2, 5)  # What `step_one` is asked for, if not to learn a sign of ±1.

REFIT_AFTER, REFIT_FIRST = (
    1,
    2,
)  # What it answers if a refit is due: after this label, or before it can learn.

COUNTERS = np.dtype(
    [("inbox", INBOX), ("recent", "i8")]
)  # `recent` counts the entries that are support vectors.
# The fields of Learner.classes, which has a row for the negative class and one for the positive.
# FACTOR multiplies the importance. EXCESS is a CUSUM of the log loss above USUAL, last 0 at label CALM_AT.
COUNT, FACTOR, USUAL, EXCESS, CALM_AT = range(5)

_EASIEST = 0.1  # The surprise of a label that was certain, where a certain mistake has 1.1.
_LOSS_MEMORY = 500
_LOSS_ALLOWANCE = 0.25
_WORST_LOSS = 3.0
_CHANGE = 15.0
_PATIENCE = 64  # Labels to wait for a refit once a row has none of the fit's features.
_STALE, _UNKNOWN, _KNOWN = range(3)


class Boundary(NamedTuple):
    """A fit, laid out for sums. `series` stands in for it to within `error`, and may be empty."""

    geometry: Geometry
    gains: Singles
    centres: Singles
    coefficients: Singles
    series: Series
    error: float
    t: float
    damping: float  # Divides the step for each new label.


class Learner(NamedTuple):
    """`counters` is one record. `last` is the last row that was predicted, its f and its status."""

    counters: Any
    classes: Floats
    platt: Floats
    entries: Floats
    centres: Singles  # The support vectors since the fit, with room for more.
    coefficients: Singles
    loss: int
    seed: int
    merged_at: int
    fit: Boundary
    scratch: Singles
    vectors: Singles
    row: Floats
    last: Floats


NO_BOUNDARY = Boundary(
    no_geometry(),
    np.zeros(0, np.float32),
    np.zeros((1, 0), np.float32),
    np.zeros(0, np.float32),
    no_series(),
    0.0,
    1.0,
    1.0,
)
_ROW, _TABLE, _SINGLES = np.zeros(0), np.zeros((0, 0)), NO_BOUNDARY.gains
LEARNER = HandleKind(
    Learner(
        *(np.zeros(1, COUNTERS), _TABLE, _ROW, _TABLE, NO_BOUNDARY.centres, _SINGLES, 0, 0, 0, NO_BOUNDARY),
        *(_SINGLES, NO_BOUNDARY.centres, _ROW, _ROW),
    )
)
_LEARNER = LEARNER.type


@per_event
def step_one(address: int, task: int) -> float:
    """f, the probability, or log-odds of the right sign. After learning a sign: whether a refit is due."""
    learner = load(address, _LEARNER)
    fit, row, last, point = learner.fit, learner.row, learner.last, learner.vectors[1]
    if task < VALUE and _is_full(learner):
        return REFIT_FIRST
    if not repeats(row, last) or last[-1] == _STALE:
        last[-2], last[-1] = 0.0, _UNKNOWN
        if _placed(row, learner):
            value, last[-1] = _recent_sum(point, learner, learner.scratch), _STALE
            if task == LABEL and fit.series.waves.shape[1]:
                odds = log_odds(learner.platt, value + estimate(point, fit.series, learner.scratch))
                if abs(odds) > slope(learner.platt) * fit.error:
                    return odds
            last[-2], last[-1] = value + _fitted_sum(point, fit, learner.scratch), _KNOWN
    if task == VALUE:
        return last[-2]
    if task == PROBABILITY:
        return probability(learner.platt, last[-2])
    if task == LABEL:
        return log_odds(learner.platt, last[-2])
    known, last[-1] = last[-1] == _KNOWN, _STALE
    return _learn(row, task, last[-2], known, point, fit, learner)


@per_event
def step_many(
    address: int,
    rows: Floats,
    signs: NDArray[np.int8],
    start: int,
    answers: Floats,
    ready: Flags,
) -> tuple[int, bool]:
    """Fill (f, probability, log-odds) from row `start` on. Returns the next row, and if a refit is due."""
    learner = load(address, _LEARNER)
    fit, classes, point = learner.fit, learner.classes, learner.vectors[1]
    learner.last[-1] = _STALE
    if rows.shape[1] != len(learner.row):
        raise ValueError("this classifier's features changed while it was in use")
    for i in range(start, len(rows)):
        if signs[i] and _is_full(learner):
            return i, True
        known, value = _placed(rows[i], learner), 0.0
        if known:
            value = _recent_sum(point, learner, learner.scratch) + _fitted_sum(point, fit, learner.scratch)
        answers[0, i], answers[1, i] = value, probability(learner.platt, value)
        answers[2, i] = log_odds(learner.platt, value)
        ready[i] = known and classes[0, COUNT] > 0 and classes[1, COUNT] > 0
        if signs[i] and _learn(rows[i], int(signs[i]), value, known, point, fit, learner):
            return i + 1, True
    return len(rows), False


@per_event
def rule_changed(classes: Floats) -> bool:
    """Whether both classes are predicted far worse than usual. One alone may be just a burst of it."""
    return classes[0, EXCESS] > _CHANGE and classes[1, EXCESS] > _CHANGE


@internal
def _is_full(learner: Learner) -> bool:
    now = learner.counters[0]
    return is_full(now.inbox, learner.entries) or not 0 <= now.recent <= now.inbox.waiting


@internal
def _placed(row: Floats, learner: Learner) -> bool:
    """Place the row in the second vector. Returns whether it has a feature that the fit uses."""
    point, gains = learner.vectors[1], learner.fit.gains
    gaps = place(row, learner.fit.geometry, 1.0, learner.vectors[0], point)
    for j in range(len(gains)):
        point[j] *= gains[j]
    return gaps < len(gains)


@internal
def _fitted_sum(point: Singles, fit: Boundary, scratch: Singles) -> float:
    fill_exponents(point, fit.centres, scratch)
    return weighted_sum(scratch, fit.coefficients)


@internal
def _recent_sum(point: Singles, learner: Learner, scratch: Singles) -> float:
    count = min(max(learner.counters[0].recent + LANES - 1, 0) // LANES * LANES, len(learner.coefficients))
    fill_exponents(point, learner.centres, scratch[:count])
    return weighted_sum(scratch, learner.coefficients[:count])


@internal
def _learn(
    row: Floats, sign: int, value: float, known: bool, point: Singles, fit: Boundary, learner: Learner
) -> bool:
    counters, now, own = learner.counters[0], learner.counters[0].inbox, learner.classes[(sign + 1) // 2]
    if not known:
        present = False
        for j in range(len(row)):
            present |= math.isfinite(row[j])
        if not present:
            return False
        now.refit_at = min(now.refit_at, now.seen + _PATIENCE)
    now.seen += 1
    miss = observe(learner.platt, value, sign > 0)
    _watch_loss(own, min(-math.log(1 - miss), _WORST_LOSS), now.seen)
    surprise = _EASIEST + math.sqrt(miss)
    if offer(now, learner.entries, row, surprise * own[FACTOR], learner.seed, learner.merged_at):
        entry = learner.entries[now.waiting - 1]
        beta = (
            best_beta(learner.loss, 0.0, entry[WEIGHT], sign * value, fit.damping / fit.t) if known else 0.0
        )
        entry[SIGN], entry[SURPRISE], entry[BETA] = sign, surprise, beta
        if beta:
            for j in range(len(fit.gains)):
                learner.centres[j, counters.recent] = point[j]
            learner.coefficients[counters.recent] = sign * beta / fit.t
            counters.recent += 1
    return now.seen >= now.refit_at or is_full(now, learner.entries) or rule_changed(learner.classes)


@internal
def _watch_loss(own: Floats, loss: float, seen: int) -> None:
    own[COUNT] += 1
    own[USUAL] += (loss - own[USUAL]) / min(own[COUNT], _LOSS_MEMORY)
    own[EXCESS] = min(max(own[EXCESS] + loss - own[USUAL] - _LOSS_ALLOWANCE, 0.0), 2 * _CHANGE)
    if not own[EXCESS]:
        own[CALM_AT] = seen
