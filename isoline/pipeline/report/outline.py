"""One key's scores and features in buckets of events, and how to make the buckets fewer."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.models.monitor.records import Record


@dataclass(frozen=True, eq=False)
class Outline:
    """`places` and `times` are (2, buckets): the first and last event of each bucket.

    Each feature is (3, buckets): its minimum, mean and maximum, or NaN.
    """

    places: Integers
    times: np.ndarray | None
    alarms: Integers
    peaks: Floats
    features: dict[str, Floats] = field(repr=False)

    def __len__(self) -> int:
        return len(self.alarms)

    @property
    def counts(self) -> Integers:
        return self.places[1] - self.places[0] + 1

    @classmethod
    def from_timeline(cls, record: Record, names: Iterable[str]) -> "Outline":
        """With the features in `names`, in that order."""
        buckets, features = record["buckets"], {feature["name"]: feature for feature in record["features"]}
        first = np.array(buckets["start_n"])
        return cls(
            np.array([first, first + buckets["count"] - 1]),
            None
            if buckets["start"][0] is None
            else np.array([moments(buckets[end]) for end in ("start", "end")]),
            np.array(buckets["alarms"]),
            np.array(buckets["max_score"], float),
            {
                name: np.array([features[name][part] for part in ("min", "mean", "max")], float)
                for name in names
            },
        )

    def merged(self, most: int) -> "Outline":
        """At most `most` buckets. Extremes survive, so that no spike is lost."""
        if len(self) <= most:
            return self
        firsts = np.arange(0, len(self), math.ceil(len(self) / most))
        lasts = np.append(firsts[1:], len(self)) - 1
        features = {}
        for name, (low, mean, high) in self.features.items():
            weights = np.where(np.isnan(mean), 0, self.counts)
            total = np.add.reduceat(weights, firsts)
            shares = weights / np.repeat(np.maximum(total, 1), lasts - firsts + 1)
            mean = np.where(total, np.add.reduceat(np.nan_to_num(mean) * shares, firsts), np.nan)
            features[name] = np.array([np.fmin.reduceat(low, firsts), mean, np.fmax.reduceat(high, firsts)])
        return Outline(
            np.array([self.places[0, firsts], self.places[1, lasts]]),
            None if self.times is None else np.array([self.times[0, firsts], self.times[1, lasts]]),
            np.add.reduceat(self.alarms, firsts),
            np.fmax.reduceat(self.peaks, firsts),
            features,
        )


def moments(times: Sequence[str]) -> np.ndarray:
    """The times of records, to the millisecond, which is as fine as a chart goes."""
    return np.array([time[:23] for time in times], "datetime64[ms]")
