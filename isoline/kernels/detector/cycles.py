"""The shape of a feature's day and week, as one number for each slot of the clock.

A slot averages the visits that agree with it, and changes outright only after several in a row that do not.
So an outage is not learned, and a job that runs every night is.
"""

import math
from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import tuning

DAY, WEEK = range(2)
SLOT_COUNTS, SLOT_SECONDS = (288, 336), (300.0, 1800.0)
ALL_SLOTS = sum(SLOT_COUNTS)
PERIODS = (86_400.0, 604_800.0)

SLOT = np.dtype(
    [
        ("shape", "f4"),  # The usual value, less the forecast's offset.
        ("reach", "f4"),  # The usual largest error within the slot; after one doubted visit, that visit.
        ("visits", "i2"),
        ("shape_streak", "i1"),  # Visits in a row above (+) or below (−) the tolerance.
        ("reach_streak", "i1"),
    ]
)
# Where the stream is in one cycle. Slots are numbered on from 1970, and the open visit covers first to slot.
PLACE = np.dtype([("first", "i8"), ("slot", "i8")])
CLOCK = np.dtype([("timed", "i8"), ("time", "f8"), ("step", "f8"), ("elapsed", "f8"), ("places", PLACE, 2)])
# One feature's values in the open visit.
VISIT = np.dtype([("sum", "f8"), ("count", "f8"), ("reach", "f8"), ("doubted", "f8")])


@internal
def position(clock: Any, time: float, cycle: int) -> float:
    """In slots. Half a step is added, so that times on the hour do not jitter between two slots."""
    return (time + min(clock.step, SLOT_SECONDS[cycle]) / 2) / SLOT_SECONDS[cycle]


@internal
def slot_index(cycle: int, number: int) -> int:
    days, weeks = SLOT_COUNTS
    return number % days if cycle == DAY else days + number % weeks


@internal
def slot_at(slots: Any, cycle: int, number: int) -> Any:
    return slots.slots[slot_index(cycle, number)]


@internal
def steps_to(clock: Any, time: float) -> float:
    """Sampling steps from the last event to this one: more than 1 if some were missed."""
    return max(np.rint((time - clock.time) / clock.step), 1.0) if clock.step > 0 and time == time else 1.0


@internal
def advance(clock: Any, time: float) -> None:
    """A pause or a wrong time counts as a few steps at most."""
    passed = time - clock.time if clock.timed else 0.0
    if passed > 0:
        clock.step = clock.step + (min(passed, 2 * clock.step) - clock.step) / 10 if clock.step else passed
        clock.elapsed += min(passed, 4 * clock.step)
    clock.timed, clock.time = 1, time


@internal
def tilt(before: Any, slot: Any, after: Any) -> float:
    """The slope within a slot: the gentler of those to its neighbours, which keeps a sharp edge sharp."""
    left, right = slot.shape - before.shape, after.shape - slot.shape
    if not (before.visits and after.visits) or left * right <= 0:
        return 0.0
    return np.float64(left if abs(left) < abs(right) else right)


@internal
def covered(clock: Any, cycle: int, slot: int) -> tuple[int, int, int]:
    """The first and last slots of the visit that ends, and the first of the next, which is at `slot`.

    Events that are further apart than the slots each stand for the slots around them.
    """
    place = clock.places[cycle]
    span = int(min(0.75 * clock.step / SLOT_SECONDS[cycle], SLOT_COUNTS[cycle])) if clock.step > 0 else 0
    if slot < place.slot:
        return place.slot, place.slot, slot
    last = place.slot + min((slot - place.slot - 1) // 2, span)
    return max(place.first, last - SLOT_COUNTS[cycle] + 1), last, max(last + 1, slot - span - (span > 0))


@internal
def record(slot: Any, visit: Any, fallback: float, error: float) -> None:
    """Learn a finished visit. A doubted first visit leaves the slot at `fallback` until it recurs."""
    shape = visit.sum / visit.count
    if not slot.visits:
        slot.shape, slot.visits = fallback if visit.doubted else shape, 1
        slot.shape_streak, slot.reach = visit.doubted != 0, shape * (visit.doubted != 0)
        return
    if slot.visits == 1 and slot.shape_streak:  # The median of the fallback and the two visits.
        slot.shape = min(max(shape, min(slot.shape, slot.reach)), max(slot.shape, slot.reach))
        slot.visits, slot.shape_streak, slot.reach = 2, 0, 0.0
        return
    slot.visits = min(slot.visits + 1, 100)
    needed, tolerance = min(max(slot.visits - 2, 2), tuning.VISITS_TO_CHANGE), tuning.CYCLE_TOLERANCE * error
    tolerance /= 4 if visit.doubted else 1  # Else a mild fault would be averaged in.
    gain = max(1 / slot.visits, tuning.CYCLE_GAIN)
    before = slot.shape
    slot.shape, slot.shape_streak = _confirm(
        before, slot.shape_streak, shape, tolerance + slot.reach, gain, needed
    )
    reach = max(visit.reach - abs(slot.shape - before), 0.0)
    slot.reach, slot.reach_streak = _confirm(slot.reach, slot.reach_streak, reach, tolerance, gain, needed)


@internal
def _confirm(
    usual: float, streak: int, value: float, tolerance: float, gain: float, needed: float
) -> tuple[float, int]:
    if abs(value - usual) <= tolerance:
        return usual + gain * (value - usual), 0
    side = 1 if value > usual else -1
    streak = streak + side if streak * side > 0 else side
    return (value, 0) if abs(streak) >= needed else (usual + gain * side * tolerance, streak)


@internal
def span(slots: Any, cycle: int, number: int, step: float) -> tuple[float, float]:
    """How far below and above its shape a slot's readings may be.

    In the day, a change may come a slot early or late. In the week, it may lie within a slot of many events.
    """
    slot = slot_at(slots, cycle, number)
    below = above = np.float64(slot.reach)
    for other in (slot_at(slots, cycle, number - 1), slot_at(slots, cycle, number + 1)):
        if other.visits > 1 and (cycle == DAY or step < SLOT_SECONDS[WEEK] / 1.5):
            rise = other.shape - slot.shape
            below, above = max(below, other.reach - rise), max(above, other.reach + rise)
    return below, above


@internal
def is_known(slot: Any) -> bool:
    return slot.visits > 1 or (slot.visits == 1 and not slot.shape_streak)


@internal
def is_settled(slot: Any) -> bool:
    """Whether the slot's shape has been seen a few times, or twice alike."""
    return slot.visits > 3 or (slot.visits > 1 and not slot.shape_streak)


@internal
def middle(slots: Any, cycle: int) -> float:
    """The mean of a cycle's shape, or NaN while a tenth of it is unknown."""
    total, count = 0.0, 0
    for number in range(SLOT_COUNTS[cycle]):
        slot = slot_at(slots, cycle, number)
        total, count = total + slot.shape * (slot.visits > 0), count + (slot.visits > 0)
    return total / count if count >= 0.9 * SLOT_COUNTS[cycle] else math.nan
