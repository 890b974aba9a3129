"""What one feature makes of a value, before it learns: its forecast, views, surprise and urgency."""

import math
from typing import Any

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import cycles, forecast, paging, regime, totals, tuning, views, warp
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.feature import LARGEST, WARM_UP, fill_views
from isoline.kernels.detector.forecast import FAR_DAY, FAR_WEEK, LEVEL, NEAR_DAY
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
    if positions[DAY] == positions[DAY]:
        _allow_for_habits(feature, slots, math.floor(positions[DAY]), math.floor(positions[WEEK]), sight)
    fill_views(feature, sight, sight.reading)
    _judge(feature, sight)
    sight.ready, sight.plain_urgency = 1, paging.urgency_of(sight.surprise, crowd)
    sight.urgency = paging.unless_routine(feature.routine, sight.plain_urgency, crowd)
    if (sight.suspect or _is_lasting(feature.regime)) and sight.surprise > tuning.RELEASE_BELOW:
        sight.urgency = max(sight.urgency, min(feature.run_urgency, tuning.HELD_URGENCY))


@internal
def _read_cycle(slots: Any, cycle: int, position: float, sight: Any) -> None:
    number = math.floor(position)
    slot = cycles.slot_at(slots, cycle, number)
    if cycles.is_known(slot):
        before, after = cycles.slot_at(slots, cycle, number - 1), cycles.slot_at(slots, cycle, number + 1)
        sight.tilts[cycle] = cycles.tilt(before, slot, after) * (position - number - 0.5)
        sight.shapes[cycle] = slot.shape + sight.tilts[cycle]


@internal
def _allow_for_habits(feature: Any, slots: Any, day_number: int, week_number: int, sight: Any) -> None:
    day, week = cycles.slot_at(slots, DAY, day_number), cycles.slot_at(slots, WEEK, week_number)
    if cycles.is_settled(day):
        before, after = cycles.slot_at(slots, DAY, day_number - 1), cycles.slot_at(slots, DAY, day_number + 1)
        # A day looks wild where its weekdays differ. Once the week has proved itself, it knows better.
        most = 2.0 * week.reach if feature.cycle == FAR_WEEK and cycles.is_settled(week) else math.inf
        _widen(feature, DAY, cycles.habit(before, day, after), most, sight)
    if cycles.is_settled(week):
        _widen(feature, WEEK, 0.0, math.inf, sight)


@subroutine
def _widen(feature: Any, cycle: int, habit: float, most: float, sight: Any) -> None:
    """Widen the bands, by `most` at most, where a cycle knows better than the blend, as for a short job."""
    warps, widening, level = feature.warps, sight.widening, feature.normal.forecast.state[LEVEL]
    near, far = level + sight.guesses[NEAR_DAY + cycle], level + sight.guesses[FAR_DAY + cycle]
    quick_edge = warps[QUICK].width
    slow_edge = quick_edge + warps[SHORT].width
    spare = tuning.HABIT_EDGES - 1
    widening[QUICK] = max(widening[QUICK], min(habit + abs(near - sight.quick), most) / quick_edge - spare)
    widening[SHORT] = max(widening[SHORT], min(habit + abs(far - sight.slow), most) / slow_edge - spare)
    centre = feature.normal.origin + warps[VALUE].centre
    side, out = (UP, far - centre) if sight.reading > centre else (DOWN, centre - far)
    widening[VALUE] = max(widening[VALUE], (out + habit) / max(warps[VALUE].sides[side].edge, quick_edge))
    if out > 2 * warps[VALUE].width + 2 * warps[VALUE].sides[side].edge:
        for view, error in ((QUICK, near - sight.quick), (SHORT, far - sight.slow)):
            widening[view] = max(widening[view], (tuning.JOB_NOISE * out + habit + abs(error)) / quick_edge)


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
    leap = surprises[QUICK] * (surprises[VALUE] > tuning.LEAP)
    sight.suspect = regime.is_suspect(feature.regime, max(surprises[VALUE], leap, lasting, stuck))
    if feature.regime.former and (sight.suspect or surprises[QUICK] > tuning.RELEASE_BELOW):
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
