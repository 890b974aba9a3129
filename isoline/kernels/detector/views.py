"""Five ways to look at a value. Spikes show in one, mild shifts in another, new extremes in a third."""

from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import tuning

# The value; its distance from the quick forecast; its distance from the slow one, smoothed over a short
# and a long time; and the smoothed size of the quick distance.
VALUE, QUICK, SHORT, LONG, LIVELY, VIEWS = range(6)

SMOOTHERS = np.dtype([("short", "f8"), ("long", "f8"), ("lively", "f8"), ("repeats", "f8"), ("last", "f8")])


@internal
def fill(smoothers: Any, value: float, quick: float, slow: float, age: float, views: Any) -> None:
    """The views of a `value`, given its `quick` and `slow` distances and how many came before."""
    young = 1 / (age + 1)
    views[VALUE], views[QUICK] = value, quick
    views[SHORT] = smoothers.short + max(young, tuning.SHORT_GAIN) * (slow - smoothers.short)
    views[LONG] = smoothers.long + max(young, tuning.LONG_GAIN) * (slow - smoothers.long)
    views[LIVELY] = smoothers.lively + max(young, tuning.LIVELY_GAIN) * (abs(quick) - smoothers.lively)


@internal
def gain(view: int) -> float:
    """How much of the view one event makes up."""
    return (1.0, 1.0, tuning.SHORT_GAIN, tuning.LONG_GAIN, tuning.LIVELY_GAIN)[view]


@internal
def keep(smoothers: Any, views: Any) -> None:
    smoothers.short, smoothers.long, smoothers.lively = views[SHORT], views[LONG], views[LIVELY]


@internal
def repeats(smoothers: Any, value: float) -> float:
    """How many times in a row the value has come before."""
    return smoothers.repeats + 1 if value == smoothers.last else 0.0


@internal
def stuck(count: float, habit: float) -> float:
    """The surprise of `count` repeats, where `habit` is the usual count."""
    return count / (tuning.STUCK_EVENTS + tuning.STUCK_HABIT * habit)


@internal
def combined(surprises: Any) -> float:
    top = total = 0.0
    for view in range(VIEWS):
        top, total = max(top, surprises[view]), total + surprises[view]
    return top + tuning.OTHER_VIEWS * (total - top)
