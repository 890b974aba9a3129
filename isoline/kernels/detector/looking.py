"""What one feature makes of a value, before it learns: its forecast, views, surprise and urgency."""

import math
from typing import Any

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import cycles, forecast, paging, regime, totals, tuning, views, warp
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.feature import LARGEST, WARM_UP, fill_views
from isoline.kernels.detector.forecast import FAR_DAY, LEVEL, NEAR_DAY
from isoline.kernels.detector.views import LIVELY, LONG, QUICK, SHORT, VALUE, VIEWS
from isoline.kernels.detector.warp import DOWN, UP


@subroutine
def look(
    feature: Any, slots: Any, positions: tuple[float, float], value: float, sight: Any, crowd: float
) -> None:
    """Fill `sight`, whose `steps` are set. `positions` are in the day and the week; NaN with no time.

    `crowd` is the number of features that share the alarm rate.
    """
    normal, total = feature.normal, feature.total
    sight.ready = sight.suspect = sight.fits_former = 0
    sight.surprise = sight.plain_urgency = sight.urgency = 0.0
    sight.value = sight.reading = min(max(value, -LARGEST), LARGEST) if math.isfinite(value) else math.nan
    if not math.isfinite(value):
        return
    if total.is_total:
        usual = normal.forecast.state[forecast.FAST] if feature.seen >= WARM_UP else total.rise
        sight.reading = totals.rate(total, sight.value, sight.steps, usual)
    if feature.seen < WARM_UP:
        return
    for cycle in (DAY, WEEK):
        sight.shapes[cycle], sight.tilts[cycle] = math.nan, 0.0
        if positions[cycle] == positions[cycle]:
            _read_cycle(slots, cycle, positions[cycle], sight)
    forecast.guess(normal.forecast, sight.shapes[DAY], sight.shapes[WEEK], sight.guesses)
    sight.quick, sight.slow = forecast.blend(normal.forecast, sight.guesses)
    sight.widening[VALUE] = sight.widening[QUICK] = sight.widening[SHORT] = 1.0
    for cycle in (DAY, WEEK):
        if sight.shapes[cycle] == sight.shapes[cycle]:
            _allow_for_habit(feature, slots, cycle, math.floor(positions[cycle]), sight)
    fill_views(feature, sight, sight.reading)
    _judge(feature, sight)
    sight.ready, sight.plain_urgency = 1, paging.urgency_of(sight.surprise, crowd)
    sight.urgency = paging.unless_routine(feature.routine, sight.plain_urgency, crowd)
    if (sight.suspect or _is_lasting(feature.regime)) and sight.surprise > tuning.RELEASE_BELOW:
        sight.urgency = max(sight.urgency, min(feature.run_urgency, tuning.HELD_URGENCY))
    if sight.fits_former and feature.regime.former != regime.RETURNED_FROM:
        sight.urgency = 0.0


@internal
def _read_cycle(slots: Any, cycle: int, position: float, sight: Any) -> None:
    number = math.floor(position)
    slot = cycles.slot_at(slots, cycle, number)
    if cycles.is_known(slot):
        before, after = cycles.slot_at(slots, cycle, number - 1), cycles.slot_at(slots, cycle, number + 1)
        sight.tilts[cycle] = cycles.tilt(before, slot, after) * (position - number - 0.5)
        sight.shapes[cycle] = slot.shape + sight.tilts[cycle]


@internal
def _allow_for_habit(feature: Any, slots: Any, cycle: int, number: int, sight: Any) -> None:
    """Widen the bands where a cycle knows better than the blend, as for a short job or a weekend."""
    slot, warps, widening = cycles.slot_at(slots, cycle, number), feature.warps, sight.widening
    if not cycles.is_settled(slot):
        return
    habit, level = 0.0, feature.normal.forecast.state[LEVEL]
    if cycle == DAY:
        habit = cycles.habit(
            cycles.slot_at(slots, DAY, number - 1), slot, cycles.slot_at(slots, DAY, number + 1)
        )
    near, far = level + sight.guesses[NEAR_DAY + cycle], level + sight.guesses[FAR_DAY + cycle]
    quick_edge = warps[QUICK].width
    slow_edge = quick_edge + warps[SHORT].width
    spare = tuning.HABIT_EDGES - 1
    widening[QUICK] = max(widening[QUICK], (habit + abs(near - sight.quick)) / quick_edge - spare)
    widening[SHORT] = max(widening[SHORT], (habit + abs(far - sight.slow)) / slow_edge - spare)
    centre = feature.normal.origin + warps[VALUE].centre
    side, out = (UP, far - centre) if sight.reading > centre else (DOWN, centre - far)
    widening[VALUE] = max(widening[VALUE], (out + habit) / max(warps[VALUE].sides[side].edge, quick_edge))


@internal
def _judge(feature: Any, sight: Any) -> None:
    warps, surprises = feature.warps, sight.surprises
    for view in range(VIEWS):
        distance = sight.views[view] - warps[view].centre
        distance = distance / sight.widening[VALUE] if view == VALUE else distance
        surprises[view] = warp.surprise(warps[view], feature.blocks, distance)
    stuck = views.stuck(views.repeats(feature.smoothers, sight.reading), feature.normal.habit)
    # A smoothed view lags. It speaks against a value only if that value leans the same way.
    lean, last = sight.views[SHORT] - feature.smoothers.short, feature.smoothers
    own = last.short + lean / tuning.SHORT_GAIN - warps[SHORT].centre
    lasting = 0.0
    for view in (SHORT, LONG):
        if own / (sight.views[view] - warps[view].centre) > tuning.LEAN:
            lasting = max(lasting, surprises[view])
    # A jump back into the usual range ends a fault at once, whatever the smoothed views remember of it.
    usual = warps[QUICK].width + warps[SHORT].width
    is_back = feature.regime.run > 0 and abs(own) < usual < abs(sight.reading - last.last) / tuning.JUMP_BACK
    if is_back:
        lasting = 0.0
        for view in (SHORT, LONG, LIVELY):
            sight.views[view], surprises[view] = warps[view].centre, 0.0
    sight.suspect = regime.is_suspect(feature.regime, max(surprises[VALUE], lasting, stuck))
    if sight.suspect and feature.regime.former:
        sight.fits_former = _fits_former(feature, sight)
    if not _is_lasting(feature.regime):
        for view, before in ((SHORT, last.short), (LONG, last.long), (LIVELY, last.lively)):
            surprises[view] *= abs(sight.views[view] - warps[view].centre) >= abs(before - warps[view].centre)
    if feature.side:
        for view in range(VIEWS):
            shown = QUICK if view == LIVELY else view
            surprises[view] *= (sight.views[shown] - warps[shown].centre) * feature.side > 0
        stuck *= (sight.reading - sight.slow) * feature.side > 0
    sight.surprise = max(views.combined(surprises) * feature.youth, stuck)


@internal
def _is_lasting(state: Any) -> bool:
    """In a lasting change, one ordinary value does not show that it is over."""
    return state.run >= tuning.ESTABLISHED and state.calm < 2


@internal
def _fits_former(feature: Any, sight: Any) -> bool:
    former = feature.former.forecast
    forecast.guess(former, sight.shapes[DAY], sight.shapes[WEEK], sight.guesses)
    distance = abs(sight.reading - forecast.blend(former, sight.guesses)[1])
    forecast.guess(feature.normal.forecast, sight.shapes[DAY], sight.shapes[WEEK], sight.guesses)
    return distance < abs(sight.reading - sight.slow) / 2
