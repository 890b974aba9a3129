"""One feature's state, and what it makes of a value before anything is learned."""

import math
from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import cycles, forecast, paging, regime, rest, totals, tuning, views, warp
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.forecast import FAR_DAY, FORECASTERS, LEVEL, NEAR_DAY
from isoline.kernels.detector.views import LIVELY, LONG, QUICK, SHORT, VALUE, VIEWS
from isoline.kernels.detector.warp import DOWN, UP

WARM_UP = 16
LARGEST = 1e37  # Peaks and samples are float32.

# A normal: the forecast, the level that the VALUE view is measured from, and the usual count of repeats.
# `pending` is how far recent acceptances moved each cycle's offset.
NORMAL = np.dtype([("forecast", forecast.FORECAST), ("origin", "f8"), ("habit", "f8"), ("pending", "f8", 2)])
FEATURE = np.dtype(
    [
        ("rest", rest.REST),
        ("smoothers", views.SMOOTHERS),
        ("seen", "f8"),  # Values since the feature began, or began again.
        ("warp_at", "f8"),  # The count at which the warps are next fitted, and at which they last were.
        ("warped_at", "f8"),
        ("youth", "f8"),
        ("moved_at", "f8"),  # The stream's elapsed seconds when it last took up another normal.
        ("followed", "i8"),  # Whether its forecast beats the plain level.
        ("cycle", "i8"),  # 1 + the cycle that has proved itself, or 0; and the mean of its shape.
        ("best_cycle", "i8"),  # The longest that ever has.
        ("cycle_middle", "f8"),
        ("run_urgency", "f8"),  # The highest in the current run.
        ("is_new_table", "i8"),  # Whether the next value may come from anywhere in the known range.
        ("is_restarting", "i8"),  # Whether the user has asked it to forget the old regime.
        ("side", "f8"),  # +1 if only a rise matters, −1 if only a fall.
        ("least_change", "f8"),
        ("least_share", "f8"),
        ("recent", "f8", WARM_UP),  # The first values, and later the last ones of a run.
        ("total", totals.TOTAL),
        ("normal", NORMAL),
        ("former", NORMAL),
        ("visits", cycles.VISIT, 2),
        ("blocks", warp.BLOCKS),
        ("warps", warp.WARP, VIEWS),
        ("regime", regime.REGIME),
        ("routine", paging.ROUTINE),
    ]
)
# What `look` found. Learning and explaining start from it.
SIGHT = np.dtype(
    [
        ("ready", "i8"),
        ("suspect", "i8"),
        ("fits_former", "i8"),
        ("value", "f8"),  # As given; NaN for a gap.
        ("steps", "f8"),
        ("reading", "f8"),  # The value, or a total's rate.
        ("shapes", "f8", 2),
        ("tilts", "f8", 2),
        ("guesses", "f8", FORECASTERS),
        ("quick", "f8"),
        ("slow", "f8"),
        ("widening", "f8", 3),  # Of the first three views' bands, at a time of day that is usually wild.
        ("views", "f8", VIEWS),
        ("surprises", "f8", VIEWS),
        ("surprise", "f8"),
        ("plain_urgency", "f8"),  # Before routine is allowed for.
        ("urgency", "f8"),
    ]
)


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
def fill_views(feature: Any, sight: Any, reading: float) -> None:
    bias = feature.warps[SHORT].centre
    quick = (reading - sight.quick) / sight.widening[QUICK]
    slow = (reading - sight.slow - bias) / sight.widening[SHORT] + bias
    views.fill(feature.smoothers, reading - feature.normal.origin, quick, slow, feature.seen, sight.views)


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


@internal
def expected(feature: Any, sight: Any) -> float:
    """The reading's forecast: the quick one, unless that has already followed most of the change."""
    if not feature.followed:
        return sight.slow
    is_sudden = abs(sight.reading - sight.quick) >= abs(sight.reading - sight.slow) / 2
    return sight.quick + feature.warps[QUICK].centre if is_sudden else sight.slow + feature.warps[LONG].centre


@internal
def is_negligible(feature: Any, sight: Any) -> bool:
    """Whether the reading is within the user's `min_change` of what was expected."""
    usual = expected(feature, sight)
    return abs(sight.reading - usual) < max(feature.least_change, feature.least_share * abs(usual))


@internal
def fill_columns(feature: Any, sight: Any, columns: Any, first: int) -> None:
    """The two coordinates that the level set may use: the value, and its distance from the forecast."""
    if not sight.ready:
        columns[first] = columns[first + 1] = math.nan
        return
    columns[first], columns[first + 1] = sight.views[VALUE], sight.views[QUICK]
    if sight.widening[VALUE] > 1:
        centre = feature.warps[VALUE].centre
        columns[first] = centre + (sight.views[VALUE] - centre) / sight.widening[VALUE]


@internal
def as_value(feature: Any, sight: Any, reading: float) -> float:
    """The value that would have given this reading."""
    return feature.total.last + reading * sight.steps if feature.total.is_total else reading
