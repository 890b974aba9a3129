"""From surprise to urgency. An event pages when its urgency is above −log₁₀ of the alarm rate.

Unlike a p-value, urgency does not fall because a few incidents like this one came before. It does once such
episodes are routine: in the long run, they cannot page more often than the alarm rate.
"""

import math
from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import tuning

_LOWEST, _STEP, GRADES = 1.75, 0.25, 20

# `episodes` counts, for each grade of urgency, the episodes that reached it among `events`.
ROUTINE = np.dtype([("events", "f8"), ("top", "i8"), ("quiet", "i8"), ("episodes", "f4", GRADES)])


@internal
def youth(age: float) -> float:
    """The factor on a surprise after `age` events. It is 1 at 1,800."""
    return (2000 / (age + 200)) ** tuning.YOUTH


@internal
def urgency_of(surprise: float, crowd: float) -> float:
    """For one of a `crowd` of features, each of which has its own chance to surprise."""
    if surprise < tuning.PAGE_SURPRISE / tuning.SMALL_DECADE_FACTOR**2:
        return 0.0
    ratio = max(surprise - tuning.CROWDING * math.log(crowd), 1.0) / tuning.PAGE_SURPRISE
    return 3 + math.log(ratio) / math.log(tuning.DECADE_FACTOR if ratio > 1 else tuning.SMALL_DECADE_FACTOR)


@internal
def urgency_of_shift(surprise: float, crowd: float) -> float:
    """For the long view alone. At a high alarm rate, a mild shift is worth more than a smaller spike."""
    if surprise <= tuning.MILD_SHIFT:
        return 0.0
    return tuning.MILD_URGENCY * (surprise - tuning.CROWDING * math.log(crowd) > tuning.MILD_SHIFT)


@internal
def is_rising(routine: Any, urgency: float) -> bool:
    """Whether the urgency is above all of the current episode."""
    return _grade(urgency) > routine.top


@internal
def _grade(urgency: float) -> int:
    """How many grades the urgency reaches."""
    return int(min((urgency - _LOWEST) / _STEP + 1, GRADES)) if urgency >= _LOWEST else 0


@internal
def unless_routine(routine: Any, urgency: float, crowd: float) -> float:
    """Lower the urgency to what the count of like episodes allows, when a `crowd` shares the rate."""
    if not urgency >= _LOWEST:
        return 0.0
    forgiven = tuning.FORGIVEN_EPISODES / (1 + routine.events / tuning.FORGIVENESS_SPAN) / crowd
    count = routine.episodes[_grade(urgency) - 1] - forgiven
    if count <= 0:
        return urgency
    # Not all of a crowd use their share. In the long run, the level set's alarms need most of the rate.
    claims = math.sqrt(crowd) * min(1 + (routine.events / tuning.HALF_LIFE) ** 2, tuning.LONG_RUN_CLAIMS)
    return min(urgency, max(-math.log10(count * claims / routine.events), 0.0))


@internal
def follow(routine: Any, urgency: float) -> None:
    """Keep up with the current episode, which ends after a few events with no urgency."""
    grade = _grade(urgency)
    routine.quiet = 0 if grade else routine.quiet + 1
    routine.top = max(routine.top, grade) if routine.quiet < tuning.CALM_EVENTS else 0


@internal
def learn(routine: Any, urgency: float) -> None:
    """Count one event."""
    routine.events += 1
    for k in range(max(routine.top, 0), _grade(urgency)):
        routine.episodes[k] += 1
    follow(routine, urgency)
    if routine.events >= 2 * tuning.HALF_LIFE:
        routine.events /= 2
        for k in range(GRADES):
            routine.episodes[k] /= 2
