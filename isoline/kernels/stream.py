"""The compiled entry points. One event and a block go through the same two calls, so they agree."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.baseline import LEVEL
from isoline.kernels.jit import per_event
from isoline.kernels.learning import NOTHING, Memory, learn
from isoline.kernels.scoring import ALARM, SETTLED, UNSCORED, LevelSet, score


class Workspace(NamedTuple):
    """Room for the sums and for two points, and the last row scored with its score and verdict."""

    scratch: Singles
    vectors: Singles
    last: Floats


@per_event
def step_one(fit: LevelSet, memory: Memory, work: Workspace, row: Floats, learning: bool) -> float:
    """The row's score or, when `learning`, the request. Learning reuses the score just given."""
    last = work.last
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
    fit: LevelSet,
    memory: Memory,
    work: Workspace,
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


@per_event
def _learn_scored(row: Floats, value: float, verdict: int, fit: LevelSet, memory: Memory) -> int:
    now = memory.counters[0]
    now.scored += verdict != UNSCORED
    now.settled += verdict == SETTLED
    return learn(row, value if len(fit.geometry.columns) else -1.0, memory)
