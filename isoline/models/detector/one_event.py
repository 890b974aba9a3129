"""One event at a time goes through a task of one row, which is kept from event to event.

Python's own steps are most of an event's cost, so the usual event takes as few as possible.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.detector import layout
from isoline.kernels.detector.stream import NOTE_ALL, ONE_EVENT
from isoline.models.core.fields import UNUSUAL_CELL, FieldOrder, packer
from isoline.models.detector import causes
from isoline.models.detector.blocks import compiled_run, least_changes, new_task, note_room
from isoline.models.detector.categories import DISTANCE, Categories
from isoline.models.detector.engine import DetectorEngine
from isoline.models.events.rows import Rows
from isoline.models.events.times import MOST_SECONDS, NO_TIME
from isoline.models.results import Explanation

SCORE_ONE, LEARN_ONE = ONE_EVENT + layout.LOOK, ONE_EVENT + layout.LEARN


class OneEvent:
    """One that `explains` cannot score or learn, since compiled code stops when its one note is written."""

    def __init__(
        self, engine: DetectorEngine, categories: Categories | None, lock: Any, explains: bool
    ) -> None:
        self._engine, self._categories, self._lock, self._explains = engine, categories, lock, explains
        self._is_timed = engine.fields.time is not None
        # Whole epoch seconds below this are local seconds as they stand.
        self._most_seconds = MOST_SECONDS if engine.fields.zone.key == "UTC" else 0.0
        self._layout: FieldOrder | None = None  # What the task was made for.
        self._size = -1  # Of the usual event, which has exactly the known fields.
        self._cells: tuple[Any, ...] = ()  # The usual event that is in the task, if any.
        self._measured: Floats | None = None
        self._get: Any = None
        self._pack: Any = None
        self._step = compiled_run()

    def run(self, x: Mapping[Any, Any], mode: int) -> float:
        """The score, in the mode SCORE_ONE."""
        try:
            self._lock.acquire()  # `with` takes twice as long.
            get, pack, step = self._get, self._pack, self._step  # Python is slower to call them as methods.
            try:
                if len(x) != self._size or type(x) is not dict or self._engine.handle is not self._model:
                    self._load(x, mode)
                elif (cells := get(x)) != self._cells:  # An event is usually learned once scored.
                    if self._is_timed and not (
                        ((type(time := cells[-1]) is float and time.is_integer()) or type(time) is int)
                        and 0.0 < time < self._most_seconds
                    ):
                        pack(*cells[:-1], self._seconds(x))
                        self._cells = ()  # Equal datetimes may be an hour apart, by their `fold`.
                    else:
                        pack(*cells)
                        self._cells = cells
            except UNUSUAL_CELL:
                self._load(x, mode)
            if mode != LEARN_ONE:
                return step(self._address, mode)
            while request := step(self._address, mode):
                self._engine.serve(int(request))
                self._aim()
                if self._task.parts.cursor[layout.ROW]:  # Or else a full inbox kept the event out.
                    break
            return 0.0
        finally:
            self._lock.release()

    def explain(self, x: Mapping[Any, Any]) -> Explanation:
        with self._lock:
            self.run(x, SCORE_ONE + NOTE_ALL)
            task, fields = self._task.parts, self._engine.fields
            flags, score = task.flags.item(), task.answers.item(layout.SCORE)
            if not flags & layout.READY:
                return Explanation(ready=False, score=0.0, p_value=1.0, alarm=False)
            texts = {
                name: [cell] for name, cell in zip(fields.categorical, fields.categories(x), strict=True)
            }
            event = Rows(fields.names, self._numbers, None, texts)
            [(_, contributions, found)] = causes.explain(self._engine, task.notes, event, self._measured)
        return Explanation(True, score, 10.0**-score, bool(flags & layout.ALARM), contributions, found)

    def _seconds(self, x: Mapping[Any, Any]) -> float:
        time = self._engine.fields.local_time(x)
        return math.nan if time == NO_TIME else time / 1e6

    def _load(self, x: Mapping[Any, Any], mode: int) -> None:
        """Put any event into the task."""
        fields, categories, self._cells = self._engine.fields, self._categories, ()
        numbers = fields.vector(x, mode == LEARN_ONE)
        if fields.layout is not self._layout:
            self._bind()
        elif self._engine.handle is not self._model:
            self._aim()
        task, self._numbers[0] = self._task.parts, numbers
        if self._is_timed:
            task.times[0] = self._seconds(x)
        if categories:
            tags = categories.tags_of(fields.categories(x))
            self._measured = categories.measure(self._numbers, tags, mode == LEARN_ONE)
            task.values[:] = self._measured[DISTANCE]
            if len(task.least_changes):
                task.least_changes[:] = least_changes(self._engine, self._measured)

    def _aim(self) -> None:
        """Point the task at the engine's handle, which is held so that its address stays good."""
        model = self._engine.handle
        self._task.parts.models[0], self._model = model.address, model

    def _bind(self) -> None:
        engine, fields, count = self._engine, self._engine.fields, len(self._engine.sources)
        self._layout, self._size = None, -1
        if count != len(engine.model.features) or self._is_timed > engine.model.timed:
            engine.prepare(self._is_timed)
        width, timed = len(fields.names), int(self._is_timed)
        cells = np.zeros(max(width + timed, 2))  # As `FieldOrder.get` gives them.
        self._numbers, times = cells[None, :width], cells[width : width + timed]
        values = np.empty((1, count)) if fields.categorical else self._numbers
        least = np.zeros((1 if fields.categorical and engine.rules.options.min_change else 0, count))
        notes = note_room(engine, int(self._explains))
        self._task = new_task(
            [0], np.arange(2), values, times, bands=False, shapes=False, notes=notes, least_changes=least
        )
        self._aim()
        self._address, self._get, self._pack = self._task.address, fields.layout.get, packer(cells)
        self._size = width + timed if width and not fields.categorical else -1
        self._layout = fields.layout
