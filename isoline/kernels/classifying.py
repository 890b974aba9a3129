"""The classifier's work on each event. One event and a block go through the same calls, so they agree.

f is the last fit plus one term for each support vector admitted since. That term is the solver's own
coordinate step for the new row, which is free once f is known there. Refits are left to the caller.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isoline.kernels.arrays import Flags, Floats, Singles
from isoline.kernels.fourier import Series, estimate
from isoline.kernels.gaussian import fill_exponents, weighted_sum
from isoline.kernels.geometry import Geometry, place
from isoline.kernels.jit import per_event
from isoline.kernels.platt import SLOPE, log_odds, observe, probability
from isoline.kernels.reservoir import admit
from isoline.kernels.solver import best_beta

INDEX, WEIGHT, SIGN, SURPRISE, BETA, VALUES = range(6)  # An entry of the inbox.
VALUE, PROBABILITY, LABEL = range(2, 5)  # What `step_one` is asked for, if not to learn a sign of ±1.
PAGE = 128  # Recent support vectors are kept in pages, so that unused room costs no time.

COUNTERS = np.dtype(
    [
        ("seen", "i8"),  # Labels learned.
        ("positives", "i8"),
        ("inbox", "i8"),  # Entries in use.
        ("recent", "i8"),  # Those that are support vectors.
        ("refit_at", "i8"),
        ("threshold", "f8"),  # The reservoir's τ.
        ("negative_factor", "f8"),  # On the importance of each class's rows.
        ("positive_factor", "f8"),
        ("usual_loss", "f8"),  # A slow mean of the log loss.
        ("excess_loss", "f8"),  # A CUSUM of the loss above it, and the label at which that was last 0.
        ("calm_at", "i8"),
    ]
)

_EASIEST = 0.1  # The importance of a row whose label was certain, where a certain mistake has 1.1.
_LOSS_MEMORY = 500
_LOSS_ALLOWANCE = 0.25
_WORST_LOSS = 3.0
CHANGE = 30.0  # Excess loss that says that the labels follow a new rule.


class Boundary(NamedTuple):
    """A fit, laid out for sums. `series` stands in for it to within `error`, and may be empty."""

    geometry: Geometry
    centres: Singles
    coefficients: Singles
    series: Series
    error: float
    stretch: float
    t: float


class Learner(NamedTuple):
    """What changes with each label. `counters` is an array of one record."""

    counters: Any
    platt: Floats
    inbox: Floats
    pages: Singles
    page_coefficients: Singles
    loss: int
    seed: int


class Room(NamedTuple):
    """Room for the sums and for two points. `last` is the last row, its f, and whether that still holds."""

    scratch: Singles
    vectors: Singles
    last: Floats


@per_event
def step_one(fit: Boundary, learner: Learner, room: Room, row: Floats, task: int) -> float:
    """f, the probability, or log-odds of the right sign. After learning a sign: whether a refit is due."""
    last, point = room.last, room.vectors[1]
    same = last[-1] > 0
    for j in range(len(row)):
        same &= row[j] == last[j] or (math.isnan(row[j]) and math.isnan(last[j]))
        last[j] = row[j]
    if not same:
        last[-1] = 0
        known = _placed(row, fit, room)
        value = _recent_sum(point, learner, room.scratch) if known else 0.0
        if known and task == LABEL and fit.series.waves.shape[1]:
            odds = log_odds(learner.platt, value + estimate(point, fit.series, room.scratch))
            if abs(odds) > learner.platt[SLOPE] * fit.error:
                return odds
        last[-2], last[-1] = value + _fitted_sum(point, fit, room.scratch) if known else 0.0, 1
    if task == VALUE:
        return last[-2]
    if task == PROBABILITY:
        return probability(learner.platt, last[-2])
    if task == LABEL:
        return log_odds(learner.platt, last[-2])
    last[-1] = 0
    return _learn(row, task, last[-2], point, fit, learner)


@per_event
def step_many(
    fit: Boundary,
    learner: Learner,
    room: Room,
    rows: Floats,
    signs: NDArray[np.int8],
    start: int,
    answers: Floats,
    ready: Flags,
) -> tuple[int, bool]:
    """Fill (f, probability, log-odds) from row `start` on. Returns the next row, and if a refit is due."""
    now, point = learner.counters[0], room.vectors[1]
    room.last[-1] = 0
    for i in range(start, len(rows)):
        known, value = _placed(rows[i], fit, room), 0.0
        if known:
            value = _recent_sum(point, learner, room.scratch) + _fitted_sum(point, fit, room.scratch)
        answers[0, i], answers[1, i] = value, probability(learner.platt, value)
        answers[2, i], ready[i] = log_odds(learner.platt, value), known and 0 < now.positives < now.seen
        if signs[i] and _learn(rows[i], np.int64(signs[i]), value, point, fit, learner):
            return i + 1, True
    return len(rows), False


@per_event
def _placed(row: Floats, fit: Boundary, room: Room) -> bool:
    """Place the row in the second vector. Returns whether it has a feature that the fit uses."""
    gaps = place(row, row, fit.geometry, fit.stretch, room.vectors[0], room.vectors[1])
    return gaps < len(fit.geometry.columns)


@per_event
def _fitted_sum(point: Singles, fit: Boundary, scratch: Singles) -> float:
    fill_exponents(point, fit.centres, scratch)
    return weighted_sum(scratch, fit.coefficients)


@per_event
def _recent_sum(point: Singles, learner: Learner, scratch: Singles) -> float:
    total = 0.0
    for page in range((learner.counters[0].recent + PAGE - 1) // PAGE):
        fill_exponents(point, learner.pages[page], scratch)
        total += weighted_sum(scratch, learner.page_coefficients[page])
    return total


@per_event
def _learn(row: Floats, sign: int, value: float, point: Singles, fit: Boundary, learner: Learner) -> bool:
    now, present = learner.counters[0], False
    for j in range(len(row)):
        present |= math.isfinite(row[j])
    if not present:
        return False
    now.seen += 1
    now.positives += sign > 0
    miss = observe(learner.platt, value, sign > 0)
    _watch_loss(now, min(-math.log1p(-miss), _WORST_LOSS))
    surprise = _EASIEST + math.sqrt(miss)
    importance = surprise * (now.positive_factor if sign > 0 else now.negative_factor)
    weight = admit(1.0, importance, now.threshold, learner.seed, now.seen)
    if weight:
        dimension = len(fit.geometry.columns)
        beta = best_beta(learner.loss, 0.0, weight, sign * value, 1 / fit.t) if dimension else 0.0
        entry = learner.inbox[now.inbox]
        entry[INDEX], entry[WEIGHT], entry[SIGN] = now.seen, weight, sign
        entry[SURPRISE], entry[BETA] = surprise, beta
        for j in range(len(row)):
            entry[VALUES + j] = min(max(row[j], -1e37), 1e37) if math.isfinite(row[j]) else math.nan
        now.inbox += 1
        if beta:
            page, slot = now.recent // PAGE, now.recent % PAGE
            for j in range(dimension):
                learner.pages[page, j, slot] = point[j]
            learner.page_coefficients[page, slot] = sign * beta / fit.t
            now.recent += 1
    return now.seen >= now.refit_at or now.inbox == len(learner.inbox) or now.excess_loss > CHANGE


@per_event
def _watch_loss(now: Any, loss: float) -> None:
    now.usual_loss += (loss - now.usual_loss) / min(now.seen, _LOSS_MEMORY)
    now.excess_loss = max(now.excess_loss + loss - now.usual_loss - _LOSS_ALLOWANCE, 0.0)
    if not now.excess_loss:
        now.calm_at = now.seen
