"""One key's labels: its scores by class, and its faults, which are the runs of anomalous events."""

import math
from collections import Counter

import numpy as np

from isoline.kernels.arrays import Flags, Floats, Integers
from isoline.models.history.steps import Steps, micros
from isoline.models.monitor.records import Record, iso_times

MOST_FAULTS = 1000

_BINS_PER_UNIT = 512  # of log(1 + score): steps of 0.2%
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_START_N, _END_N, _START, _END, _FOUND = range(5)


class ScoresByClass:
    """A histogram of the scores of normal and of anomalous events."""

    def __init__(self) -> None:
        self._bins: tuple[Counter[int], Counter[int]] = Counter(), Counter()
        self._alarms = [0, 0]

    def add(self, signs: np.ndarray, scores: Floats, alarms: Flags) -> None:
        """`signs` is -1 for a normal event, +1 for an anomalous one, and 0 for one to leave out."""
        bins = (np.log1p(scores) * _BINS_PER_UNIT).astype(np.int64)
        for kind, sign in enumerate((-1, 1)):
            self._alarms[kind] += int(np.count_nonzero(alarms[signs == sign]))
            found, counts = np.unique(bins[signs == sign], return_counts=True)
            self._bins[kind].update(dict(zip(found.tolist(), counts.tolist(), strict=True)))

    def record(self) -> Record | None:
        normal, anomalous = self._bins
        if not (order := sorted(normal.keys() | anomalous.keys())):
            return None
        return {
            "score": [math.expm1(index / _BINS_PER_UNIT) for index in order],
            "normal": [normal[index] for index in order],
            "anomalous": [anomalous[index] for index in order],
            "false_alarms": self._alarms[0],
            "true_alarms": self._alarms[1],
        }


class Faults:
    """A fault is found if an incident overlaps it. All are counted, and the longest are kept to be drawn."""

    def __init__(self) -> None:
        self._runs = np.empty((0, 5), np.int64)
        self._dropped = self._dropped_found = 0

    def add(self, events: Steps, anomalous: Flags) -> None:
        firsts, ends = np.flatnonzero(np.diff(anomalous, prepend=False, append=False)).reshape(-1, 2).T
        places, times = events.places[0], events.places[0] if events.times is None else events.times[0]
        runs = np.array([places[firsts], places[ends - 1], times[firsts], times[ends - 1], 0 * firsts]).T
        if len(runs) and len(self._runs) and runs[0, _START_N] == self._runs[-1, _END_N] + 1:
            self._runs[-1, [_END_N, _END]], runs = runs[0, [_END_N, _END]], runs[1:]
        self._runs = np.vstack([self._runs, runs])

    def mark(self, start_n: int, end_n: int) -> None:
        """Note an incident that has closed."""
        self._runs[self._overlapping(start_n, end_n), _FOUND] = 1

    def trim(self, before_n: int) -> None:
        """Of the faults that ended before this event, and so can no longer be found, keep the longest."""
        dropped = self._by_length()[MOST_FAULTS:]
        dropped = dropped[self._runs[dropped, _END_N] < before_n]
        self._dropped += len(dropped)
        self._dropped_found += int(self._runs[dropped, _FOUND].sum())
        self._runs = np.delete(self._runs, dropped, axis=0)

    def longest(self, most: int) -> list[tuple[int, int]]:
        return [(start, end) for start, end, *_ in self._runs[self._by_length()[:most]].tolist()]

    def totals(self, open_spans: list[tuple[int, int]]) -> Record:
        found = self._dropped_found + int(self._found(open_spans).sum())
        return {"found": found, "missed": self._dropped + len(self._runs) - found}

    def listed(self, open_spans: list[tuple[int, int]], timed: bool) -> Record:
        """The longest faults in order, as parallel lists."""
        kept = np.sort(self._by_length()[:MOST_FAULTS])
        runs = self._runs[kept].T.copy()
        start, end = iso_times(runs[[_START, _END]]) if timed else [[None] * len(kept)] * 2
        places = {"start_n": runs[_START_N].tolist(), "end_n": runs[_END_N].tolist()}
        return places | {"start": start, "end": end, "found": self._found(open_spans)[kept].tolist()}

    @classmethod
    def from_record(cls, totals: Record, listed: Record) -> "Faults":
        faults = cls()
        times = [micros(listed[end]) if any(listed[end]) else listed[f"{end}_n"] for end in ("start", "end")]
        faults._runs = np.array([listed["start_n"], listed["end_n"], *times, listed["found"]], np.int64).T
        faults._dropped = totals["found"] + totals["missed"] - len(faults._runs)
        faults._dropped_found = totals["found"] - sum(listed["found"])
        return faults

    def _found(self, open_spans: list[tuple[int, int]]) -> Flags:
        found = self._runs[:, _FOUND].astype(bool)
        for span in open_spans:
            found[self._overlapping(*span)] = True
        return found

    def _overlapping(self, start_n: int, end_n: int) -> slice:
        runs = self._runs
        return slice(runs[:, _END_N].searchsorted(start_n), runs[:, _START_N].searchsorted(end_n, "right"))

    def _by_length(self) -> Integers:
        """The longest first. Those of one length are shuffled, so that the kept ones cover the whole run."""
        starts = self._runs[:, _START_N]
        return np.lexsort([starts * _GOLDEN_RATIO % 1, starts - self._runs[:, _END_N]])
