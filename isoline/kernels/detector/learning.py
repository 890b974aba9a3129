"""What happens to a scored event: it is offered to the reservoir, or held back as part of a burst.

Accepted events wait in the inbox, so the reservoir itself changes only at a refit. Anything rare (a refit,
a full buffer, a burst that has lasted) is left to the caller, through the request that `learn` returns.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.jit import compiled, internal
from isoline.kernels.compile.random import uniform
from isoline.kernels.detector.baseline import GAIN, LARGEST, LEVEL, SEEN, displaced, track
from isoline.kernels.sampling.reservoir import admit

# An entry of the inbox or of the held rows: these three, the values, then each value's gap to its baseline.
INDEX, WEIGHT, SCORE, VALUES = range(4)
NOTHING, ATTENTION, NEW_FEATURE = range(3)

COUNTERS = np.dtype(
    [
        ("seen", "i8"),  # Events learned, held or not.
        ("scored", "i8"),
        ("settled", "i8"),
        ("inbox", "i8"),  # Entries in use.
        ("held", "i8"),
        ("run_start", "i8"),  # The first held entry of the current run; earlier ones are past bursts.
        ("run_length", "i8"),
        ("run_gross", "i8"),
        ("evidence", "f8"),  # A CUSUM of the scores; the run lasts while it is above 0.
        ("pressure", "f8"),  # Events in past bursts, less a leak.
        ("alarms", "i8"),  # In the inbox.
        ("threshold", "f8"),  # The reservoir's τ.
        ("patience", "f8"),  # How long a burst may last before it is accepted.
        ("refit_at", "i8"),  # Limits on seen, inbox and alarms.
        ("inbox_limit", "i8"),
        ("alarm_limit", "i8"),
    ]
)
RULES = np.dtype([("seed", "i8"), ("gate", "f8"), ("alarm_score", "f8")])

_SUSPICIOUS = 1.5  # Scores above this add to the evidence.
_MOST_EVIDENCE = 12.0
_GROSS_MARGIN = 1.5  # Decades beyond the alarm level.
_GROSS_IN_A_BURST = 3
_WHOLE_RUN = 32  # Events of a run that are all kept; after them, a sample is.
_HELD_SAMPLE = 192
_LEAK = 0.02
_TAIL_EXPONENT, _TAIL_HEAD_START = 0.85, 0.6
_ESTABLISHED = 8  # Values after which a late feature is taken up.


class Memory(NamedTuple):
    """What changes with each event. `counters` and `rules` are arrays of one record."""

    counters: Any
    rules: Any
    tracks: Floats
    guards: Floats
    inbox: Floats
    held: Floats


@internal
def importance(score: float, gate: float, alarm_score: float) -> float:
    """How much more often than a typical event to sample this one: alarms are decided in the tail.

    It is flat up to the gate, so that learning does not depend on whether a score was a Fourier estimate.
    """
    if score <= gate:
        return 1.0
    decades = min(score, alarm_score + 0.3) - gate
    return 10.0 ** (_TAIL_EXPONENT * decades + min(decades, _TAIL_HEAD_START))


@compiled
def importances(scores: Floats, gate: float, alarm_score: float) -> Singles:
    out = np.empty(len(scores), np.float32)
    for i in range(len(scores)):
        out[i] = importance(scores[i], gate, alarm_score)
    return out


@internal
def learn(row: Floats, score: float, memory: Memory) -> int:
    """Take in one event. The caller keeps room for one more held entry, and for the run in the inbox."""
    now, rules = memory.counters[0], memory.rules[0]
    request, present = NOTHING, False
    for j in range(len(row)):
        if math.isfinite(row[j]):
            present = True
            if memory.tracks[SEEN, j] == 0:
                memory.tracks[LEVEL, j] = min(max(row[j], -LARGEST), LARGEST)
            elif memory.tracks[SEEN, j] == _ESTABLISHED and score >= 0:
                request = NEW_FEATURE
    if not present:
        return NOTHING
    now.seen += 1
    score = max(score, rules.gate)
    step = min(score, 3.0) - _SUSPICIOUS if score > rules.gate else -_SUSPICIOUS
    if displaced(row, memory.tracks, memory.guards):
        step = max(step, _SUSPICIOUS)
    now.evidence = min(max(now.evidence + step, 0.0), _MOST_EVIDENCE)
    if now.evidence > 0:
        _hold(row, score, memory)
    else:
        if now.run_length:
            _end_run(memory)
        elif now.pressure:
            now.pressure = max(now.pressure - _LEAK, 0.0)
            if not now.pressure:
                now.held = now.run_start = 0
        weight = _admitted(1.0, score, now.seen, memory)
        if weight:
            _write(memory.inbox[now.inbox], now.seen, weight, score, row, memory.tracks[LEVEL])
            now.inbox += 1
    track(row, memory.tracks, memory.guards, GAIN)
    if request == NOTHING and (refit_due(now) or accept_due(now) or short_of_room(memory)):
        return ATTENTION
    return request


@register_jitable
def refit_due(now: Any) -> bool:
    return (
        now["seen"] >= now["refit_at"]
        or now["inbox"] >= now["inbox_limit"]
        or now["alarms"] >= now["alarm_limit"]
    )


@register_jitable
def accept_due(now: Any) -> bool:
    return now["run_length"] + now["pressure"] * (now["run_gross"] >= _GROSS_IN_A_BURST) >= now["patience"]


@internal
def short_of_room(memory: Memory) -> bool:
    now = memory.counters[0]
    return now.held >= len(memory.held) or now.inbox + now.held - now.run_start >= len(memory.inbox)


@internal
def _hold(row: Floats, score: float, memory: Memory) -> None:
    now, rules = memory.counters[0], memory.rules[0]
    now.run_length += 1
    now.run_gross += score >= rules.alarm_score + _GROSS_MARGIN
    weight = 1.0 if now.run_length <= _WHOLE_RUN else max(min(now.patience, 2000.0) / _HELD_SAMPLE, 1.0)
    if uniform(rules.seed ^ 1, now.seen) * weight < 1:
        _write(memory.held[now.held], now.seen, weight, score, row, memory.tracks[LEVEL])
        now.held += 1


@internal
def _end_run(memory: Memory) -> None:
    """A mild run is part of normal life, and is learned after all. A gross one stays held."""
    now = memory.counters[0]
    if now.run_gross >= _GROSS_IN_A_BURST:
        now.pressure += now.run_length
        now.run_start = now.held
    else:
        for i in range(now.run_start, now.held):
            entry = memory.held[i]
            weight = _admitted(entry[WEIGHT], entry[SCORE], int(entry[INDEX]), memory)
            if weight:
                for k in range(len(entry)):
                    memory.inbox[now.inbox, k] = entry[k]
                memory.inbox[now.inbox, WEIGHT] = weight
                now.inbox += 1
        now.held = now.run_start
    now.run_length = now.run_gross = 0


@internal
def _admitted(weight: float, score: float, index: int, memory: Memory) -> float:
    now, rules = memory.counters[0], memory.rules[0]
    weight = admit(weight, importance(score, rules.gate, rules.alarm_score), now.threshold, rules.seed, index)
    now.alarms += weight > 0 and score >= rules.alarm_score
    return weight


@internal
def _write(entry: Floats, index: int, weight: float, score: float, row: Floats, baseline: Floats) -> None:
    entry[INDEX], entry[WEIGHT], entry[SCORE] = index, weight, np.float32(score)
    for j in range(len(row)):
        value = min(max(row[j], -LARGEST), LARGEST) if math.isfinite(row[j]) else math.nan
        entry[VALUES + j] = value
        # Three digits of the gap are plenty, and the zeroed bytes take no room in saved state.
        bits = np.float32(value - baseline[j]).view(np.int32)
        entry[VALUES + len(row) + j] = np.int32(bits & ~0xFFFF).view(np.float32)
