"""Events wait in an inbox between refits, so that the reservoir itself changes only at a refit."""

import math
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.jit import internal
from isoline.kernels.sampling.geometry import storable
from isoline.kernels.sampling.reservoir import admit

# An entry begins with these two, goes on with what its model notes, and ends with the event's columns.
# INDEX counts events from the last merge, so that float32 can hold it.
INDEX, WEIGHT, NOTES = range(3)
INBOX = np.dtype(
    [
        ("seen", "i8"),  # Events learned.
        ("waiting", "i8"),  # Entries in use.
        ("refit_at", "i8"),
        ("threshold", "f8"),  # The reservoir's τ.
    ]
)


@internal
def is_full(inbox: Any, entries: Floats | Singles) -> bool:
    """A model must not `offer` an event while this holds."""
    return not 0 <= inbox.waiting < len(entries)


@internal
def offer(
    inbox: Any, entries: Floats | Singles, row: Floats, importance: float, seed: int, merged_at: int
) -> bool:
    """Returns whether the latest event was admitted, as the last entry in use."""
    weight = admit(1.0, importance, inbox.threshold, seed, inbox.seen)
    if not weight:
        return False
    entry, first = entries[inbox.waiting], entries.shape[1] - len(row)
    entry[INDEX], entry[WEIGHT] = inbox.seen - merged_at, weight
    for j in range(len(row)):
        entry[first + j] = storable(row[j]) if math.isfinite(row[j]) else math.nan
    inbox.waiting += 1
    return True


@internal
def repeats(row: Floats, last: Floats) -> bool:
    """Whether `row` is what `last` begins with; it is afterwards. An event is often learned once scored."""
    same = True
    for j in range(len(row)):
        same &= row[j] == last[j] or (math.isnan(row[j]) and math.isnan(last[j]))
        last[j] = row[j]
    return same
