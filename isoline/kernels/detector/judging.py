"""From a reading's views to its surprise, and to whether it is suspect."""

import math
from typing import Any

from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import forecast, leeway, regime, tuning, views, warp
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.forecast import CALM, FAST
from isoline.kernels.detector.views import LIVELY, LONG, QUICK, SHORT, VALUE, VIEWS
from isoline.kernels.detector.warp import DOWN


@internal
def judge(feature: Any, sight: Any) -> None:
    warps, surprises, state = feature.warps, sight.surprises, feature.regime
    for view in range(VIEWS):
        distance = _off_centre(feature, sight, view)
        distance = leeway.beyond(warps, sight, VALUE, distance) if view == VALUE else distance
        surprises[view] = warp.surprise(warps[view], feature.blocks, distance)
    surprises[VALUE] = max(surprises[VALUE], _collapse(feature, sight))
    stuck = views.stuck(views.repeats(feature.smoothers, sight.reading), feature.normal.habit)
    stuck *= not sight.is_idle_time
    lasting, leap = _lasting(feature, sight), surprises[QUICK] * (surprises[VALUE] > tuning.LEAP)
    sight.suspect = regime.is_suspect(state, max(surprises[VALUE], leap, lasting, stuck))
    if state.former and (sight.suspect or max(surprises[QUICK], lasting) > tuning.RELEASE_BELOW):
        sight.fits_former = _fits_former(feature, sight)
        sight.suspect |= sight.fits_former and state.former == regime.LEFT
    if not regime.is_lasting(state):
        _mute_fading_views(feature, sight)
    if feature.side:
        for view in range(VIEWS):
            surprises[view] *= (
                _off_centre(feature, sight, QUICK if view == LIVELY else view) * feature.side > 0
            )
        stuck *= (sight.reading - sight.slow) * feature.side > 0
    sight.surprise = max(views.combined(surprises) * feature.youth, stuck)


@internal
def _off_centre(feature: Any, sight: Any, view: int) -> float:
    return sight.views[view] - feature.warps[view].centre


@internal
def _collapse(feature: Any, sight: Any) -> float:
    """The surprise of a fall to a small part of the usual low. No tail sees it in a wide range."""
    values, state, reading = feature.warps[VALUE], feature.normal.forecast.state, sight.reading
    centre, usual = feature.normal.origin + values.centre, feature.warps[QUICK].width
    low = min(centre - values.sides[DOWN].edge - sight.leeway[VALUE, DOWN], state[CALM])
    if not 0 <= reading < min(low / 2, low - 2 * usual):
        return 0.0
    if reading:
        # A signed reading may be passing through zero. So it needs a long past, and a few low events.
        if feature.blocks.count < tuning.YOUNG_BLOCKS:
            return 0.0
        reading = max(reading, abs(feature.smoothers.last), abs(state[FAST]))
    chance = usual**2 / centre + tuning.NEXT_TO_NOTHING * low  # A small count reaches zero by itself.
    return tuning.COLLAPSE * math.log((low + chance) / (reading + chance))


@internal
def _lasting(feature: Any, sight: Any) -> float:
    """The surprise of the smoothed distances. They lag, so they count only if the reading leans their way."""
    warps, last = feature.warps, feature.smoothers
    own = last.short + (sight.views[SHORT] - last.short) / tuning.SHORT_GAIN - warps[SHORT].centre
    # A jump back into the usual range ends a fault at once, whatever the smoothed views remember of it.
    jump = abs(sight.reading - last.last) / tuning.JUMP_BACK
    if feature.regime.run and abs(own) < leeway.usual_error(warps, SHORT) < jump:
        for view in (SHORT, LONG, LIVELY):
            sight.views[view], sight.surprises[view] = warps[view].centre, 0.0
        return 0.0
    lasting = 0.0
    for view in (SHORT, LONG):
        if own / _off_centre(feature, sight, view) > tuning.LEAN:
            lasting = max(lasting, sight.surprises[view])
    return lasting


@internal
def _mute_fading_views(feature: Any, sight: Any) -> None:
    """A smoothed view on its way back tells of earlier readings, not of this one."""
    last = feature.smoothers
    for view, before in ((SHORT, last.short), (LONG, last.long), (LIVELY, last.lively)):
        sight.surprises[view] *= abs(_off_centre(feature, sight, view)) >= abs(
            before - feature.warps[view].centre
        )


@internal
def _fits_former(feature: Any, sight: Any) -> bool:
    former = feature.former.forecast
    forecast.guess(former, sight.shapes[DAY], sight.shapes[WEEK], sight.guesses)
    distance = abs(sight.reading - forecast.blend(former, sight.guesses)[1])
    forecast.guess(feature.normal.forecast, sight.shapes[DAY], sight.shapes[WEEK], sight.guesses)
    return distance < abs(sight.reading - sight.slow) / 2
