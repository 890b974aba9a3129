"""How a feature's values reach the slots of its cycles, and when a cycle has proved itself."""

import math
from typing import Any

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import cycles, forecast, tuning, warp
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.feature import WARM_UP, is_out
from isoline.kernels.detector.forecast import FAR_DAY, LEVEL, NEAR_DAY
from isoline.kernels.detector.views import QUICK, VALUE, VIEWS


@internal
def note(feature: Any, sight: Any, now: float) -> None:
    """A departure is offered to the cycles while it is recent, since it may prove to be part of them."""
    state, normal, level = feature.regime, feature.normal, feature.normal.forecast.state[LEVEL]
    outage = is_out(feature)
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
        visit.sum += sight.reading - base(normal, cycle) - sight.tilts[cycle]
        visit.count += 1
        visit.doubted = (
            visit.doubted or sight.suspect or abs(normal.pending[cycle]) > feature.warps[QUICK].width
        )
        far, near = level + sight.guesses[FAR_DAY + cycle], level + sight.guesses[NEAR_DAY + cycle]
        visit.reach = max(visit.reach, min(abs(sight.reading - far), abs(sight.reading - near)))


@subroutine
def forget(feature: Any, slots: Any) -> None:
    for number in range(cycles.ALL_SLOTS):
        slot = slots.slots[number]
        slot.shape = slot.reach = slot.visits = slot.shape_streak = slot.reach_streak = 0
    for visit in (feature.visits[DAY], feature.visits[WEEK]):
        visit.sum = visit.count = visit.reach = visit.doubted = 0.0
    feature.cycle = feature.best_cycle = 0


@internal
def base(normal: Any, cycle: int) -> float:
    """What visits are measured from. It takes up a new level once that has lasted most of a period."""
    return normal.forecast.state[FAR_DAY + cycle] - normal.pending[cycle]


@subroutine
def close(feature: Any, slots: Any, cycle: int, first: int, last: int, age: float, trusting: bool) -> None:
    """Record the open visit in the slots that it covers. `age` is the stream's, in seconds."""
    visit, state, errors = (
        feature.visits[cycle],
        feature.normal.forecast.state,
        feature.normal.forecast.errors,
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
    if chosen > feature.best_cycle and feature.seen > 4 * WARM_UP:
        # The tails so far are those of a worse forecast.
        feature.best_cycle, feature.warp_at = chosen, 0.0
        factor = max(tuning.NEW_CYCLE_FADE, min(tuning.FEWEST_PEAKS / 2 / feature.blocks.count, 1.0))
        feature.blocks.count *= factor
        for view in range(VIEWS):
            warp.fade(feature.warps[view], factor)
            feature.warps[view].variance *= 1.0 if view == VALUE else factor
    feature.cycle = chosen
    feature.cycle_middle = cycles.middle(slots, chosen - FAR_DAY) if chosen else math.nan
