"""How far a reading may lie from a forecast for next to nothing, where the forecast itself is in doubt.

It is in doubt where its best forecasters disagree, and at a time of day that is usually wild or next to a
change, since a job may start early or late. Doubt that is small beside the usual error gives no leeway.
"""

import math
from typing import Any

from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import cycles, forecast, tuning
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.forecast import (
    FAR_DAY,
    FAR_WEEK,
    FORECASTERS,
    LEVEL,
    NEAR_DAY,
    SLOW_FORECASTERS,
)
from isoline.kernels.detector.views import QUICK, SHORT, VALUE
from isoline.kernels.detector.warp import DOWN, UP


@internal
def usual_error(warps: Any, view: int) -> float:
    """How far one reading usually lies from the view's reference."""
    return warps[view].width + (warps[QUICK].width if view == SHORT else 0.0)


@internal
def beyond(warps: Any, sight: Any, view: int, distance: float) -> float:
    """What is left of a signed distance. Within the leeway it shrinks, but not to 0, which has no tail."""
    room, usual = sight.leeway[view, DOWN if distance < 0 else UP], usual_error(warps, view)
    if not room:
        return distance
    return math.copysign(max(abs(distance) - room, abs(distance) * usual / (usual + room)), distance)


@internal
def clear(sight: Any) -> None:
    sight.is_idle_time = 0
    for view in range(SHORT + 1):
        sight.leeway[view, UP] = sight.leeway[view, DOWN] = 0.0


@internal
def fill(feature: Any, slots: Any, positions: tuple[float, float], step: float, sight: Any) -> None:
    """For a `sight` that has its guesses and forecasts. `step` is the usual seconds between events."""
    own = feature.normal.forecast
    clear(sight)
    low, high = forecast.span(own.quick_weights, sight.guesses, FORECASTERS)
    _allow(feature, sight, QUICK, low, high, tuning.SMALL_DISAGREEMENT)
    low, high = forecast.span(own.slow_weights, sight.guesses, SLOW_FORECASTERS)
    _allow(feature, sight, SHORT, low, high, tuning.SMALL_DISAGREEMENT)
    # A day looks wild where its weekdays differ. Once the week has proved itself, it knows better.
    cycle = WEEK if feature.cycle == FAR_WEEK else DAY
    if positions[cycle] == positions[cycle]:
        number = math.floor(positions[cycle])
        slot = cycles.slot_at(slots, cycle, number)
        if cycles.is_settled(slot):
            error = abs(sight.reading - own.state[LEVEL] - sight.guesses[FAR_DAY + cycle])
            sight.is_idle_time = max(error, slot.reach / tuning.IDLE_REACH) < feature.warps[QUICK].width
            below, above = cycles.span(slots, cycle, number, step)
            _allow_for_habit(feature, sight, cycle, below, above)


@internal
def _allow_for_habit(feature: Any, sight: Any, cycle: int, below: float, above: float) -> None:
    """A cycle may know better than the blend: a short job adds too little to the errors to win weight."""
    values, far, near = feature.warps[VALUE], sight.guesses[FAR_DAY + cycle], sight.guesses[NEAR_DAY + cycle]
    out = far + feature.normal.forecast.state[LEVEL] - feature.normal.origin - values.centre
    if abs(out) > 2 * (values.width + values.sides[DOWN if out < 0 else UP].edge):
        below, above = below + tuning.JOB_NOISE * abs(out), above + tuning.JOB_NOISE * abs(out)
    usual = usual_error(feature.warps, QUICK)
    # At a wild time, the last few readings may have misled the near guess.
    other = far if below + above > 2 * tuning.SMALL_HABIT * usual else near
    _allow(feature, sight, QUICK, min(near, other) - below, max(near, other) + above, tuning.SMALL_HABIT)
    _allow(feature, sight, SHORT, far - below, far + above, tuning.SMALL_HABIT)
    sight.leeway[VALUE, UP] = max(out + above - max(values.sides[UP].edge, usual), 0.0)
    sight.leeway[VALUE, DOWN] = max(below - out - max(values.sides[DOWN].edge, usual), 0.0)


@internal
def _allow(feature: Any, sight: Any, view: int, low: float, high: float, small: float) -> None:
    """Make room for the guesses from `low` to `high`: none within `small` errors, all from twice that."""
    blend = (sight.quick if view == QUICK else sight.slow) - feature.normal.forecast.state[LEVEL]
    least, up, down = small * usual_error(feature.warps, view), high - blend, blend - low
    sight.leeway[view, UP] = max(sight.leeway[view, UP], min(2 * (up - least), up))
    sight.leeway[view, DOWN] = max(sight.leeway[view, DOWN], min(2 * (down - least), down))
