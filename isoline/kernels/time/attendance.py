"""The loop of the roll call: a clock for the whole fleet, and each key's deadline on it.

The fleet's clock moves only as keys move on steadily. A key that appears or jumps ahead of it is given a
skew instead, so one host with a wrong clock cannot make the others overdue. A deadline counts from when the
key was heard, so a feed that is always behind is not overdue either.
"""

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.kernels.compile.jit import compiled
from isoline.kernels.time.progress import BEAT
from isoline.kernels.time.rhythm import HOUR, NEVER

PRESENT, SILENT, IN_OUTAGE = range(3)

FLEET = np.dtype(
    [
        ("now", "<i8"),
        ("latest", "<i8"),  # the own time of the key that last moved `now`
        ("idle", "<i8"),  # how long we have waited since the last event
        ("next_check", "<i8"),  # no deadline comes before this
    ]
)
MEMBER = np.dtype(
    [
        *BEAT.descr,  # its last; n is 0 before the first
        ("jumped_from", "<i8"),  # its time before its last jump
        ("skew", "<i8"),  # its own time less the fleet's
        ("heard", "<i8"),  # on the fleet's clock
        ("deadline", "<i8"),  # likewise
        ("slack", "<i8"),  # how late its events have been delivered
        ("status", "<i8"),
        ("reported_n", "<i8"),  # the last event after which the roll call reported a silence
        ("excused_n", "<i8"),  # the last event after which we were down
        ("excused", "<i8"),  # for how long
    ]
)


@compiled
def attend(
    fleets: np.ndarray,
    members: np.ndarray,
    places: Integers,
    beats: np.ndarray,
    start: int,
    end: int,
    is_calling: bool,
) -> tuple[int, bool]:
    """Take rows from `start` until `end`, or until a key is back or, if `is_calling`, overdue.

    Returns the next row, and whether that row brings back a key that is not PRESENT.
    """
    fleet = fleets[0]
    for i in range(start, end):
        key, beat = members[places[i]], beats[i]
        if key.status != PRESENT:
            return i, True
        if key.n == 0 or not key.time <= beat.time <= (key.due if key.due < NEVER else key.time + HOUR):
            key.jumped_from = key.time
            key.skew = max(beat.time - fleet.now, 0) if fleet.now > -NEVER else 0
        if beat.time - key.skew > fleet.now:
            fleet.now, fleet.latest = beat.time - key.skew, beat.time
        key.n, key.time, key.due, key.heard, fleet.idle = beat.n, beat.time, beat.due, fleet.now, 0
        key.deadline = fleet.now + beat.due - beat.time + key.slack if beat.due < NEVER else NEVER
        fleet.next_check = min(fleet.next_check, key.deadline)
        if is_calling and fleet.now > fleet.next_check:
            fleet.next_check = NEVER
            for other in members:
                if other.status == PRESENT and other.n > 0:
                    fleet.next_check = min(fleet.next_check, other.deadline)
            if fleet.now > fleet.next_check:
                return i + 1, False
    return end, False
