"""Rows through one detector or many, in as few compiled calls as their refits allow."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import numba
import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.compile.handle import Handle
from isoline.kernels.compile.jit import entry_point
from isoline.kernels.detector import stream
from isoline.kernels.detector.layout import (
    ACCEPTED,
    ALARM,
    KEY,
    NOTED,
    READY,
    ROW,
    SCORE,
    TASK,
    URGENCY,
    Task,
)
from isoline.models.core.engine import SCRATCH, VECTORS
from isoline.models.detector import causes
from isoline.models.detector.categories import in_spreads
from isoline.models.detector.engine import DetectorEngine
from isoline.models.events.rows import Rows
from isoline.models.options import MAX_FEATURES
from isoline.models.results import Cause, FitReport, Scores

_NOTES_AT_A_TIME = 256
_SPARE = np.zeros(2 * MAX_FEATURES * 2)
NO_TIMES = np.zeros(0)


@cache
def compiled_run() -> Callable[[int, int], float]:
    """`stream.run`, which is compiled on first use."""
    return entry_point(stream.run, (numba.int64, numba.int64))


def new_task(
    addresses: Sequence[int],
    starts: Integers,
    values: Floats,
    times: Floats,
    *,
    bands: bool,
    shapes: bool,
    notes: Floats,
    least_changes: Floats,
) -> Handle[Task]:
    """Raises `ValueError` unless `starts` cuts the rows into a part for each model."""
    (size, count), starts = values.shape, np.array(starts, np.int64)
    if (
        len(starts) != len(addresses) + 1
        or starts[0]
        or starts[-1] != size
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError(
            "starts must rise from 0 to the number of rows, with one more entry than there are models"
        )
    task = Task(
        models=np.array(addresses, np.int64),
        starts=starts,
        cursor=np.zeros(3, np.int64),
        values=values,
        least_changes=least_changes.reshape(len(least_changes) and size, count),
        times=times.reshape(len(times) and size),
        answers=np.empty((2, size)),
        flags=np.empty(size, np.int8),
        bands=np.empty((3, size * bands, count)),
        shapes=np.empty((size * shapes, count)),
        notes=notes,
        scratch=SCRATCH,
        vectors=VECTORS,
        spare=_SPARE,
    )
    return Handle(task, TASK)


def note_room(engine: DetectorEngine, notes: int) -> Floats:
    return np.empty((notes, 1 + len(engine.sources) * (3 + engine.stride)))


def least_changes(engine: DetectorEngine, measured: Floats | None) -> Floats:
    if measured is None or not engine.rules.options.min_change:
        return np.zeros(0)
    return in_spreads(*engine.rules.least_changes(engine.sources), measured)


class BlockRun:
    """`values` are in the engines' own order, which must be the same for all. `events` are as given."""

    def __init__(
        self,
        engines: Sequence[DetectorEngine],
        starts: Integers,
        events: Rows,
        values: Floats,
        measured: Floats | None,
    ) -> None:
        self._engines, self._starts, self._events, self._values = engines, starts, events, values
        self.measured = measured
        self.fits: list[tuple[int, FitReport]] = []
        self.explanations: dict[int, list[Cause]] = {}

    def run(self, times: Floats, mode: int, *, explain: bool, bands: bool, shapes: bool) -> Scores:
        engines = self._engines
        handles = [engine.handle for engine in engines]  # Held, so that no address outlives its arrays.
        notes = note_room(engines[0], min(len(self._values), _NOTES_AT_A_TIME) * explain)
        addresses = [handle.address for handle in handles]
        handle = new_task(
            addresses,
            self._starts,
            self._values,
            times,
            bands=bands,
            shapes=shapes,
            notes=notes,
            least_changes=least_changes(engines[0], self.measured),
        )
        task, step = handle.parts, compiled_run()
        while True:
            request = int(step(handle.address, mode))
            if task.cursor[NOTED]:
                self._explain(notes[: task.cursor[NOTED]])
                task.cursor[NOTED] = 0
            if not request:
                break
            key = task.cursor[KEY]
            engine = engines[key]
            if request == stream.MISFIT:
                engine.prepare(len(times) > 0)
                if len(engine.sources) != self._values.shape[1] or engine.stride != engines[0].stride:
                    raise RuntimeError("this detector's features changed while it was in use")
            elif request != stream.NOTES_FULL and engine.serve(request) and engine.fit:
                self.fits.append((max(int(task.cursor[ROW]) - 1, int(self._starts[key])), engine.fit.report))
            handles[key] = engine.handle
            task.models[key] = handles[key].address
        scores, flags = task.answers[SCORE], task.flags
        return Scores(
            *(flags & READY > 0, scores, np.exp(scores * -np.log(10.0)), flags & ALARM > 0),
            *(self.fits, self.explanations, task.answers[URGENCY], flags & ACCEPTED > 0),
            *(task.bands if bands else None, task.shapes if shapes else None),
        )

    def _explain(self, notes: Floats) -> None:
        keys = (self._starts.searchsorted(notes[:, 0], "right") - 1).tolist()
        firsts = [i for i, key in enumerate(keys) if not i or key != keys[i - 1]]
        for start, end in pairwise([*firsts, len(keys)]):
            engine = self._engines[keys[start]]
            for row, _, found in causes.explain(engine, notes[start:end], self._events, self.measured):
                self.explanations[row] = found
