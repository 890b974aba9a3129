"""When the keys of a bounded input were sending. It tells a key that stopped early from the input's end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Integers

_LATEST_KEPT = 256
_MOST_STRAYS = 16  # distinct times, far beyond all others, that are taken for mistakes
_SPANS = pa.schema({"key": pa.string(), "first": pa.int64(), "last": pa.int64()})


@dataclass
class Coverage:
    """Each key's first and last time, and the latest times of all. Made `of` blocks, then merged."""

    spans: pa.Table
    latest: Integers

    @classmethod
    def of(cls, keys: Sequence[str], codes: Integers, times: Integers) -> Self:
        """Row i has the key `keys[codes[i]]`. The rows may be in any order."""
        first, last = np.full(len(keys), times.max()), np.full(len(keys), times.min())
        np.minimum.at(first, codes, times)
        np.maximum.at(last, codes, times)
        ordered = np.sort(times)  # far faster than np.unique
        distinct = ordered[np.append(ordered[1:] != ordered[:-1], True)]
        return cls(pa.table([keys, first, last], _SPANS.names), distinct[-_LATEST_KEPT:].copy())

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        parts = [cls(_SPANS.empty_table(), np.empty(0, np.int64)), *parts]
        by_key = pa.concat_tables(part.spans for part in parts).group_by("key", use_threads=False)
        spans = by_key.aggregate([("first", "min"), ("last", "max")]).select(["key", "first_min", "last_max"])
        latest = np.unique(np.concatenate([part.latest for part in parts]))
        return cls(spans.rename_columns(_SPANS.names), latest[-_LATEST_KEPT:])

    def end_after(self, time: int) -> int:
        """How long the keys that had started by `time` went on.

        Keys that start later do not count: they may be the next recording, or have a wrong clock.
        """
        firsts, reach = self._reach
        started = firsts.searchsorted(time, "right")
        return int(reach[started - 1]) if started else time

    @cached_property
    def _reach(self) -> tuple[Integers, Integers]:
        spans, end = self.spans.sort_by("first"), self.latest[-1:]
        if len(gaps := np.diff(self.latest)):
            leaps = np.flatnonzero(gaps > 16 * np.median(gaps))
            end = self.latest[[*leaps[leaps >= len(gaps) - _MOST_STRAYS], -1][0]]
        return spans["first"].to_numpy(), np.minimum(np.maximum.accumulate(spans["last"].to_numpy()), end)
