"""What one feature learns from the value that it has just looked at."""

import math
from typing import Any

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import forecast, normals, paging, regime, totals, tuning, upkeep, views, visits
from isoline.kernels.detector.cycles import DAY, PERIODS
from isoline.kernels.detector.feature import WARM_UP, is_out
from isoline.kernels.detector.forecast import FORECASTERS, LEVEL, NEAR_DAY
from isoline.kernels.detector.normals import BEGAN, MOVED, NOTHING
from isoline.kernels.detector.views import QUICK, VALUE
from isoline.kernels.detector.warp import DOWN, UP


@subroutine
def learn(feature: Any, sight: Any, rules: Any, clock: Any) -> int:
    """Returns what became of its normal, as `normals` names it."""
    feature.rest.is_roused = feature.rest.left > 0 or (feature.rest.is_roused and feature.regime.run > 0)
    feature.rest.left = 0.0
    has_turned = totals.learn(feature.total, sight.value, sight.steps)
    if has_turned or (sight.ready and _is_hushed(feature, rules, clock.step)):
        return normals.forget(feature)
    if feature.is_restarting:
        feature.is_restarting = 0
        feature.seen = min(feature.regime.run, WARM_UP - 1) if sight.ready else feature.seen
        sight.ready = 0
    if not sight.ready:
        feature.recent[int(feature.seen) % WARM_UP] = sight.reading
        feature.seen += 1
        if feature.seen < WARM_UP:
            return NOTHING
        normals.begin(feature, sight, rules)
        return BEGAN
    state = feature.regime
    paging.learn(feature.routine, sight.plain_urgency)
    if sight.suspect:
        deseasoned = sight.reading - (sight.slow - feature.normal.forecast.state[LEVEL])
        feature.recent[int(state.run) % WARM_UP] = deseasoned
    events, length = _patience(feature, sight, rules), state.run + 1
    change = regime.step(state, sight.suspect, sight.fits_former, events, rules.accept_seconds, clock.elapsed)
    feature.run_urgency = max(feature.run_urgency, sight.urgency) if state.run else 0.0
    if clock.timed:
        visits.note(feature, sight, clock.elapsed)
    teach = (
        state.run <= tuning.TAUGHT_EVENTS
        and change < regime.ACCEPT
        and not (feature.rest.is_roused or is_out(feature))
    )
    upkeep.absorb(feature, sight, rules, teach)
    feature.rest.awake += 1
    if change == regime.STAY:
        return NOTHING
    upkeep.calm_down(feature)
    if change == regime.RECOVER:
        return NOTHING
    feature.moved_at = state.began
    if change == regime.ACCEPT:
        return normals.accept(feature, sight, rules, int(min(length, WARM_UP)) % (WARM_UP + 1))
    normals.go_back(feature, sight, rules)
    return MOVED


@subroutine
def follow(feature: Any, sight: Any) -> None:
    """Keep up with the stream's course, but learn nothing. The level stays within the known range."""
    feature.total.last, feature.total.missed = sight.value, 0.0
    if not sight.ready:
        return
    paging.follow(feature.routine, sight.plain_urgency)
    feature.run_urgency = max(feature.run_urgency, sight.urgency) if sight.suspect else 0.0
    if regime.step(feature.regime, sight.suspect, False, math.inf, math.inf, 0.0) == regime.RECOVER:
        upkeep.calm_down(feature)
    upkeep.track(feature, sight)
    state, values = feature.normal.forecast.state, feature.warps[VALUE]
    centre = feature.normal.origin + values.centre
    low, high = centre - values.sides[DOWN].edge, centre + values.sides[UP].edge
    beyond = state[LEVEL] - min(max(state[LEVEL], low), high)
    for k in range(forecast.SLOW_FORECASTERS):
        state[k] -= beyond


@subroutine
def begin_table(feature: Any, sight: Any) -> bool:
    """A new table need not go on where the last ended. Returns whether the feature must look again."""
    feature.is_new_table = 0
    if feature.total.is_total and sight.surprise > tuning.RELEASE_BELOW:
        usual = feature.normal.forecast.state[forecast.FAST]
        feature.total.last = sight.value - usual * sight.steps
        return True
    if not feature.followed or sight.surprises[VALUE] > tuning.RELEASE_BELOW:
        return False
    if sight.surprises[QUICK] > feature.blocks.at_edge:
        for k in range(NEAR_DAY, FORECASTERS):
            feature.normal.forecast.state[k] += sight.reading - sight.quick
    feature.regime.run = feature.run_urgency = 0.0
    upkeep.calm_down(feature)
    return True


@internal
def _patience(feature: Any, sight: Any, rules: Any) -> float:
    if not sight.suspect:
        return math.inf
    events = regime.patience(rules.accept_events, feature.seen - feature.regime.run)
    is_flat = (
        feature.normal.habit > tuning.FLAT_HABIT and views.repeats(feature.smoothers, sight.reading) >= 8
    )
    is_trivial = is_flat and 0 < abs(sight.reading - sight.slow) < tuning.TRIVIAL_STEP * abs(sight.slow)
    return min(events, 8.0) if is_trivial and events < math.inf else events


@internal
def _is_hushed(feature: Any, rules: Any, step: float) -> bool:
    """Whether the noise has been so far below its tails, and for so long, that they are of no more use."""
    noise, usual = feature.smoothers.lively, feature.warps[QUICK].width
    feature.hushed = (feature.hushed + (not feature.smoothers.repeats)) * (noise * tuning.HUSHED < usual)
    if feature.hushed <= max(feature.seen / 2, tuning.HUSHED_EVENTS) or rules.accept_events == math.inf:
        return False
    may_be_night = 0 < feature.hushed * step < PERIODS[DAY] and noise * tuning.HUSHED_BY_A_GLITCH > usual
    return not may_be_night
