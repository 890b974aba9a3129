"""Whether a feature is normal, suspect, or at a new normal. That decides what it learns.

While it is suspect its forecast stands still, so a fault cannot hide itself. A run that outlasts the
patience becomes the new normal. The old one is remembered, and taken up again when the values return to it.
"""

from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import tuning

STAY, RECOVER, ACCEPT, RETURN = range(4)

REGIME = np.dtype(
    [
        ("run", "f8"),  # Suspect events in the current run; 0 while normal.
        ("calm", "f8"),  # By how many the normal events have lately outnumbered the suspect ones.
        ("back", "f8"),  # Events in a row that fit the former normal.
        ("began", "f8"),  # The stream's elapsed seconds when the last run began.
        ("former", "i8"),  # One of the four below.
    ]
)
# There is no former normal; we left it and may return; we returned from it; or both have proved normal.
NONE, LEFT, RETURNED_FROM, BOTH = range(4)


@internal
def is_suspect(regime: Any, surprise: float) -> bool:
    """It takes less surprise to stay suspect than to become so."""
    return surprise > (tuning.RELEASE_BELOW if regime.run and not regime.calm else tuning.SUSPECT_ABOVE)


@internal
def is_lasting(regime: Any) -> bool:
    """In a lasting change, one ordinary value does not show that it is over."""
    return regime.run >= tuning.ESTABLISHED and regime.calm < 2


@internal
def patience(limit: float, age: float) -> float:
    """How many events a run may last. An infinite `limit` stays infinite."""
    return limit if limit == np.inf else min(limit, max(tuning.PATIENCE_PER_AGE * age, 16.0))


@internal
def step(regime: Any, suspect: bool, fits_former: bool, events: float, seconds: float, now: float) -> int:
    """Count one event, and say what follows. A run is accepted after so many `events` or `seconds`."""
    if not suspect:
        regime.calm, regime.back = regime.calm + 1, 0.0
        if regime.run and regime.calm >= tuning.CALM_EVENTS:
            regime.run = 0.0
            return RECOVER
        return STAY
    calm = max(regime.calm - 1, 0.0) if regime.run else 0.0
    if not regime.run:
        regime.began = now
    regime.run, regime.calm, regime.back = regime.run + 1, calm, (regime.back + 1) * fits_former
    if regime.former == BOTH and fits_former:
        change = RETURN
    elif regime.former == LEFT and regime.back >= tuning.CALM_EVENTS:
        change, regime.former = RETURN, RETURNED_FROM
    elif regime.run >= events or (now - regime.began >= seconds and regime.run >= 3):
        change, regime.former = ACCEPT, BOTH if regime.former == RETURNED_FROM and fits_former else LEFT
    else:
        return STAY
    regime.run = regime.back = 0.0
    return change
