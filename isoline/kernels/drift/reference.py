"""The life of a reference: sampled, fitted, learned, tested against, grown, and renewed after a drift."""

import math

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import subroutine
from isoline.kernels.drift.basis import JOINT_STEPS, fit_step
from isoline.kernels.drift.layout import (
    BLOCK,
    CARRY,
    COLUMNS,
    COUNTS,
    DIRECTION,
    FIT_ROWS,
    FIT_Z,
    HELD,
    HISTORY,
    LATEST,
    LATEST_ROWS,
    OPEN,
    RING,
    RUNS,
    SECTIONS,
    STRANGERS,
    STRIDE,
    VALUES,
    WEIGHT,
    Model,
    clear,
    doubles,
    integers,
    singles,
)
from isoline.kernels.drift.null import absorb, calibrate, hold
from isoline.kernels.drift.runs import strongest_run
from isoline.kernels.drift.sketch import add_stride, empty, end_block
from isoline.kernels.drift.verdict import EARLY, END, END_SECOND, ONSET, P_VALUE, SEEN, START, judge

USUAL_WINDOW = 512.0
YOUNG_WINDOWS = 3
_MEMORY_WINDOWS = 32
_CAUTION_RISE, _CAUTION_FALL, _MOST_CAUTION = 3.0, 0.95, 9.0


@subroutine
def watches_what_it_sampled(model: Model) -> bool:
    """Whether the watched columns are those that have a value in the sample."""
    ring, columns, difference = doubles(model, RING), integers(model, COLUMNS)[0], 0
    for column in range(model.width):
        difference += _has_value(ring, column)
    for column in columns:
        difference += -1 if _has_value(ring, column) else model.width
    return difference == 0


@subroutine
def _has_value(ring: Floats, column: int) -> bool:
    row = 0
    while row < FIT_ROWS and math.isnan(ring[row, column]):
        row += 1
    return row < FIT_ROWS


@subroutine
def catch_up(model: Model, wholly: bool) -> None:
    """Take one short step, or all: those of the fit, and then the sums of the rows that waited for it."""
    while model.unfitted:
        fit_step(model, doubles(model, RING)[:FIT_ROWS], doubles(model, VALUES)[0], singles(model, FIT_Z))
        if not wholly:
            return
    for _ in range(model.waiting // STRIDE if wholly else min(model.waiting // STRIDE, 4)):
        add_stride(model, OPEN, model.stored - model.waiting, np.int64(STRIDE))
        model.waiting -= STRIDE


@subroutine
def close(model: Model, time: int, report: Floats) -> bool:
    """End the window at `time`. Returns False if it was learned, or is too small and stays open."""
    if model.sampling:
        model.unlearned, model.start = 1, model.taken
        return False
    events = doubles(model, OPEN + COUNTS)[0, WEIGHT] + model.waiting
    if not events >= BLOCK:
        return False
    catch_up(model, np.bool_(True))
    if model.waiting:
        add_stride(model, OPEN, model.stored - model.waiting, model.waiting)
        model.waiting = 0
    end_block(model)
    model.usual = max(events, model.usual / 2)
    if model.unlearned:
        model.unlearned -= model.unlearned > 1 or time >= model.learn_until
        model.start = model.taken
        hold(model)
        absorb(model, _memory(model))
        calibrate(model)
        return False
    if model.untimed:
        calibrate(model)
    judge(model, OPEN, 1.0, np.int64(-1), report)
    _settle(model, report)
    return True


@subroutine
def cut_short(model: Model, report: Floats) -> bool:
    """End the window if a run is a change. Returns whether one is."""
    if model.untimed:  # The look may have taken the stream's own dependence for a change.
        calibrate(model)
    p_value, probe, length = strongest_run(model)
    if not p_value < model.rate:
        return False
    empty(model, LATEST)
    rows = min(max(int(length) if length < LATEST_ROWS else LATEST_ROWS, 2 * STRIDE), model.stored)
    for first in range(model.stored - rows, model.stored, STRIDE):
        add_stride(model, LATEST, first, min(model.stored - first, STRIDE))
    judge(model, LATEST, p_value, probe, report)
    early = model.count == 0 or (model.taken - model.start) % model.count > 0
    end_block(model)
    _settle(model, report)
    report[EARLY] = early
    if model.duration and model.unlearned:
        model.unlearned = 2  # What is left of this window may be too little of its cycle.
    return True


@subroutine
def _settle(model: Model, report: Floats) -> None:
    """Finish the report on the open window, act on its verdict, and open the next."""
    drift, counts = report[P_VALUE] < model.rate, doubles(model, OPEN + COUNTS)[0]
    report[START], report[END], report[SEEN], report[END_SECOND] = (
        model.start,
        model.taken,
        model.taken,
        math.nan,
    )
    report[ONSET], report[EARLY] = drift and not model.flagged, False
    model.start, model.flagged = model.taken, drift and model.frozen > 0
    if model.frozen:
        if drift:
            _forget_latest(model)
        empty(model, OPEN)
    elif drift:
        if model.age < YOUNG_WINDOWS:
            # A stream that outruns one new reference after another wanders more slowly than they saw.
            model.caution = min(model.caution * _CAUTION_RISE, _MOST_CAUTION)
        model.age = 0
        renew(model)
    elif counts[STRANGERS] > counts[WEIGHT] / 50:
        renew(model)
    else:
        model.age += 1
        model.caution = max(model.caution * _CAUTION_FALL, 1.0)
        # The window may end with the start of a change, which would hide the rest if it were learned. So it
        # is held until the next one is quiet too.
        absorb(model, _memory(model))
        hold(model)
        calibrate(model)


@subroutine
def _memory(model: Model) -> float:
    return math.inf if model.pinned else _MEMORY_WINDOWS * max(model.usual, USUAL_WINDOW)


@subroutine
def _forget_latest(model: Model) -> None:
    """The next event does not follow on from the last."""
    for part in CARRY, DIRECTION, RUNS:
        clear(singles(model, part))
    model.block_rows = model.previous_rows = 0


@subroutine
def renew(model: Model) -> None:
    """Forget the reference, and learn one from the events to come."""
    _forget_latest(model)
    empty(model, OPEN)
    for section in range(SECTIONS):
        clear(singles(model, HELD + section))
        clear(singles(model, HISTORY + section))
    model.stored = model.waiting = 0
    model.sampling, model.flagged = True, False
    model.unfitted, model.unlearned = len(integers(model, COLUMNS)[0]) + JOINT_STEPS, 1
    model.revision += 1
