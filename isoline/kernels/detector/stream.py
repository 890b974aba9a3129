"""The compiled entry points. One event and a block go through the same two calls, so they agree."""

import math
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.handle import Handle, load, store
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.detector.baseline import LEVEL
from isoline.kernels.detector.learning import COUNTERS, NOTHING, RULES, Memory, learn
from isoline.kernels.detector.scoring import ALARM, NO_LEVEL_SET, SETTLED, UNSCORED, Scorer, score


class Workspace(NamedTuple):
    """Room for the sums and for two points; the event in hand; the last one scored, its score and verdict."""

    scratch: Singles
    vectors: Singles
    row: Floats
    last: Floats


_WORK = Workspace(np.zeros(0, np.float32), np.zeros((0, 0), np.float32), np.zeros(0), np.zeros(0))
_MEMORY = Memory(np.zeros(1, COUNTERS), np.zeros(1, RULES), *np.zeros((4, 0, 0)))
_PARTS = numba.typeof((NO_LEVEL_SET, _MEMORY, _WORK))


@per_event
def attach(handle: Handle, parts: tuple[Scorer, Memory, Workspace]) -> None:
    store(handle, parts)


@per_event
def step_one(handle: Handle, learning: bool) -> float:
    """The score of the event in hand or, when `learning`, the request. Learning reuses a score just given."""
    fit, memory, work = load(handle, _PARTS)
    row, last = work.row, work.last
    same = learning and last[-1] >= 0
    for j in range(len(row)):
        same &= row[j] == last[j] or (math.isnan(row[j]) and math.isnan(last[j]))
        last[j] = row[j]
    if not same:
        last[-2], last[-1] = score(row, memory.tracks[LEVEL], fit, work.scratch, work.vectors)
    if not learning:
        return last[-2]
    verdict, last[-1] = int(last[-1]), -1
    return _learn_scored(row, last[-2], verdict, fit, memory)


@per_event
def step_many(
    handle: Handle,
    rows: Floats,
    start: int,
    learning: bool,
    scores: Floats,
    verdicts: NDArray[np.int8],
    alarm_baselines: Floats,
) -> tuple[int, int, int]:
    """Go on from row `start` until the end, a request, or `alarm_baselines` (if it has rows) is full.

    Returns the next row, the request, and how many alarms had their baseline noted, for explanations.
    """
    fit, memory, work = load(handle, _PARTS)
    baseline, noted = memory.tracks[LEVEL], 0
    work.last[-1] = -1
    for i in range(start, len(rows)):
        scores[i], verdict = score(rows[i], baseline, fit, work.scratch, work.vectors)
        verdicts[i] = verdict
        if verdict == ALARM and len(alarm_baselines):
            for j in range(len(baseline)):
                alarm_baselines[noted, j] = baseline[j]
            noted += 1
        request = _learn_scored(rows[i], scores[i], verdict, fit, memory) if learning else NOTHING
        if request != NOTHING or 0 < noted == len(alarm_baselines):
            return i + 1, request, noted
    return len(rows), NOTHING, noted


@internal
def _learn_scored(row: Floats, value: float, verdict: int, fit: Scorer, memory: Memory) -> int:
    now = memory.counters[0]
    now.scored += verdict != UNSCORED
    now.settled += verdict == SETTLED
    return learn(row, value if len(fit.geometry.columns) else -1.0, memory)
