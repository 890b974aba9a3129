"""The compiled entry point. One event, a block and a whole fleet's tick all go through it, so they agree."""

import math

from isoline.kernels.compile.handle import load
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.detector import describe, event, intake
from isoline.kernels.detector.layout import (
    ACCEPTED,
    ALARM,
    FOLLOW,
    KEY,
    LEARN,
    LOOK,
    MODEL,
    NOTED,
    ROW,
    SCORE,
    TASK,
    URGENCY,
    Model,
    Task,
)
from isoline.kernels.sampling.inbox import is_full, repeats

MISFIT = -1  # The task's arrays do not have the model's sizes.
NOTES_FULL = 16
NOTE_ALL = 4  # Added to a mode: note every event, not only the alarms.
ONE_EVENT = 8  # Added to a mode: start at the first row. In the mode LOOK, return its score.
_MODEL, _TASK = MODEL.type, TASK.type


@per_event
def run(address: int, mode: int) -> float:
    """Go on from the task's cursor. Returns 0 at the end, or else what Python must do first.

    That is NOTES_FULL, MISFIT, or a sum of the requests in `intake`, for the model at the cursor.
    """
    task = load(address, _TASK)
    cursor, action = task.cursor, mode & 3
    if mode & ONE_EVENT:
        cursor[KEY] = cursor[ROW] = cursor[NOTED] = 0
    for key in range(cursor[KEY], len(task.models)):
        model, cursor[KEY] = load(task.models[key], _MODEL), key
        if not _fits(model, task):
            return MISFIT
        _enter(model, action)
        for i in range(cursor[ROW], task.starts[key + 1]):
            if action == LEARN and is_full(model.stream[0].inbox, model.entries):
                return intake.REFIT
            request, cursor[ROW] = _step(model, task, i, mode), i + 1
            if request or 0 < cursor[NOTED] == len(task.notes):
                return request or NOTES_FULL
    return task.answers[SCORE, 0] if mode == ONE_EVENT + LOOK else 0.0


@internal
def _fits(model: Model, task: Task) -> bool:
    count, width = len(model.features), len(model.columns)
    has_room = not len(task.notes) or task.notes.shape[1] >= 1 + 3 * count + width
    return task.values.shape[1] == count and has_room and (model.timed or not len(task.times))


@internal
def _enter(model: Model, action: int) -> None:
    stream = model.stream[0]
    if action != LOOK and stream.is_following != (action == FOLLOW):
        stream.is_following, stream.verdict.is_current = action == FOLLOW, 0
        for j in range(len(model.features)):
            own = model.features[j]
            own.is_new_table, own.rest.left = action == FOLLOW, 0.0


@internal
def _step(model: Model, task: Task, i: int, mode: int) -> int:
    verdict, row, action = model.stream[0].verdict, task.values[i], mode & 3
    time = task.times[i] if len(task.times) else math.nan
    for j in range(len(row) * (len(task.least_changes) > 0)):
        model.features[j].least_change, model.features[j].least_share = task.least_changes[i, j], 0.0
    is_known = False
    if mode & ONE_EVENT:
        is_known = repeats(row, model.last) and (time == verdict.time or not len(task.times))
    if not (is_known and verdict.is_current):
        event.look(model, row, time, task)
    verdict.is_current, verdict.time = mode == ONE_EVENT + LOOK, time
    task.answers[SCORE, i], task.answers[URGENCY, i] = verdict.answers[SCORE], verdict.answers[URGENCY]
    task.flags[i] = verdict.flags
    if task.bands.shape[1]:
        describe.fill_bands(model.features, model.sights, model.rules[0].alarm_score, task.bands, i)
    present = False
    for j in range(len(row)):
        present |= math.isfinite(row[j])
        if len(task.shapes):
            task.shapes[i, j] = describe.cycle_of(model.features[j], model.sights[j])
    if (verdict.flags & ALARM or mode & NOTE_ALL) and task.cursor[NOTED] < len(task.notes):
        describe.fill_note(model.features, model.sights, model.columns, i, task.notes[task.cursor[NOTED]])
        task.cursor[NOTED] += 1
    if action == LOOK or not present:
        return 0
    request = 0
    if action == LEARN:
        request, accepted = event.learn(model, time)
        task.flags[i] |= ACCEPTED * accepted
    else:
        event.follow(model, time)
    event.shift_lags(model)
    return request
