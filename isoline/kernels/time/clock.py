"""How far a stream has got in time, whatever a few wrong timestamps say.

The clock shows the latest time seen, with two exceptions. A leap forward counts only once the next event
confirms it. And the clock goes back if more events in a row lie far behind it than have ever agreed with it.
"""

from typing import Any

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.kernels.compile.jit import compiled, per_event

MINUTE = 60_000_000  # All times are in microseconds.
_STEPS_IN_REACH = 16
_ANY_TIME = 2**62

# All zeros is a clock that has seen nothing.
CLOCK = np.dtype(
    [
        ("now", "<i8"),
        ("leap", "<i8"),  # above `now` while a leap waits to be confirmed
        ("step", "<i8"),  # the usual move forward
        ("previous", "<i8"),  # the last event's time
        ("support", "<i8"),  # events that have agreed with the clock since it last jumped
        ("against", "<i8"),  # events in a row, in order, that lay far behind it
    ]
)


@per_event
def advance(clock: Any, time: int) -> int:
    """Show an event's time to the clock. Returns the trusted time."""
    return advance_by(clock, time, _ANY_TIME)


@per_event
def advance_by(clock: Any, time: int, due: int) -> int:
    """The same for a stream whose next event was `due`, so that any later time is a leap."""
    if clock.support == 0:
        clock.now = time
    elif clock.leap > clock.now and time - clock.now > clock.leap - time:
        if time > clock.leap:
            _learn_step(clock, min(clock.leap - clock.now, time - clock.leap))
        clock.now, clock.support, due = clock.leap, 1, _ANY_TIME
    move, reach = time - clock.now, max(_STEPS_IN_REACH * clock.step, MINUTE)
    if move < -reach:
        clock.against = clock.against + 1 if time >= clock.previous else 1
        if clock.against > clock.support:
            clock.now, clock.support, clock.against = time, clock.against, 0
    else:
        clock.against = 0
        clock.support += move <= reach
        if 0 < move <= reach and time <= due:
            _learn_step(clock, move)
            clock.now = time
    clock.leap, clock.previous = max(clock.now, time), time
    return int(clock.now)


@per_event
def _learn_step(clock: Any, move: int) -> None:
    clock.step += (move - clock.step) // 8 if clock.step else move


@compiled
def trusted_times(clocks: np.ndarray, times: Integers) -> Integers:
    """`advance` the clock in `clocks[0]` through all of `times`."""
    trusted = np.empty(len(times), np.int64)
    for i in range(len(times)):
        trusted[i] = advance(clocks[0], times[i])
    return trusted
