"""What one feature learns from the value that it has just looked at."""

import math
from typing import Any

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import cycles, forecast, paging, regime, totals, tuning, views, warp
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.feature import WARM_UP, fill_views
from isoline.kernels.detector.forecast import FAR_DAY, FORECASTERS, LEVEL, NEAR_DAY
from isoline.kernels.detector.views import LIVELY, LONG, QUICK, SHORT, VALUE, VIEWS
from isoline.kernels.detector.warp import DOWN, UP

NOTHING, MOVED, BEGAN = range(3)  # A feature that began, or began again, has nothing in the sample.


@subroutine
def learn(feature: Any, sight: Any, rules: Any, clock: Any) -> int:
    """Returns NOTHING, MOVED if the feature took up another normal, or BEGAN."""
    feature.rest.left = 0.0
    if totals.learn(feature.total, sight.value, sight.steps):
        feature.seen = 0.0
        return NOTHING
    if feature.is_restarting:
        feature.is_restarting = 0
        feature.seen = min(feature.regime.run, WARM_UP - 1) if sight.ready else feature.seen
        sight.ready = 0
    if not sight.ready:
        feature.recent[int(feature.seen) % WARM_UP] = sight.reading
        feature.seen += 1
        if feature.seen < WARM_UP:
            return NOTHING
        _begin(feature, sight, rules)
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
        _note_visits(feature, sight, clock.elapsed)
    _absorb(feature, sight, rules, state.run <= tuning.TAUGHT_EVENTS and change < regime.ACCEPT)
    feature.rest.awake += 1
    if change == regime.STAY:
        return NOTHING
    feature.moved_at = feature.moved_at if change == regime.RECOVER else state.began
    return _change_regime(feature, sight, rules, change, int(min(length, WARM_UP)))


@subroutine
def follow(feature: Any, sight: Any) -> None:
    """Keep up with the stream's course, but learn nothing. The level stays within the known range."""
    feature.total.last, feature.total.missed = sight.value, 0.0
    if not sight.ready:
        return
    feature.run_urgency = max(feature.run_urgency, sight.urgency) if sight.suspect else 0.0
    if regime.step(feature.regime, sight.suspect, False, math.inf, math.inf, 0.0) == regime.RECOVER:
        _calm_down(feature)
    _track(feature, sight)
    state, values = feature.normal.forecast.state, feature.warps[VALUE]
    centre = feature.normal.origin + values.centre
    low, high = centre - values.sides[DOWN].edge, centre + values.sides[UP].edge
    beyond = state[LEVEL] - min(max(state[LEVEL], low), high)
    for k in range(forecast.SLOW_FORECASTERS):
        state[k] -= beyond


@subroutine
def begin_table(feature: Any, sight: Any) -> bool:
    """A new table need not go on where the last ended. Returns whether the forecast moved to its first value."""
    feature.is_new_table = 0
    if feature.total.is_total and sight.surprise > tuning.RELEASE_BELOW:
        usual = feature.normal.forecast.state[forecast.FAST]
        feature.total.last = sight.value - usual * sight.steps
        return True
    if not feature.followed or sight.surprises[VALUE] > tuning.RELEASE_BELOW:
        return False
    for k in range(NEAR_DAY, FORECASTERS):
        feature.normal.forecast.state[k] += (sight.reading - sight.quick) * (
            sight.surprises[QUICK] > feature.blocks.at_edge
        )
    feature.regime.run = feature.run_urgency = 0.0
    _calm_down(feature)
    return True


@internal
def _patience(feature: Any, sight: Any, rules: Any) -> float:
    if not sight.suspect:
        return math.inf
    events = regime.patience(rules.accept_events, feature.seen - feature.regime.run)
    is_flat = feature.normal.habit > 4 and views.repeats(feature.smoothers, sight.reading) >= 8
    is_trivial = is_flat and 0 < abs(sight.reading - sight.slow) < tuning.TRIVIAL_STEP * abs(sight.slow)
    return min(events, 8.0) if is_trivial and events < math.inf else events


@internal
def _track(feature: Any, sight: Any) -> None:
    """Move the smoothers and, unless the value is suspect, the forecast. Leaves the clipped views."""
    normal, smoothers, warps = feature.normal, feature.smoothers, feature.warps
    smoothers.repeats, smoothers.last = views.repeats(smoothers, sight.reading), sight.reading
    reading = normal.origin + warp.clipped(warps[VALUE], sight.views[VALUE], sight.widening[VALUE])
    if abs(reading - sight.reading) > warps[VALUE].sides[UP].scale:
        fill_views(feature, sight, reading)
    else:
        reading = sight.reading
    views.keep(smoothers, sight.views)
    if not sight.suspect:
        forecast.learn(
            normal.forecast, reading, sight.quick, sight.shapes[DAY], sight.shapes[WEEK], sight.guesses
        )
        return
    # A level that lags behind its values shows a trend, which goes on through the fault.
    for k in range(FORECASTERS):
        normal.forecast.state[k] += tuning.SLOW_GAIN * warps[LONG].centre


@subroutine
def _absorb(feature: Any, sight: Any, rules: Any, teach: bool) -> None:
    warps, blocks, normal = feature.warps, feature.blocks, feature.normal
    feature.seen += 1
    if teach:
        for view in range(VIEWS):
            warp.note_peak(warps[view], sight.views[view])
        blocks.filled += 1
    _track(feature, sight)
    if not sight.suspect and teach:
        young = 1 / min(feature.seen, tuning.PEAK_BLOCK * blocks.count + WARM_UP)
        normal.habit += max(1 / feature.seen, tuning.HABIT_GAIN) * (feature.smoothers.repeats - normal.habit)
        for view in range(VIEWS):
            warp.note_spread(warps[view], sight.views[view], max(young, rules.warp_gain))
    if blocks.filled >= (tuning.PEAK_BLOCK if feature.seen > 2 * WARM_UP else 2):
        _close_block(feature, rules)


@subroutine
def _close_block(feature: Any, rules: Any) -> None:
    feature.blocks.count, feature.blocks.filled = feature.blocks.count + 1, 0.0
    for view in range(VIEWS):
        warp.close_block(feature.warps[view], feature.blocks.count)
    forecast.weigh(feature.normal.forecast, rules.forecasters)
    if feature.seen >= feature.warp_at and not feature.regime.run:
        _fit_warps(feature, rules)


@subroutine
def _fit_warps(feature: Any, rules: Any) -> None:
    warps, blocks = feature.warps, feature.blocks
    factor = 0.5 ** (min(feature.seen - feature.warped_at, tuning.WARP_INTERVAL) * rules.warp_gain)
    blocks.count *= factor
    events = blocks.count * tuning.PEAK_BLOCK
    feature.warped_at = feature.seen
    feature.warp_at = feature.seen + min(tuning.WARP_GROWTH * events, tuning.WARP_INTERVAL)
    feature.youth = paging.youth(feature.seen)
    feature.followed = not rules.forecasters & 1 or forecast.is_useful(
        feature.normal.forecast, feature.followed
    )
    warp.fit_blocks(blocks)
    # Rounding must not look like a change, even in a constant or a cycle with no noise.
    rounding = 1e-13 * abs(feature.normal.origin) + 1e-4 * math.sqrt(warps[VALUE].variance) + 1e-30
    for view in range(VIEWS):
        warp.fade(warps[view], factor)
        crossings = events * (warps[QUICK].variance + 1e-300) / (warps[view].variance + 1e-300)
        floor = tuning.SPREAD_FLOOR + tuning.WANDER_FLOOR / math.sqrt(1 + crossings / 16)
        least = max(floor * math.sqrt(warps[view].variance), rounding, totals.resolution(feature.total))
        warp.fit(warps[view], blocks.count, least, tuning.ECHO * (view != VALUE))


@internal
def _note_visits(feature: Any, sight: Any, now: float) -> None:
    """A departure is offered to the cycles while it is recent, since it may prove to be part of them."""
    state, normal, level = feature.regime, feature.normal, feature.normal.forecast.state[LEVEL]
    outage = state.former == regime.LEFT and feature.smoothers.repeats > 8 + 4 * feature.former.habit
    offsets, undone = normal.forecast.state, normal.pending[DAY]
    if undone and (offsets[FAR_DAY] - offsets[NEAR_DAY]) / undone > 0.5:  # The day is back where it was.
        for cycle in (DAY, WEEK):
            normal.pending[cycle] -= undone
            forecast.move_cycle(normal.forecast, cycle, -undone)
    for cycle in (DAY, WEEK):
        recent = tuning.RECENT_SHARE * cycles.PERIODS[cycle]
        if now - feature.moved_at >= recent:
            normal.pending[cycle] = 0.0
        if (state.run and now - state.began >= recent) or (outage and not normal.pending[cycle]):
            continue
        visit = feature.visits[cycle]
        visit.sum += sight.reading - _cycle_base(normal, cycle) - sight.tilts[cycle]
        visit.count += 1
        visit.doubted = (
            visit.doubted or sight.suspect or abs(normal.pending[cycle]) > feature.warps[QUICK].width
        )
        far, near = level + sight.guesses[FAR_DAY + cycle], level + sight.guesses[NEAR_DAY + cycle]
        visit.reach = max(visit.reach, min(abs(sight.reading - far), abs(sight.reading - near)))


@internal
def _cycle_base(normal: Any, cycle: int) -> float:
    """What visits are measured from. It moves to a new level only once that has outlasted most of a period."""
    return normal.forecast.state[FAR_DAY + cycle] - normal.pending[cycle]


@subroutine
def close_visit(
    feature: Any, slots: Any, cycle: int, first: int, last: int, age: float, trusting: bool
) -> None:
    """Record the open visit in the slots that it covers. `age` is in seconds. While `trusting`, nothing is doubted."""
    visit, errors, state = (
        feature.visits[cycle],
        feature.normal.forecast.errors,
        feature.normal.forecast.state,
    )
    if visit.count > 0:
        visit.doubted *= not trusting
        fallback = state[LEVEL] - state[FAR_DAY + cycle]
        for number in range(min(last - first + 1, cycles.ALL_SLOTS)):
            cycles.record(
                cycles.slot_at(slots, cycle, first + number), visit, fallback, errors[FAR_DAY + cycle]
            )
    visit.sum = visit.count = visit.reach = visit.doubted = 0.0
    if cycle == WEEK and first // 4 != (last + 1) // 4:  # Every two hours.
        _choose_cycle(feature, slots, age)


@internal
def _choose_cycle(feature: Any, slots: Any, age: float) -> None:
    """A cycle in use keeps its place unless it does worse than the simpler choice."""
    errors, chosen = feature.normal.forecast.errors, 0
    for k in (FAR_DAY + DAY, FAR_DAY + WEEK):
        is_better = errors[k] < (1.0 if feature.cycle == k else tuning.CYCLE_BELOW) * errors[chosen]
        if is_better and age >= 2 * cycles.PERIODS[k - FAR_DAY]:
            chosen = k
    if (
        chosen > feature.best_cycle and feature.seen > 4 * WARM_UP
    ):  # The tails so far are those of a worse forecast.
        feature.best_cycle, feature.warp_at = chosen, 0.0
        factor = max(tuning.NEW_CYCLE_FADE, min(tuning.FEWEST_PEAKS / 2 / feature.blocks.count, 1.0))
        feature.blocks.count *= factor
        for view in range(VIEWS):
            warp.fade(feature.warps[view], factor)
    feature.cycle = chosen
    feature.cycle_middle = cycles.middle(slots, chosen - FAR_DAY) if chosen else math.nan


@subroutine
def _change_regime(feature: Any, sight: Any, rules: Any, change: int, count: int) -> int:
    normal, former = feature.normal, feature.former
    _calm_down(feature)
    if change == regime.RECOVER:
        return NOTHING
    if change == regime.RETURN:
        _exchange(normal, former, True)
    else:
        level, spread = _middle_and_spread(feature.recent, count)
        if count == WARM_UP and spread > tuning.NOISIER * math.sqrt(feature.warps[QUICK].variance):
            day, week = _cycle_base(normal, DAY), _cycle_base(normal, WEEK)
            _begin(feature, sight, rules)
            normal.pending[DAY], normal.pending[WEEK] = level - day, level - week
            return BEGAN
        _exchange(normal, former, False)
        normal.origin = level + (normal.origin - normal.forecast.state[LEVEL])
        normal.habit = max(normal.habit, feature.smoothers.repeats)
        # Each cycle moves by its own error. One that foresaw the change stays where it is.
        old = normal.forecast.state[LEVEL]
        for cycle in (DAY, WEEK):
            shift = level - old + (sight.slow - old - sight.guesses[FAR_DAY + cycle])
            normal.pending[cycle] += shift
            forecast.move_cycle(normal.forecast, cycle, shift)
        forecast.move(normal.forecast, level)
    _fit_warps(feature, rules)
    return MOVED


@internal
def _calm_down(feature: Any) -> None:
    smoothers, warps = feature.smoothers, feature.warps
    smoothers.short, smoothers.long = warps[SHORT].centre, warps[LONG].centre
    smoothers.lively = warps[LIVELY].centre


@internal
def _exchange(normal: Any, former: Any, both_ways: bool) -> None:
    """Copy `normal` to `former`, or swap the two."""
    a, b = normal.forecast, former.forecast
    normal.origin, former.origin = former.origin if both_ways else normal.origin, normal.origin
    normal.habit, former.habit = former.habit if both_ways else normal.habit, normal.habit
    for k in range(2):
        normal.pending[k], former.pending[k] = (
            former.pending[k] if both_ways else normal.pending[k],
            normal.pending[k],
        )
    a.age, b.age = b.age if both_ways else a.age, a.age
    for k in range(FORECASTERS):
        a.state[k], b.state[k] = b.state[k] if both_ways else a.state[k], a.state[k]
        a.errors[k], b.errors[k] = b.errors[k] if both_ways else a.errors[k], a.errors[k]
        b.quick_weights[k] = a.quick_weights[k]
    for k in range(2):
        a.squares[k], b.squares[k] = b.squares[k] if both_ways else a.squares[k], a.squares[k]
    for k in range(forecast.SLOW_FORECASTERS):
        b.slow_weights[k] = a.slow_weights[k]


@subroutine
def _middle_and_spread(values: Any, count: int) -> tuple[float, float]:
    """The median of the first `count` values, and half the range of all but their two outermost a side."""
    low = middle = high = values[0]
    trimmed = count // 8
    for i in range(count):
        rank = 0
        for j in range(count):
            rank += values[j] < values[i] or (values[j] == values[i] and j < i)
        low = values[i] if rank == trimmed else low
        middle = values[i] if rank == count // 2 else middle
        high = values[i] if rank == count - 1 - trimmed else high
    return middle, (high - low) / 2


@subroutine
def _begin(feature: Any, sight: Any, rules: Any) -> None:
    """Start afresh from the recent values, with any glitch among them put at their median."""
    normal = feature.normal
    level, spread = _middle_and_spread(feature.recent, WARM_UP)
    forecast.start(normal.forecast, level)
    forecast.weigh(normal.forecast, rules.forecasters)
    normal.origin, normal.habit, normal.pending[DAY], normal.pending[WEEK] = level, 0.0, 0.0, 0.0
    feature.seen = feature.warped_at = feature.blocks.count = feature.blocks.filled = 0.0
    feature.regime.run, feature.regime.former, feature.warp_at = 0.0, regime.NONE, WARM_UP
    feature.run_urgency = feature.rest.left = 0.0
    for view in range(VIEWS):
        warp.clear(feature.warps[view])
    _calm_down(feature)
    sight.suspect, sight.shapes[DAY], sight.shapes[WEEK] = 0, math.nan, math.nan
    sight.widening[VALUE] = sight.widening[QUICK] = sight.widening[SHORT] = 1.0
    for i in range(WARM_UP):
        sight.reading = feature.recent[i] if abs(feature.recent[i] - level) <= 6 * spread else level
        forecast.guess(normal.forecast, math.nan, math.nan, sight.guesses)
        sight.quick, sight.slow = forecast.blend(normal.forecast, sight.guesses)
        fill_views(feature, sight, sight.reading)
        _absorb(feature, sight, rules, i >= 0)
