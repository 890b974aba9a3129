"""The classifier's work on each event. One event and a block go through the same calls, so they agree.

f is the last fit plus one term for each support vector admitted since. That term is a damped
coordinate step of the solver, which is free once f is known at the new row. Refits are left to the caller.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from isoline.kernels.arrays import Flags, Floats, Singles
from isoline.kernels.classifier.platt import log_odds, observe, probability, slope
from isoline.kernels.classifier.relevance import tame
from isoline.kernels.compile.handle import Handle, load, store
from isoline.kernels.compile.jit import per_event
from isoline.kernels.sampling.geometry import Geometry, place
from isoline.kernels.sampling.reservoir import admit
from isoline.kernels.svm.fourier import Series, estimate, no_series
from isoline.kernels.svm.gaussian import LANES, fill_exponents, weighted_sum
from isoline.kernels.svm.solver import best_beta

INDEX, WEIGHT, SIGN, SURPRISE, BETA, VALUES = range(6)  # An entry of the inbox.
VALUE, PROBABILITY, LABEL = range(2, 5)  # What `step_one` is asked for, if not to learn a sign of ±1.

COUNTERS = np.dtype(
    [
        ("seen", "i8"),  # Labels learned.
        ("inbox", "i8"),  # Entries in use.
        ("recent", "i8"),  # Those that are support vectors.
        ("refit_at", "i8"),
        ("threshold", "f8"),  # The reservoir's τ.
    ]
)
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
    """What changes with each label. `counters` is an array of one record."""

    counters: Any
    classes: Floats
    platt: Floats
    inbox: Floats
    centres: Singles  # The support vectors since the fit, with room for more.
    coefficients: Singles
    loss: int
    seed: int


class Room(NamedTuple):
    """Room for the sums and for two points; the event in hand; the last one, its f and its status."""

    scratch: Singles
    vectors: Singles
    row: Floats
    last: Floats


NO_BOUNDARY = Boundary(
    Geometry(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros((0, 0), np.float32)),
    np.zeros(0, np.float32),
    np.zeros((1, 0), np.float32),
    np.zeros(0, np.float32),
    no_series(),
    0.0,
    1.0,
    1.0,
)
_LEARNER = Learner(
    np.zeros(1, COUNTERS),
    np.zeros((0, 0)),
    np.zeros(0),
    np.zeros((0, 0)),
    NO_BOUNDARY.centres,
    NO_BOUNDARY.gains,
    0,
    0,
)
_PARTS = numba.typeof(
    (NO_BOUNDARY, _LEARNER, Room(NO_BOUNDARY.gains, NO_BOUNDARY.centres, *np.zeros((2, 0))))
)


@per_event
def attach(handle: Handle, parts: tuple[Boundary, Learner, Room]) -> None:
    store(handle, parts)


@per_event
def step_one(handle: Handle, task: int) -> float:
    """f, the probability, or log-odds of the right sign. After learning a sign: whether a refit is due."""
    fit, learner, room = load(handle, _PARTS)
    row, last, point = room.row, room.last, room.vectors[1]
    same = last[-1] != _STALE
    for j in range(len(row)):
        same &= row[j] == last[j] or (math.isnan(row[j]) and math.isnan(last[j]))
        last[j] = row[j]
    if not same:
        last[-2], last[-1] = 0.0, _UNKNOWN
        if _placed(row, fit, room):
            value, last[-1] = _recent_sum(point, learner, room.scratch), _STALE
            if task == LABEL and fit.series.waves.shape[1]:
                odds = log_odds(learner.platt, value + estimate(point, fit.series, room.scratch))
                if abs(odds) > slope(learner.platt) * fit.error:
                    return odds
            last[-2], last[-1] = value + _fitted_sum(point, fit, room.scratch), _KNOWN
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
    handle: Handle,
    rows: Floats,
    signs: NDArray[np.int8],
    start: int,
    answers: Floats,
    ready: Flags,
) -> tuple[int, bool]:
    """Fill (f, probability, log-odds) from row `start` on. Returns the next row, and if a refit is due."""
    fit, learner, room = load(handle, _PARTS)
    classes, point = learner.classes, room.vectors[1]
    room.last[-1] = _STALE
    for i in range(start, len(rows)):
        known, value = _placed(rows[i], fit, room), 0.0
        if known:
            value = _recent_sum(point, learner, room.scratch) + _fitted_sum(point, fit, room.scratch)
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


@per_event
def _placed(row: Floats, fit: Boundary, room: Room) -> bool:
    """Place the row in the second vector. Returns whether it has a feature that the fit uses."""
    point, gains = room.vectors[1], fit.gains
    gaps = place(row, row, fit.geometry, 1.0, room.vectors[0], point)
    tame(point, len(gains))
    for j in range(len(gains)):
        point[j] *= gains[j]
    return gaps < len(gains)


@per_event
def _fitted_sum(point: Singles, fit: Boundary, scratch: Singles) -> float:
    fill_exponents(point, fit.centres, scratch)
    return weighted_sum(scratch, fit.coefficients)


@per_event
def _recent_sum(point: Singles, learner: Learner, scratch: Singles) -> float:
    count = (learner.counters[0].recent + LANES - 1) // LANES * LANES
    fill_exponents(point, learner.centres, scratch[:count])
    return weighted_sum(scratch, learner.coefficients[:count])


@per_event
def _learn(
    row: Floats, sign: int, value: float, known: bool, point: Singles, fit: Boundary, learner: Learner
) -> bool:
    now, own = learner.counters[0], learner.classes[(sign + 1) // 2]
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
    weight = admit(1.0, surprise * own[FACTOR], now.threshold, learner.seed, now.seen)
    if weight:
        beta = best_beta(learner.loss, 0.0, weight, sign * value, fit.damping / fit.t) if known else 0.0
        entry = learner.inbox[now.inbox]
        entry[INDEX], entry[WEIGHT], entry[SIGN] = now.seen, weight, sign
        entry[SURPRISE], entry[BETA] = surprise, beta
        for j in range(len(row)):
            entry[VALUES + j] = row[j] if math.isfinite(row[j]) else math.nan
        now.inbox += 1
        if beta:
            for j in range(len(fit.gains)):
                learner.centres[j, now.recent] = point[j]
            learner.coefficients[now.recent] = sign * beta / fit.t
            now.recent += 1
    return now.seen >= now.refit_at or now.inbox == len(learner.inbox) or rule_changed(learner.classes)


@per_event
def _watch_loss(own: Floats, loss: float, seen: int) -> None:
    own[COUNT] += 1
    own[USUAL] += (loss - own[USUAL]) / min(own[COUNT], _LOSS_MEMORY)
    own[EXCESS] = min(max(own[EXCESS] + loss - own[USUAL] - _LOSS_ALLOWANCE, 0.0), 2 * _CHANGE)
    if not own[EXCESS]:
        own[CALM_AT] = seen
