"""Feed events to drift models: one model's long block, or a tick's rows to a whole fleet, by the same code.

An event goes into its model's ring. Every few events are summed into the open window (`sketch.py`), and
followed by a look for a change (`runs.py`). A window that ends is judged (`verdict.py`), and then joins or
replaces the reference (`reference.py`).

Python does the rare work, which would take long to compile: it fits a new reference's basis, and reads each
verdict. `feed` leaves its models whole, and holds the interpreter's lock while it runs. So neither an
interrupt nor another thread can meet a model halfway.
"""

import math

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.drift.layout import (
    CLOCK_WORDS,
    CYCLIC,
    EARLY,
    END_SECOND,
    FIT_ROWS,
    LARGEST,
    NEVER,
    OPEN,
    REPORT,
    RING,
    RING_ROWS,
    SEEN,
    STRIDE,
    Model,
    clocks,
    doubles,
    integers,
    model_at,
)
from isoline.kernels.drift.reference import CYCLE_CAUTION, close, cut_short, renew, settle
from isoline.kernels.drift.runs import look
from isoline.kernels.drift.sketch import add_rows
from isoline.kernels.time.clock import advance

# The columns of a *task*: a model or 0, its next row, the end of its rows, and why `feed` left it.
ADDRESS, AT, STOP, REASON = range(4)
# The reasons: its rows ran out; it judged a window; it has a sample to fit; the arrays do not fit it.
DONE, JUDGED, SAMPLED, MISFIT = range(4)
# Bits of `mode`: leave a learned reference as it is; end the open window after the last row.
FROZEN, LAST = 1, 2
_FIT_DELAYS = RING_ROWS - FIT_ROWS - 3  # A prime.


@per_event
def feed(tasks: Integers, values: Floats, times: Integers, cycles: Floats, mode: int) -> bool:
    """Give each task's model its rows, until it needs Python. Returns whether any does.

    `times` and `cycles` have a row for each of `values`, or none.
    """
    needed = False
    for k in range(len(tasks)):
        task = tasks[k]
        if task[ADDRESS] == 0:
            task[REASON], needed = MISFIT, True
            continue
        model = model_at(task[ADDRESS])
        model.frozen = model.pinned or mode & FROZEN > 0
        fits = (task[AT] >= 0) & (task[STOP] <= len(values)) & (values.shape[1] == model.width + model.fields)
        fits &= (len(times) == len(values)) | ((len(times) == 0) & (model.duration == 0))
        fits &= (len(cycles) == 0) | ((len(cycles) == len(times)) & (cycles.shape[1] == model.width))
        task[REASON] = _feed_rows(model, task, values, times, cycles, mode & LAST > 0) if fits else MISFIT
        needed |= task[REASON] != DONE
    return needed


@internal
def _feed_rows(
    model: Model, task: Integers, values: Floats, times: Integers, cycles: Floats, last: bool
) -> int:
    if model.judged:
        settle(model)
    clock, report = clocks(model, CLOCK_WORDS)[0, 0], doubles(model, REPORT)[0]
    while True:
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
        stored, cyclic = doubles(model, RING)[model.stored % RING_ROWS], integers(model, CYCLIC)[0]
        for j in range(len(stored)):
            value = row[j] - cycle[j] if j < len(cycle) and cyclic[j] and math.isfinite(cycle[j]) else row[j]
            stored[j] = max(min(value, LARGEST), -LARGEST) if math.isfinite(row[j]) else math.nan
        model.stored += 1
        model.waiting += 1
