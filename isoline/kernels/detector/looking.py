"""What one feature makes of a value, before it learns: its forecast, views, surprise and urgency."""

import math
from typing import Any

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import (
    cycles,
    forecast,
    judging,
    leeway,
    paging,
    regime,
    totals,
    tuning,
)
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.feature import LARGEST, WARM_UP, fill_views
from isoline.kernels.detector.views import LONG


@subroutine
def look(
    feature: Any, slots: Any, positions: tuple[float, float], value: float, sight: Any, stream: Any
) -> None:
    """Fill `sight`, whose `steps` are set. `positions` are in the day and the week; NaN with no time."""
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
    leeway.fill(feature, slots, positions, stream.clock.step, sight)
    fill_views(feature, sight, sight.reading)
    judging.judge(feature, sight)
    sight.ready = 1
    _urge(feature, sight, max(stream.crowd, 1.0))


@internal
def _urge(feature: Any, sight: Any, crowd: float) -> None:
    """`crowd` is the number of features that share the alarm rate."""
    plain, shift = paging.urgency_of(sight.surprise, crowd), sight.surprises[LONG] * feature.youth
    # A mild shift spans many events. If all of them alarmed, the alarm rate would not hold.
    sight.plain_urgency = max(plain, paging.urgency_of_shift(shift, crowd))
    is_new = paging.is_rising(feature.routine, sight.plain_urgency)
    sight.urgency = paging.unless_routine(feature.routine, sight.plain_urgency if is_new else plain, crowd)
    if (sight.suspect or regime.is_lasting(feature.regime)) and sight.surprise > tuning.RELEASE_BELOW:
        sight.urgency = max(sight.urgency, min(feature.run_urgency, tuning.HELD_URGENCY))


@internal
def _read_cycle(slots: Any, cycle: int, position: float, sight: Any) -> None:
    number = math.floor(position)
    slot = cycles.slot_at(slots, cycle, number)
    if cycles.is_known(slot):
        before, after = cycles.slot_at(slots, cycle, number - 1), cycles.slot_at(slots, cycle, number + 1)
        sight.tilts[cycle] = cycles.tilt(before, slot, after) * (position - number - 0.5)
        sight.shapes[cycle] = slot.shape + sight.tilts[cycle]
