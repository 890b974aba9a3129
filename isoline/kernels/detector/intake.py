"""What the level set learns: which events go to the reservoir, and when the past must make way."""

import math
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import paging, regime, tuning
from isoline.kernels.sampling.inbox import NOTES, is_full, offer

SCORE, IMPORTANCE, COLUMNS = range(NOTES, NOTES + 3)  # The rest of an entry of the inbox.
# What is left to Python, as bits: a refit or a larger inbox; a feature that began; a run that has lasted;
# scores that show the fit to be out of date.
REFIT, BEGAN, ACCEPTED, STALE = 1, 2, 4, 8

INTAKE = np.dtype(
    [
        ("evidence", "f8"),  # A CUSUM of the scores. A run lasts while it is above 0.
        ("excess", "f8"),  # A CUSUM of the count of suspicious scores.
        ("trusting", "i8"),  # Whether events are taken as they come, until the next refit.
        ("regime", regime.REGIME),
        ("routine", paging.ROUTINE),
    ]
)
_MOST_EVIDENCE = 12.0
_ALARM = 3.0  # No score counts for more evidence than this.


@internal
def importance(score: float, gate: float, deepest: float) -> float:
    """How much more often than a typical event to sample this one: alarms are decided in the tail.

    It is flat up to the gate, so that learning does not depend on whether a score was a Fourier estimate.
    """
    if score <= gate:
        return 1.0
    decades = max(min(score, deepest) - gate, 0.0)
    return 10.0 ** (tuning.TAIL_EXPONENT * decades + min(decades, tuning.TAIL_HEAD_START))


@internal
def urgency(stream: Any, score: float) -> float:
    """One event far outside the level set is urgent, and so are a few in a row that are just outside.

    A lone feature's views already judge each event, so there it takes a few. Past the usual bar, urgency
    grows as a logarithm, as a feature's does.
    """
    if score <= tuning.SUSPICIOUS_SCORE or stream.intake.trusting:
        return 0.0
    evidence = stream.intake.evidence + (score if stream.crowd > 1 else min(score, _ALARM))
    plain = min(score, evidence - (tuning.GROSS_DECADES if stream.crowd > 1 else tuning.LONE_DECADES))
    return plain if plain <= _ALARM else _ALARM + math.log1p(2 * (plain - _ALARM)) / 2


@internal
def weigh(intake: Any, rules: Any, score: float) -> None:
    step = min(score, _ALARM) - tuning.SUSPICIOUS_SCORE if score > rules.gate else -tuning.SUSPICIOUS_SCORE
    intake.evidence = min(max(intake.evidence + step, 0.0), _MOST_EVIDENCE)


@internal
def learn(
    stream: Any, rules: Any, score: float, run: float, columns: Floats, entries: Singles, merged_at: int
) -> int:
    """Take in an event with this level-set `score`. `run` is the longest of its suspect features' runs."""
    intake, inbox, score = stream.intake, stream.inbox, max(score, rules.gate)
    paging.learn(intake.routine, urgency(stream, score))
    weigh(intake, rules, score)
    request = REFIT * (inbox.seen >= inbox.refit_at)
    if run > tuning.SAMPLED_OF_A_RUN:
        return request  # The feature's own regime decides when it is over.
    if intake.trusting:
        score = rules.gate
    elif (stream.crowd > 1 or rules.has_lags) and (
        intake.regime.run or intake.evidence >= tuning.RUN_EVIDENCE
    ):
        # With one column, a run that its feature finds normal would show only that the fit is too narrow.
        events = regime.patience(rules.accept_events, inbox.seen - intake.regime.run)
        suspect = intake.evidence > 0
        change = regime.step(
            intake.regime, suspect, False, events, rules.accept_seconds, stream.clock.elapsed
        )
        if suspect:
            return request | ACCEPTED * (change == regime.ACCEPT)
    allowance = tuning.STALE_RATIO * math.pow(10.0, -tuning.SUSPICIOUS_SCORE)
    intake.excess = max(intake.excess + (score > tuning.SUSPICIOUS_SCORE) - allowance, 0.0)
    weight = importance(score, rules.gate, rules.deepest)
    if offer(inbox, entries, columns, weight, rules.seed, merged_at):
        entries[inbox.waiting - 1, SCORE], entries[inbox.waiting - 1, IMPORTANCE] = score, weight
    return request | REFIT * is_full(inbox, entries) | STALE * (intake.excess > tuning.STALE_EXCESS)
