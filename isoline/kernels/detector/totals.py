"""A running total is read as its rate. A reading is one if it has risen and almost never fallen."""

from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import tuning

TOTAL = np.dtype(
    [
        ("is_total", "i8"),
        ("values", "f8"),  # How many there have been.
        ("last", "f8"),
        ("missed", "f8"),  # Sampling steps since the last value that had none.
        ("rises", "f8"),
        ("doubt", "f8"),  # The rises that it takes to make up for the falls and restarts.
        ("rise", "f8"),  # The usual size of a rise.
        ("tick", "f8"),  # The smallest.
        ("stills", "f8"),  # Values that equal the last.
        ("resolution", "f8"),  # The least scale of the reading: above 0 for a total that is mostly still.
    ]
)
_FEWEST_VALUES = 16
_MEMORY = 1000  # Rises.


@internal
def rate(total: Any, value: float, steps: float, usual: float) -> float:
    """The rise for each of the `steps` since the last value. A restart hides it, and gives the `usual`."""
    return usual if _restarted(total, value, steps) else (value - total.last) / steps


@internal
def _restarted(total: Any, value: float, steps: float) -> bool:
    return 0 <= value < total.last / 2 and value <= 10 * total.rise * steps


@internal
def learn(total: Any, value: float, steps: float) -> bool:
    """Returns whether the reading has turned from a gauge into a total, or back."""
    rise = value - total.last
    if total.values and rise > 0:
        total.tick = min(total.tick, rise) if total.rises else rise
        total.rises += 1
        clipped = min(rise / steps, 4 * total.rise) if total.rise else rise / steps
        total.rise += (clipped - total.rise) / min(total.rises, 16)
    elif total.values and rise < 0:
        total.doubt += tuning.RISES_PER_RESTART if _restarted(total, value, steps) else tuning.RISES_PER_FALL
    total.stills += rise == 0
    if total.rises > _MEMORY:
        total.rises, total.doubt, total.stills = total.rises / 2, total.doubt / 2, total.stills / 2
    total.values, total.last, total.missed = total.values + 1, value, 0.0
    was = total.is_total
    total.is_total = total.values >= _FEWEST_VALUES and total.rises >= tuning.RISES_OF_A_TOTAL + total.doubt
    total.resolution = tuning.TICK_SCALE * total.tick * (total.is_total and total.stills > total.rises)
    return total.is_total != was
