"""One event at a time goes through a task of one row, which is kept for as long as the engine's handle."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from isoline.kernels.detector import layout
from isoline.kernels.detector.stream import ONE_EVENT
from isoline.models.detector.blocks import compiled, least_changes, new_task, note_room
from isoline.models.detector.categories import DISTANCE, Categories
from isoline.models.detector.engine import DetectorEngine
from isoline.models.events.times import NO_TIME

SCORE_ONE, LEARN_ONE = ONE_EVENT + layout.LOOK, ONE_EVENT + layout.LEARN


def load(engine: DetectorEngine, categories: Categories | None, x: Mapping[Any, Any], learn: bool) -> None:
    """Complete the task for an event whose values are already in the fields' buffer."""
    fields = engine.fields
    time = NO_TIME if fields.time is None else fields.local_time(x)
    task = engine.event[0].parts if engine.event and engine.event[2] is fields.buffer else _bind(engine)
    if fields.time is not None:
        task.times[0] = math.nan if time == NO_TIME else time / 1e6
    if categories:
        measured = categories.measure(fields.buffer[None], categories.tags_of(fields.categories(x)), learn)
        task.values[:] = measured[DISTANCE]
        if len(task.least_changes):
            task.least_changes[:] = least_changes(engine, measured)


def serve(engine: DetectorEngine, request: int) -> None:
    """Do what learning the event asked for, and learn it now if a full inbox kept it out."""
    old = engine.event[0].parts
    engine.serve(request)
    if not old.cursor[layout.ROW]:
        new = _bind(engine)
        new.values[:], new.times[:], new.least_changes[:] = old.values, old.times, old.least_changes
        if request := int(compiled.run(engine.address, LEARN_ONE)):
            serve(engine, request)


def _bind(engine: DetectorEngine) -> layout.Task:
    fields, timed = engine.fields, engine.fields.time is not None
    if len(engine.sources) != len(engine.model.features) or timed > engine.model.timed:
        engine.prepare(timed)
    model, buffer = engine.handle, fields.buffer
    row = np.empty((1, len(engine.sources))) if fields.categorical else buffer[None]
    times, notes = np.zeros(int(timed)), note_room(engine, 0)
    least = np.zeros((1 if fields.categorical and engine.rules.options.min_change else 0, row.shape[1]))
    task = new_task(
        [model.address], np.arange(2), row, times, bands=False, shapes=False, notes=notes, least_changes=least
    )
    plain_row = None if timed or fields.categorical else buffer
    engine.event, engine.address, engine.plain_row = (task, model, buffer), task.address, plain_row
    return task.parts
