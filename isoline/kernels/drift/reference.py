"""The life of a reference: sampled, learned, tested against, grown, and renewed after a drift."""

import math

from isoline.kernels.compile.jit import subroutine
from isoline.kernels.drift.layout import (
    BLOCK,
    CARRY,
    CLOCK_WORDS,
    COUNTS,
    DIRECTION,
    HELD,
    HISTORY,
    LATEST,
    LATEST_ROWS,
    MOMENTS,
    NEVER,
    NULL,
    OPEN,
    P_VALUE,
    REPORT,
    RUN_ROWS,
    RUNS,
    SECTIONS,
    STEADY,
    STEPS,
    STRANGERS,
    STRIDE,
    SUMS,
    WEIGHT,
    Model,
    clear,
    clocks,
    doubles,
    singles,
)
from isoline.kernels.drift.null import LONG_RUN, absorb, calibrate, hold
from isoline.kernels.drift.order import LEAST_EVENTS, stream_events
from isoline.kernels.drift.runs import strongest_run
from isoline.kernels.drift.sketch import add_rows, empty, end_block
from isoline.kernels.drift.verdict import NO_PROBE, judge

USUAL_WINDOW = 512.0
YOUNG_WINDOWS = 3
# What is left of a cycle goes with the time of day. So a reference takes a day to learn, and allows for noise
# that is louder at the peak.
_DAY, CYCLE_CAUTION = 86_400_000_000, 2.0
_MEMORY_WINDOWS = 32
_CAUTION_RISE, _CAUTION_FALL, _MOST_CAUTION = 3.0, 0.95, 9.0


@subroutine
def close(model: Model, time: int) -> bool:
    """End and judge the window. Returns False if it was learned, or is too small and stays open."""
    if not model.fitted:
        model.unlearned, model.start = 1, model.taken
        return False
    events = doubles(model, OPEN + COUNTS)[0, WEIGHT] + model.waiting
    if not events >= BLOCK:
        return False
    add_rows(model, OPEN, model.waiting, model.waiting)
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
    judge(model, OPEN, 1.0, NO_PROBE)
    doubles(model, REPORT)[0, RUN_ROWS] = 0
    return True


@subroutine
def cut_short(model: Model) -> bool:
    """If a run is a change, end the window and judge the run. Returns whether one is."""
    if model.untimed:  # The look may have taken the stream's own dependence for a change.
        if stream_events(model) < LEAST_EVENTS:
            return False
        calibrate(model)
    p_value, probe, length = strongest_run(model)
    if not p_value < model.rate:
        return False
    rows = min(max(int(length) if length < LATEST_ROWS else LATEST_ROWS, 2 * STRIDE), model.stored)
    empty(model, LATEST)
    add_rows(model, LATEST, rows, rows)
    judge(model, LATEST, p_value, probe)
    doubles(model, REPORT)[0, RUN_ROWS] = rows
    return True


@subroutine
def settle(model: Model) -> None:
    """Act on the verdict in REPORT, and open the next window."""
    report, counts = doubles(model, REPORT)[0], doubles(model, OPEN + COUNTS)[0]
    drift, has_cycles = report[P_VALUE] < model.rate, model.learn_until != NEVER
    model.start, model.judged, model.flagged = model.taken, False, drift and model.frozen > 0
    if model.frozen:
        if drift:
            _forget_latest(model)
        elif model.untimed:
            hold(model)
        empty(model, OPEN)
    elif drift:
        if model.age < YOUNG_WINDOWS:
            # A stream that outruns one new reference after another wanders more slowly than they saw.
            model.caution = min(model.caution * _CAUTION_RISE, _MOST_CAUTION)
        model.age = 0
        renew(model)
        if model.duration and report[RUN_ROWS]:
            model.unlearned = 2  # What is left of this window may be too little of its cycle.
    elif counts[STRANGERS] > counts[WEIGHT] / 50 or _is_outlived(model):
        renew(model)
    else:
        model.age += 1
        model.caution = max(model.caution * _CAUTION_FALL, CYCLE_CAUTION if has_cycles else 1.0)
        # The window may end with the start of a change, which would hide the rest if it were learned. So it
        # is held until the next one is quiet too.
        absorb(model, _memory(model))
        hold(model)
        calibrate(model)


@subroutine
def _is_outlived(model: Model) -> bool:
    """Whether a feature that wanders in the reference has been steady for most of its memory.

    An incident while the reference was learned would otherwise hide changes for far longer than that.
    """
    own, held, steady = doubles(model, OPEN + MOMENTS), singles(model, HELD + MOMENTS), singles(model, STEADY)
    n, earlier = doubles(model, OPEN + COUNTS)[0, WEIGHT], singles(model, HELD + COUNTS)[0, WEIGHT]
    outlived = False
    for j in range(steady.shape[1]):
        step, bar = own[SUMS, j] / n - held[SUMS, j] / earlier, 8 * own[STEPS, j] / n + 1e-3
        is_steady = step * step < bar * (1 / n + 1 / earlier) and singles(model, NULL)[LONG_RUN, j] > 10 * bar
        steady[0, j] = steady[0, j] + n if is_steady else 0.0
        outlived |= steady[0, j] > 0.75 * _memory(model)
    return outlived


@subroutine
def _memory(model: Model) -> float:
    return math.inf if model.pinned else _MEMORY_WINDOWS * max(model.usual, USUAL_WINDOW)


@subroutine
def _forget_latest(model: Model) -> None:
    """The next event does not follow on from the last."""
    for part in CARRY, DIRECTION, RUNS, STEADY:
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
    if model.learn_until != NEVER:
        model.learn_until = clocks(model, CLOCK_WORDS)[0, 0].now + _DAY
    model.stored = model.waiting = 0
    model.fitted, model.flagged, model.unlearned = False, False, 1
    model.revision += 1
