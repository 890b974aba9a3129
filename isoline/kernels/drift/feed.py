"""Feed events to drift models: one model's long block, or a tick's rows to a whole fleet, by the same code.

An event goes into its model's ring. Every few events are summed into the open window (`sketch.py`), and
followed by a look for a change (`runs.py`). A window that ends is judged (`verdict.py`), and then joins or
replaces the reference (`reference.py`).

Python does the rare work, which would take long to compile: it fits a new reference's basis, and reads each
verdict of drift. `feed` leaves its models whole, and holds the interpreter's lock while it runs. So
neither an interrupt nor another thread can meet a model halfway.
"""

import math

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.compile.prefetch import prefetch, prefetch_array
from isoline.kernels.drift.layout import (
    CARRY,
    CLOCK_WORDS,
    COUNTS,
    CYCLIC,
    EARLY,
    END,
    END_SECOND,
    FIT_ROWS,
    HEADER,
    LARGEST,
    LOG_HEAD,
    LONG_RING,
    MOMENTS,
    NEVER,
    NEXT_ROW,
    NULL,
    OPEN,
    P_VALUE,
    REPORT,
    RING,
    RUNS,
    SCALING,
    SEEN,
    START,
    STRIDE,
    TASK,
    WAVES,
    Model,
    clocks,
    doubles,
    integers,
    model_at,
    singles,
)
from isoline.kernels.drift.reference import CYCLE_CAUTION, close, cut_short, renew, settle
from isoline.kernels.drift.runs import look
from isoline.kernels.drift.sketch import add_rows, ring_place
from isoline.kernels.time.clock import advance

# The columns of a *task*: a model or 0, its next row, the end of its rows, and why `feed` left it.
ADDRESS, AT, STOP, REASON = range(4)
# The reasons: its rows ran out; it judged a window; it has a sample to fit; it needs the ring of the other
# length; the arrays do not fit it.
DONE, JUDGED, SAMPLED, OTHER_RING, MISFIT = range(5)
# Bits of `mode`: leave a learned reference as it is; end the open window after the last row.
FROZEN, LAST = 1, 2
_FIT_DELAYS = LONG_RING - FIT_ROWS - 3  # A prime.
_HEADER_BYTES = HEADER.itemsize
NO_LOG = np.empty((0, 0))


@per_event
def feed(tasks: Integers, values: Floats, times: Integers, cycles: Floats, mode: int, log: Floats) -> int:
    """Give each task's model its rows, until it needs Python.

    `times` and `cycles` have a row for each of `values`, or none. A quiet window goes into `log` while that
    has room. Returns the number of those windows, plus that of the tasks that need Python.
    """
    logged = stopped = 0
    for k in range(len(tasks)):
        _fetch_ahead(tasks[k + 1 :])
        task = tasks[k]
        task[REASON] = MISFIT
        model = model_at(task[ADDRESS])
        if task[ADDRESS] and _fits(model, task, values, times, cycles):
            model.frozen = model.pinned or mode & FROZEN > 0
            while True:
                task[REASON] = _feed_rows(model, task, values, times, cycles, mode & LAST > 0)
                if task[REASON] != JUDGED or logged == len(log) or not _log_if_quiet(model, log[logged]):
                    break
                log[logged, TASK], log[logged, NEXT_ROW] = k, task[AT]
                logged += 1
        stopped += task[REASON] != DONE
    return logged + stopped


@internal
def _fetch_ahead(later: Integers) -> None:
    """The next model's header, which was fetched a turn earlier, says what its event will need."""
    if len(later) > 1:
        prefetch(later[1, ADDRESS], _HEADER_BYTES)
    if len(later) and later[0, ADDRESS]:
        model = model_at(later[0, ADDRESS])
        prefetch_array(doubles(model, RING)[ring_place(model, model.stored)])
        prefetch_array(clocks(model, CLOCK_WORDS))
        prefetch_array(integers(model, CYCLIC))
        if model.waiting == STRIDE - 1:
            for part in OPEN + MOMENTS, OPEN + WAVES, OPEN + COUNTS, SCALING:
                prefetch_array(doubles(model, part))
            for part in CARRY, RUNS, NULL:
                prefetch_array(singles(model, part))


@internal
def _fits(model: Model, task: Integers, values: Floats, times: Integers, cycles: Floats) -> bool:
    fits = (task[AT] >= 0) & (task[STOP] <= len(values)) & (values.shape[1] == model.width + model.fields)
    fits &= (len(times) == len(values)) | ((len(times) == 0) & (model.duration == 0))
    fits &= (len(cycles) == 0) | ((len(cycles) == len(times)) & (cycles.shape[1] == model.width))
    return bool(fits)


@internal
def _log_if_quiet(model: Model, entry: Floats) -> bool:
    """Categorical fields are tested by Python, so with them no verdict is final yet."""
    report = doubles(model, REPORT)[0]
    if model.fields or report[P_VALUE] < model.rate or len(entry) != LOG_HEAD + len(report):
        return False
    entry[START], entry[END] = model.start, model.taken
    for k in range(len(report)):
        entry[LOG_HEAD + k] = report[k]
    return True


@internal
def _feed_rows(
    model: Model, task: Integers, values: Floats, times: Integers, cycles: Floats, last: bool
) -> int:
    if model.judged:
        settle(model)
    clock, report = clocks(model, CLOCK_WORDS)[0, 0], doubles(model, REPORT)[0]
    is_long = len(doubles(model, RING)) == LONG_RING
    while True:
        if is_long == (model.fitted and model.waiting < STRIDE):
            return OTHER_RING
        row = task[AT]
        more = row < task[STOP]
        if more and len(times) and not model.clocked and times[row] != NEVER:
            advance(clock, times[row])
        model.clocked = more  # A row that has to wait for Python must not confirm its own time.
        passed = more & (model.duration > 0) & (model.boundary != NEVER) & (clock.now >= model.boundary)
        ends = model.full | passed | (last & (not more))

        if not model.fitted and model.stored >= FIT_ROWS and (ends or _fit_is_due(model)):
            return SAMPLED
        boundary, model.full = model.boundary, False
        if more and model.duration:
            _follow_time(model, clock.now)
        if ends and close(model, clock.now):
            report[SEEN], report[EARLY] = model.taken + passed, False
            report[END_SECOND] = boundary // 1_000_000 if model.duration else math.nan
            return JUDGED
        if not more:
            return DONE

        task[AT], model.taken, model.clocked = row + 1, model.taken + 1, False
        model.full = model.count > 0 and (model.taken - model.start) % model.count == 0
        cycle = cycles[row] if len(cycles) else values[row, :0]
        if not model.frozen:
            _follow_cycles(model, values[row], cycle, clock.now)
        _store(model, values[row], cycle)
        if model.fitted and model.waiting >= STRIDE:
            add_rows(model, OPEN, model.waiting, model.waiting - model.waiting % STRIDE)
            model.waiting %= STRIDE
            if not (model.unlearned or model.flagged) and look(model) and cut_short(model):
                report[SEEN], report[EARLY], report[END_SECOND] = model.taken, not model.full, math.nan
                model.full = False
                return JUDGED


@internal
def _fit_is_due(model: Model) -> bool:
    """Keys that start together wait a little, each by its first value, so as not to fit on one tick.

    The sample is the same, so no result depends on that.
    """
    return bool(model.stored >= FIT_ROWS + integers(model, RING)[0, 0] % _FIT_DELAYS)


@internal
def _follow_time(model: Model, time: int) -> None:
    """Move to the window of time that holds `time`. The clock may also go back."""
    if model.boundary == NEVER and model.unlearned and time % model.duration > model.duration // 2:
        model.unlearned = 2  # What is left of this window may be too little of its cycle.
    model.boundary = (time // model.duration + 1) * model.duration


@internal
def _follow_cycles(model: Model, row: Floats, cycle: Floats, time: int) -> None:
    """Learn the reference again when a feature's cycle comes or goes, as its values then differ."""
    cyclic, changed = integers(model, CYCLIC)[0], False
    for j in range(model.width):
        has_cycle = j < len(cycle) and math.isfinite(cycle[j])
        if math.isfinite(row[j]) and cyclic[j] != has_cycle:
            cyclic[j], changed = has_cycle, True
    if changed:
        model.learn_until, model.caution = NEVER, 1.0
        for j in range(model.width):
            if cyclic[j]:
                model.learn_until, model.caution = time, CYCLE_CAUTION
        renew(model)


@internal
def _store(model: Model, row: Floats, cycle: Floats) -> None:
    """Put the row, less its cycle, in the ring. A row with no value is left out."""
    present = False
    for j in range(model.width):
        present |= math.isfinite(row[j])
    if present:
        stored, cyclic = doubles(model, RING)[ring_place(model, model.stored)], integers(model, CYCLIC)[0]
        for j in range(len(stored)):
            value = row[j] - cycle[j] if j < len(cycle) and cyclic[j] and math.isfinite(cycle[j]) else row[j]
            stored[j] = max(min(value, LARGEST), -LARGEST) if math.isfinite(row[j]) else math.nan
        model.stored += 1
        model.waiting += 1
