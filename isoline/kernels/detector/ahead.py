"""In a fleet's tick no model is in the cache, so each feature is fetched while the one before is judged."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from isoline.kernels.compile.jit import subroutine
from isoline.kernels.compile.prefetch import address_of, prefetch, prefetch_array
from isoline.kernels.detector.cycles import DAY, SLOT, WEEK, slot_index
from isoline.kernels.detector.feature import FEATURE

_SELDOM_READ = ("recent", "former", "peaks", "weights")  # Two thirds of a feature.
_SLOT_BYTES = SLOT.itemsize


def _usual_words(kind: np.dtype, start: int = 0) -> Iterator[int]:
    """The offsets of the words that most events read."""
    for item in range(start, start + kind.itemsize, kind.base.itemsize):
        if kind.base.fields is None:
            yield item - item % 8
        for name, (field, offset, *_) in (kind.base.fields or {}).items():
            if name not in _SELDOM_READ:
                yield from _usual_words(field, item + offset)


_WORDS = np.unique([*_usual_words(FEATURE)])
_RUNS = tuple(
    (int(run[0]), 8 * len(run)) for run in np.split(_WORDS, np.flatnonzero(np.diff(_WORDS) > 8) + 1)
)


@subroutine
def fetch_feature(features: Any, sights: Any, cycles: Any, j: int, positions: tuple[float, float]) -> None:
    for start, size in _RUNS:
        prefetch(address_of(features[j:]) + start, size)
    prefetch_array(sights[j : j + 1])
    for cycle in (DAY, WEEK):
        if positions[cycle] == positions[cycle]:
            before = slot_index(cycle, math.floor(positions[cycle])) - 1
            prefetch(address_of(cycles[j:]) + before * _SLOT_BYTES, 3 * _SLOT_BYTES)
