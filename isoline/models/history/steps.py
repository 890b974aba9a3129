"""A key's events as steps. A step is one event or a run of them, and keeps their extremes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.models.monitor.records import EventTable, Record, iso_times

CONTEXT = 64  # events on each side of a close-up's ends that keep a step each

_STEPS_IN_A_CLOSE_UP = 128
_MOST_BREAKS = 200
_PAUSE = 10  # usual spacings with no event


class Readings(NamedTuple):
    """Each part is (features, steps), with NaN where nothing is known."""

    min: Floats
    max: Floats
    first: Floats  # the value at the step's first event: a fair sample, which the extremes are not
    low: Floats  # the normal band, at its widest in the step
    expected: Floats  # at the step's first event
    high: Floats


@dataclass(frozen=True, eq=False)
class Steps:
    """`places` and `times` are (2, steps): the number and the microseconds of the first and last event."""

    places: Integers
    times: Integers | None
    alarms: Integers
    peaks: Floats
    names: tuple[str, ...]
    readings: Readings

    def __len__(self) -> int:
        return len(self.alarms)

    @property
    def counts(self) -> Integers:
        return self.places[1] - self.places[0] + 1

    @classmethod
    def of_events(cls, table: EventTable, verdict: str, score: str) -> "Steps":
        """A step for each event. It shares the table's values, and copies none."""
        rows, size = table.block.rows, len(table)
        values, bands = rows.values.T, table.bands
        bands = np.broadcast_to(np.nan, (3, *values.shape)) if bands is None else bands.transpose(0, 2, 1)
        return cls(
            np.broadcast_to(table.n, (2, size)),
            None if rows.times is None else np.broadcast_to(rows.times, (2, size)),
            table.answers.get(verdict, np.zeros(size, bool)),
            table.answers.get(score, np.zeros(size)),
            tuple(map(str, rows.names)),
            Readings(values, values, values, *bands),
        )

    @classmethod
    def joined(cls, parts: Sequence["Steps"]) -> "Steps":
        if len(parts) == 1:
            return parts[0]
        names = tuple(dict.fromkeys(name for part in parts for name in part.names))
        times = [part.times for part in parts if part.times is not None]
        readings = zip(*(part.with_features(names).readings for part in parts), strict=True)
        return cls(
            np.hstack([part.places for part in parts]),
            np.hstack(times) if len(times) == len(parts) else None,
            np.hstack([part.alarms for part in parts]),
            np.hstack([part.peaks for part in parts]),
            names,
            Readings(*map(np.hstack, readings)),
        )

    def with_features(self, names: Sequence[str]) -> "Steps":
        """These features, in this order. One that the steps lack is missing throughout."""
        if tuple(names) == self.names:
            return self
        known = {name: row for row, name in enumerate(self.names)}
        rows = np.array([known.get(name, -1) for name in names], int)
        blank = np.full((1, len(self)), np.nan)
        readings = Readings(*(np.vstack([part, blank])[rows] for part in self.readings))
        return replace(self, names=tuple(names), readings=readings)

    def feature(self, name: str) -> Readings:
        """One feature's row of each part."""
        row = self.names.index(name)
        return Readings(*(part[row] for part in self.readings))

    def cut_at(self, places: Integers) -> "Steps":
        """Merge steps, so that one starts only at each of the event numbers `places`, or after a break."""
        cuts = np.concatenate([[0], self.places[0].searchsorted(places), self.pauses(), self.holes()])
        firsts = np.unique(cuts[cuts < len(self)])
        if len(firsts) == len(self):
            return self
        lasts = np.append(firsts[1:], len(self)) - 1
        old = self.readings
        lowest, low = (np.fmin.reduceat(part, firsts, axis=1) for part in (old.min, old.low))
        highest, high = (np.fmax.reduceat(part, firsts, axis=1) for part in (old.max, old.high))
        return Steps(
            np.array([self.places[0, firsts], self.places[1, lasts]]),
            None if self.times is None else np.array([self.times[0, firsts], self.times[1, lasts]]),
            np.add.reduceat(self.alarms, firsts, dtype=np.int64),
            np.fmax.reduceat(self.peaks, firsts),
            self.names,
            Readings(lowest, highest, old.first[:, firsts], low, old.expected[:, firsts], high),
        )

    def thinned(self, most: int, spans: Iterable[tuple[int, int]]) -> "Steps":
        """At most `most` even steps, and finer ones around each span of event numbers."""
        return self.cut_at(cuts(int(self.places[0, 0]), int(self.places[1, -1]), most, spans))

    def spacing(self) -> int:
        """The usual microseconds from one event to a later one, or 0 if that is not known."""
        if self.times is None:
            return 0
        every = len(self) // 1000 | 1
        between = self.times[0, 1::every] - self.times[1, :-1:every]
        between = np.sort(between[between > 0])
        return int(between[(len(between) - 1) // 2]) if len(between) else 0

    def pauses(self) -> Integers:
        """The steps that follow the longest stretches with no event."""
        if self.times is None or not (spacing := self.spacing()):
            return np.empty(0, np.int64)
        between = self.times[0, 1:] - self.times[1, :-1]
        long = np.flatnonzero((between > _PAUSE * spacing) & (self.places[0, 1:] == self.places[1, :-1] + 1))
        return 1 + long[np.argsort(-between[long], kind="stable")[:_MOST_BREAKS]]

    def holes(self) -> Integers:
        """The steps that follow events which were not kept, as when a live job was killed."""
        return 1 + np.flatnonzero(self.places[0, 1:] > self.places[1, :-1] + 1)[-_MOST_BREAKS:]

    def to_record(self) -> Record:
        first, last = [[None] * len(self)] * 2 if self.times is None else iso_times(self.times)
        buckets = {"start_n": self.places[0].tolist(), "count": self.counts.tolist(), "start": first}
        buckets |= {"end": last, "alarms": self.alarms.astype(int).tolist(), "max_score": self.peaks.tolist()}
        columns = zip(self.names, *map(_listed, self.readings), strict=True)
        features = [dict(zip(("name", *Readings._fields), each, strict=True)) for each in columns]
        return {"buckets": buckets, "features": features}

    @classmethod
    def from_record(cls, record: Record) -> "Steps":
        buckets, features = record["buckets"], record["features"]
        first = np.array(buckets["start_n"])
        blank = [None] * len(first)
        parts = ([feature.get(part, blank) for feature in features] for part in Readings._fields)
        return cls(
            np.array([first, first + buckets["count"] - 1]),
            np.array([micros(buckets["start"]), micros(buckets["end"])]) if buckets["start"][0] else None,
            np.array(buckets["alarms"]),
            np.array(buckets["max_score"], float),
            tuple(feature["name"] for feature in features),
            Readings(*(np.array(part, float).reshape(-1, len(first)) for part in parts)),
        )


def cuts(first: int, last: int, most: int, spans: Iterable[tuple[int, int]]) -> Integers:
    """Where steps start: evenly from event `first` to `last`, and more finely around each span."""
    places = [grid(first, last, most)]
    for start, end in spans:
        length = end - start + 1
        places.append(grid(start - length, end + length + 1, 3 * _STEPS_IN_A_CLOSE_UP))
        places += [np.arange(edge - CONTEXT, edge + CONTEXT + 2) for edge in (start, end)]
    return np.concatenate(places)


def grid(first: int, last: int, most: int) -> Integers:
    """The starts of at most `most` steps. Their width is a power of two, so a wider grid needs no new cut.

    >>> grid(1, 20, 6).tolist()
    [1, 5, 9, 13, 17]
    """
    width = 1 << ((last - first) // (most - 1)).bit_length()
    return np.arange(first - (first - 1) % width, last + 1, width)


def micros(times: Sequence[str]) -> Integers:
    """The epoch microseconds of records' times."""
    return np.array([time.removesuffix("Z") for time in times], "datetime64[us]").view(np.int64)


def _listed(values: Floats) -> list[Any]:
    cells = values.astype(object)
    cells[~np.isfinite(values)] = None
    return cells.tolist()
