"""One event: each feature looks at its value, the level set at all of them, and then both learn."""

import math
from typing import Any

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import (
    ahead,
    cycles,
    feature,
    intake,
    learning,
    level_set,
    looking,
    normals,
    paging,
    regime,
    rest,
    tuning,
    visits,
)
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.layout import ALARM, READY, SCORE, URGENCY, Model, Task


@internal
def look(model: Model, row: Floats, time: float, task: Task) -> None:
    """Fill the stream's verdict and the features' sights. `time` is NaN if there is none."""
    stream, rules, verdict = model.stream[0], model.rules[0], model.stream[0].verdict
    positions, steps = _positions(stream.clock, time), cycles.steps_to(stream.clock, time)
    count, stride = len(row), len(model.columns) // max(len(row), 1)
    ready, is_returning, urgency = False, False, 0.0
    is_tick = len(task.models) > 1 and len(task.values) < 2 * len(task.models)
    for j in range(count):
        if is_tick and j + 1 < count:
            ahead.fetch_feature(model.features, model.sights, model.cycles, j + 1, positions)
        own, sight = model.features[j], model.sights[j]
        if own.rest.left <= 0 or not rest.is_quiet(own, row[j], sight):
            sight.steps, slots = steps + own.total.missed, model.cycles[j * model.timed]
            for _ in range(2):
                looking.look(own, slots, positions, row[j], sight, stream)
                if not (own.is_new_table and sight.ready and learning.begin_table(own, sight)):
                    break
            if sight.fits_former and own.regime.former != regime.RETURNED_FROM:
                is_returning = True  # The end of an accepted outage is no page.
            elif sight.urgency > urgency and not feature.is_negligible(own, sight):
                urgency = sight.urgency
        feature.fill_columns(own, sight, model.columns, j * stride)
        ready |= sight.ready != 0
    verdict.level_set, verdict.stage, verdict.flags = 0.0, level_set.UNSCORED, 0
    verdict.answers[SCORE] = verdict.answers[URGENCY] = 0.0
    if not ready or stream.clock.elapsed < rules.first_cycle:
        return
    columns, score, stage = model.columns, 0.0, level_set.UNSCORED
    # The level set learns from the first pass, so that `min_change` leaves the model as it would be.
    for second in range(2):
        score, stage = level_set.score(columns, model.fit, task.scratch, task.vectors)
        if not second:
            verdict.level_set, verdict.stage = score, stage
        if second or not rules.has_min_change or score <= rules.gate:
            break
        columns = _without_negligible(model.features, model.sights, columns, task.spare[: len(columns)])
    if stage == level_set.UNSCORED and not len(model.fit.geometry.columns):
        score = _score_by_views(model.sights, stream.crowd)
    if not is_returning:
        urgency = max(
            urgency, paging.unless_routine(stream.intake.routine, intake.urgency(stream, score), 1.0)
        )
    verdict.answers[SCORE], verdict.answers[URGENCY] = max(score, urgency), urgency
    alarm = stage == level_set.BELOW_LEVEL if rules.by_level else max(score, urgency) > rules.alarm_score
    verdict.flags = READY | ALARM * alarm


@subroutine
def _score_by_views(sights: Any, crowd: float) -> float:
    """A rough score until the level set is first fitted. It is never high enough to count as suspicious."""
    surprise = 0.0
    for sight in sights:
        surprise = max(surprise, sight.surprise)
    return min(math.log10(1 + math.expm1(min(surprise, 50.0) / 2) / crowd), tuning.SUSPICIOUS_SCORE)


@internal
def _positions(clock: Any, time: float) -> tuple[float, float]:
    return cycles.position(clock, time, DAY), cycles.position(clock, time, WEEK)


@subroutine
def _without_negligible(features: Any, sights: Any, columns: Floats, out: Floats) -> Floats:
    stride = len(columns) // len(features)
    for j in range(len(features)):
        negligible = sights[j].ready and feature.is_negligible(features[j], sights[j])
        for k in range(j * stride, (j + 1) * stride):
            out[k] = math.nan if negligible else columns[k]
    return out


@internal
def learn(model: Model, time: float) -> tuple[int, bool]:
    """Learn the event just looked at. Returns what is left to Python, and whether a new normal began."""
    stream, rules, verdict = model.stream[0], model.rules[0], model.stream[0].verdict
    timed = time == time
    if timed:
        _advance(stream.clock, time, model.features, model.cycles, rules)
    request, moved, run = 0, False, 0.0
    for j in range(len(model.features)):
        own, sight = model.features[j], model.sights[j]
        if own.rest.left > 0 and sight.ready and not sight.suspect:
            rest.learn(own, sight, timed)
        elif sight.value != sight.value:
            own.total.missed = sight.steps
        else:
            followed, outcome = own.followed, learning.learn(own, sight, rules, stream.clock)
            if outcome == normals.FORGOT and model.timed:
                visits.forget(own, model.cycles[j])
            if own.followed != followed and len(model.fit.geometry.columns):  # It needs its other column.
                stream.inbox.refit_at = min(stream.inbox.refit_at, stream.inbox.seen + stream.crowd)
            if stream.crowd > 1 and rest.is_due(own):
                rest.begin(own)
            run = max(run, own.regime.run * (sight.suspect and not own.regime.calm))
            moved |= outcome != normals.NOTHING and sight.ready != 0
            request |= intake.BEGAN * (outcome == normals.BEGAN)
    stream.inbox.seen += 1
    stream.scored += verdict.stage != level_set.UNSCORED
    stream.settled += verdict.stage == level_set.SETTLED
    if moved:
        stream.intake.evidence = 0.0
    elif verdict.flags:
        request |= intake.learn(
            stream, rules, verdict.level_set, run, model.columns, model.entries, model.merged_at
        )
    return request, moved or request & intake.ACCEPTED != 0


@subroutine
def _advance(clock: Any, time: float, features: Any, all_slots: Any, rules: Any) -> None:
    """Move the clock on, and end the visits to the slots that it leaves."""
    for cycle in range(2):
        place, slot = clock.places[cycle], math.floor(cycles.position(clock, time, cycle))
        if not clock.timed:
            place.first = place.slot = slot
        elif slot != place.slot:
            first, last, place.first = cycles.covered(clock, cycle, slot)
            place.slot, trusting = slot, clock.elapsed < rules.first_cycle
            for j in range(len(features)):
                visits.close(features[j], all_slots[j], cycle, first, last, clock.elapsed, trusting)
    cycles.advance(clock, time)


@internal
def follow(model: Model, time: float) -> None:
    """Keep up with the event just looked at, and learn nothing."""
    stream = model.stream[0]
    if time == time:
        stream.clock.time = time
    for j in range(len(model.features)):
        own, sight = model.features[j], model.sights[j]
        if sight.value == sight.value:
            learning.follow(own, sight)
        else:
            own.total.missed = sight.steps
    intake.weigh(stream.intake, model.rules[0], stream.verdict.level_set)


@internal
def shift_lags(model: Model) -> None:
    columns, stride = model.columns, len(model.columns) // len(model.features)
    for j in range(len(model.features) * (stride > 2)):
        for k in range((j + 1) * stride - 1, j * stride + 1, -1):
            columns[k] = columns[k - 2]
