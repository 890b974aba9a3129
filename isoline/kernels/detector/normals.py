"""How a feature takes up a normal: its first, a new one, or the one it had before."""

import math
from typing import Any

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import forecast, leeway, regime, tuning, upkeep, visits, warp
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.feature import WARM_UP, fill_views, is_out
from isoline.kernels.detector.forecast import FAR_DAY, LEVEL
from isoline.kernels.detector.views import QUICK, VIEWS

# What becomes of a normal: nothing; another takes its place; a first one begins; or all is forgotten.
NOTHING, MOVED, BEGAN, FORGOT = range(4)
_NORMAL_MAD = 0.6745
_SINGLE_PRECISION = 1e5  # A cycle's shape cannot hold a value beside one that is this much larger.


@internal
def forget(feature: Any) -> int:
    feature.seen = feature.youth = 0.0
    return FORGOT


@subroutine
def begin(feature: Any, sight: Any, rules: Any) -> None:
    """Start afresh from the recent values, with any glitch among them put at their median."""
    normal, is_first = feature.normal, not feature.youth
    level, spread = _middle_and_spread(feature.recent, WARM_UP)
    for cycle in (DAY, WEEK):
        normal.pending[cycle] = 0.0 if is_first else level - visits.base(normal, cycle)
    forecast.start(normal.forecast, level)
    forecast.weigh(normal.forecast, rules.forecasters)
    normal.origin, normal.habit = level, 0.0
    feature.seen = feature.warped_at = feature.blocks.count = feature.blocks.filled = 0.0
    feature.regime.run, feature.regime.former, feature.warp_at = 0.0, regime.NONE, WARM_UP
    feature.run_urgency = feature.rest.left = feature.hushed = 0.0
    for view in range(VIEWS):
        warp.clear(feature.warps[view])
    upkeep.calm_down(feature)
    sight.suspect, sight.shapes[DAY], sight.shapes[WEEK] = 0, math.nan, math.nan
    leeway.clear(sight)
    for value in feature.recent:
        is_glitch = abs(value - level) > tuning.EARLY_GLITCH * spread
        sight.reading = level if is_glitch else value
        forecast.guess(normal.forecast, math.nan, math.nan, sight.guesses)
        sight.quick, sight.slow = forecast.blend(normal.forecast, sight.guesses)
        fill_views(feature, sight, sight.reading)
        upkeep.absorb(feature, sight, rules, not sight.suspect)


@subroutine
def accept(feature: Any, sight: Any, rules: Any, count: int) -> int:
    """Move to the level of the run's last `count` values."""
    normal, old = feature.normal, feature.normal.forecast.state[LEVEL]
    level, spread = _middle_and_spread(feature.recent, count)
    if 0 < _SINGLE_PRECISION * (abs(level) + spread) < abs(old):
        return forget(feature)
    feature.former = normal
    if is_out(feature):
        level = sight.reading
    elif count == WARM_UP and spread > tuning.NOISIER * math.sqrt(feature.warps[QUICK].variance):
        begin(feature, sight, rules)
        return BEGAN
    normal.origin, normal.habit = level + (normal.origin - old), max(normal.habit, feature.smoothers.repeats)
    for cycle in (DAY, WEEK):
        # Each cycle moves by its own error. One that foresaw the change stays where it is.
        shift = level - old + (sight.slow - old - sight.guesses[FAR_DAY + cycle])
        normal.pending[cycle] += shift
        forecast.move_cycle(normal.forecast, cycle, shift)
    forecast.move(normal.forecast, level)
    if is_out(feature):  # An outage has no cycle.
        normal.forecast.errors[LEVEL] = 0.0
        forecast.weigh(normal.forecast, rules.forecasters)
    upkeep.fit_warps(feature, rules)
    return MOVED


@internal
def go_back(feature: Any, sight: Any, rules: Any) -> None:
    sight.spare = feature.normal
    feature.normal = feature.former
    feature.former = sight.spare
    forecast.resume(feature.normal.forecast, sight.reading)
    upkeep.fit_warps(feature, rules)


@internal
def _middle_and_spread(values: Any, count: int) -> tuple[float, float]:
    """The median of the first `count` values, and their median deviation as a standard deviation."""
    middle = _median(values, count, math.nan)
    return middle, _median(values, count, middle) / _NORMAL_MAD


@subroutine
def _median(values: Any, count: int, centre: float) -> float:
    """Of the values or, given a `centre`, of their distances from it."""
    median = math.inf
    for i in range(count):
        own, below = values[i] if math.isnan(centre) else abs(values[i] - centre), 0
        for j in range(count):
            below += (values[j] if math.isnan(centre) else abs(values[j] - centre)) <= own
        if 2 * below > count:
            median = min(median, own)
    return median
