"""Feed events to drift models: one model's long block, or a tick's rows to a whole fleet, by the same code.

An event goes into its model's ring. Every few events are summed into the open window (`sketch.py`), and
followed by a look for a change (`runs.py`). A window that ends is judged (`verdict.py`), and then joins or
replaces the reference (`reference.py`).

`feed` leaves its models whole, and holds the interpreter's lock while it runs. So neither an interrupt nor
another thread can meet a model halfway.
"""

import math

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.drift.layout import (
    CLOCK_WORDS,
    CYCLIC,
    FIT_ROWS,
    LARGEST,
    NEVER,
    OPEN,
    RING,
    RING_ROWS,
    STRIDE,
    Model,
    clocks,
    doubles,
    integers,
    model_at,
)
from isoline.kernels.drift.reference import catch_up, close, cut_short, renew, watches_what_it_sampled
from isoline.kernels.drift.runs import look
from isoline.kernels.drift.sketch import add_stride
from isoline.kernels.drift.verdict import END_SECOND, SEEN, report_size
from isoline.kernels.time.clock import advance

# The columns of a *task*: a model, its next row, the end of its rows, and why `feed` left it.
ADDRESS, AT, STOP, REASON = range(4)
# The reasons: its rows ran out; it wrote a report; it must watch other columns; the arrays do not fit it.
DONE, REPORTED, OTHER_COLUMNS, MISFIT = range(4)
# Bits of `mode`: leave a learned reference as it is; end the open window after the last row.
FROZEN, LAST = 1, 2
_DAY = 86_400_000_000


@per_event
def feed(
    tasks: Integers, values: Floats, times: Integers, cycles: Floats, reports: Floats, mode: int
) -> bool:
    """Give each task's model its rows, until it needs Python. Returns whether any does.

    `times` and `cycles` have a row for each of `values`, or none. `reports` has a row for each task.
    """
    needed = False
    for k in range(min(len(tasks), len(reports))):
        task = tasks[k]
        model = model_at(task[ADDRESS])
        model.frozen = model.pinned or mode & FROZEN > 0
        fits = 0 <= task[AT] <= task[STOP] <= len(values) and values.shape[1] == model.width + model.fields
        fits &= len(times) == len(values) or (len(times) == 0 and model.duration == 0)
        fits &= len(cycles) == 0 or (len(cycles) == len(times) and cycles.shape[1] == model.width)
        fits &= reports.shape[1] >= report_size(model.width, model.fields)
        task[REASON] = _feed_rows(model, task, values, times, cycles, reports[k], mode) if fits else MISFIT
        needed |= task[REASON] != DONE
    return needed


@internal
def _feed_rows(
    model: Model, task: Integers, values: Floats, times: Integers, cycles: Floats, report: Floats, mode: int
) -> int:
    clock = clocks(model, CLOCK_WORDS)[0, 0]
    while True:
        if model.sampling and model.stored >= FIT_ROWS:
            if not watches_what_it_sampled(model):
                return OTHER_COLUMNS
            model.sampling = False
        row, reported = task[AT], False
        if row == task[STOP]:
            break
        if len(times) and times[row] != NEVER:
            advance(clock, times[row])
        if model.duration:
            reported = _pass_time(model, clock.now, report)
        cycle = cycles[row] if len(cycles) else values[row, :0]
        if not model.frozen:
            _follow_cycles(model, values[row], cycle, clock.now)
        task[AT], model.taken = row + 1, model.taken + 1
        if _store(model, values[row], cycle) and model.waiting >= STRIDE and not model.sampling:
            reported |= _digest(model, report)
        if model.count and model.taken > model.start and (model.taken - model.start) % model.count == 0:
            reported |= close(model, clock.now, report)
        if reported:
            return REPORTED
    if mode & LAST and close(model, clock.now, report):
        report[END_SECOND] = model.boundary // 10**6 if model.duration else math.nan
        return REPORTED
    return DONE


@internal
def _pass_time(model: Model, time: int, report: Floats) -> bool:
    """Close the window of time if the next event, at `time`, is past its end."""
    reported = False
    if model.boundary == NEVER:
        if model.unlearned and time % model.duration > model.duration // 2:
            model.unlearned = 2  # What is left of this window may be too little of its cycle.
    elif time >= model.boundary and close(model, time, report):
        report[SEEN], report[END_SECOND], reported = model.taken + 1, model.boundary // 10**6, True
    if not model.boundary - model.duration <= time < model.boundary:  # The clock may also go back.
        model.boundary = (time // model.duration + 1) * model.duration
    return reported


@internal
def _follow_cycles(model: Model, row: Floats, cycle: Floats, time: int) -> None:
    """Learn the reference again when a feature's cycle comes or goes, since its values then mean otherwise.

    The noise may differ with the time of day, so that reference takes a whole day to learn.
    """
    cyclic, changed = integers(model, CYCLIC)[0], False
    for j in range(model.width):
        has_cycle = j < len(cycle) and math.isfinite(cycle[j])
        if math.isfinite(row[j]) and cyclic[j] != has_cycle:
            cyclic[j], changed = has_cycle, True
    if changed:
        renew(model)
        model.learn_until, model.caution = time + _DAY if len(cycle) else NEVER, 1.0


@internal
def _store(model: Model, row: Floats, cycle: Floats) -> bool:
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
    return present


@internal
def _digest(model: Model, report: Floats) -> bool:
    """Sum the rows that wait. Returns whether a look then found a change."""
    if model.unfitted or model.waiting > STRIDE:
        catch_up(model, model.waiting >= RING_ROWS - 1)
        return False
    add_stride(model, OPEN, model.stored - model.waiting, model.waiting)
    model.waiting = 0
    return not (model.unlearned or model.flagged) and look(model) and cut_short(model, report)
