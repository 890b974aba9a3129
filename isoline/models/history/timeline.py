"""A bounded outline of one key's events, from which a report can be drawn without the scores."""

import math
from itertools import compress
from typing import Any

import numpy as np

from isoline.models.events.cells import label_signs
from isoline.models.monitor.incidents import severity
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import EventTable, Output, Record, iso_times

MAX_BUCKETS = 1000
_BINS_PER_UNIT = 512  # of log(1 + score): steps of 0.2%
_NO_VALUES = np.array([np.nan, np.nan, 0, 0]).reshape(4, 1, 1)  # minimum, maximum, sum and count
_TOTALS = ("events", "ready", "late", "alarms", "incidents", "drifts", "fits")


class Timeline:
    """Buckets of equally many events, for a key that will have at most `total` more events.

    For a classifier, an alarm is a positive prediction and the score is its probability.
    """

    def __init__(self, processor: KeyProcessor, total: int) -> None:
        self.heading, self.first_n = {"id": processor.stream, "key": processor.key}, processor.seen + 1
        self.spec, (self.verdict, self.score) = processor.spec, processor.headline
        self.width = math.ceil(total / min(MAX_BUCKETS, 4 * math.sqrt(total)))
        self.size = math.ceil(total / self.width)
        self.totals = dict.fromkeys(_TOTALS, 0)
        self.times: np.ndarray | None = None
        self.alarms = np.zeros(self.size, np.int64)
        self.max_score = np.zeros(self.size)
        self.severity = 0.0  # of the worst incident
        self.features: dict[Any, int] = {}
        self.statistics = np.empty((len(_NO_VALUES), 0, self.size))
        self.bins: dict[int, list[int]] = {}  # normal and anomalous events with about this score
        self.labelled_alarms = [0, 0]

    def add(self, output: Output) -> None:
        table, records, totals = output.table, output.records, self.totals
        for incident in records.get("incidents", ()):
            totals["incidents"] += incident["status"] == "open"
            self.severity = max(self.severity, severity(incident["peak_score"], incident["count"]))
        totals["drifts"] += sum(record["drift"] for record in records.get("drift", ()))
        totals["fits"] += len(records.get("fits", ()))
        if table is None:
            return
        self._add_buckets(table)
        if "label" in table.block.carried:
            self._add_labels(table)
        totals["events"] += len(table)
        for total, answer in ("ready", "ready"), ("late", "late"), ("alarms", self.verdict):
            totals[total] += int(table.answers[answer].sum())

    def record(self) -> Record:
        """The key's totals, its buckets as parallel lists, and, with a label, its scores by class."""
        starts = np.arange(0, self.totals["events"], self.width)
        counts, size = np.minimum(self.width, self.totals["events"] - starts), len(starts)
        first, last = [[None] * size] * 2 if self.times is None else iso_times(self.times[:, :size])
        buckets = {
            "start_n": (starts + self.first_n).tolist(),
            "count": counts.tolist(),
            "start": first,
            "end": last,
            "alarms": self.alarms[:size].tolist(),
            "max_score": self.max_score[:size].tolist(),
        }
        low, high, total, count = self.statistics[:, :, :size]
        columns = zip(
            self.features, *map(_listed, (low, total / np.where(count, count, np.nan), high)), strict=True
        )
        features = [
            {"name": str(name), "min": lows, "mean": means, "max": highs}
            for name, lows, means, highs in compress(columns, count.any(axis=1))
        ]
        outline = {
            "severity": self.severity,
            "buckets": buckets,
            "features": features,
            "labels": self._labels(),
        }
        return self.heading | self.totals | outline

    def _add_buckets(self, table: EventTable) -> None:
        done, rows = self.totals["events"], table.block.rows
        buckets = np.arange(done // self.width, (done + len(table) - 1) // self.width + 1)
        starts = np.maximum(buckets * self.width - done, 0)
        self.alarms[buckets] += np.add.reduceat(table.answers[self.verdict], starts, dtype=np.int64)
        peaks = np.maximum.reduceat(table.answers[self.score], starts)
        self.max_score[buckets] = np.maximum(self.max_score[buckets], peaks)
        if rows.times is not None:
            if self.times is None:
                self.times = np.full((2, self.size), np.iinfo(np.int64).max)
            self.times[0, buckets] = np.minimum(self.times[0, buckets], rows.times[starts])
            self.times[1, buckets] = rows.times[np.append(starts[1:], len(rows)) - 1]
        places = [self.features.setdefault(name, len(self.features)) for name in rows.names]
        if new := len(self.features) - self.statistics.shape[1]:
            self.statistics = np.append(self.statistics, np.tile(_NO_VALUES, (1, new, self.size)), axis=1)
        low, high, total, count = self.statistics[:, :, buckets[0] : buckets[-1] + 1]
        columns = np.ascontiguousarray(rows.values.T)
        present = ~np.isnan(columns)
        low[places] = np.fmin(low[places], np.fmin.reduceat(columns, starts, axis=1))
        high[places] = np.fmax(high[places], np.fmax.reduceat(columns, starts, axis=1))
        total[places] += np.add.reduceat(np.where(present, columns, 0.0), starts, axis=1)
        count[places] += np.add.reduceat(present, starts, axis=1, dtype=np.int64)

    def _add_labels(self, table: EventTable) -> None:
        """Events in warm-up and those without a label are left out."""
        classes = label_signs(table.block.carried["label"], self.spec, {}) * table.answers["ready"]
        bins = (np.log1p(table.answers[self.score]) * _BINS_PER_UNIT).astype(np.int64)
        for kind, sign in enumerate((-1, 1)):
            self.labelled_alarms[kind] += int(table.answers[self.verdict][classes == sign].sum())
            found, counts = np.unique(bins[classes == sign], return_counts=True)
            for index, count in zip(found.tolist(), counts.tolist(), strict=True):
                self.bins.setdefault(index, [0, 0])[kind] += count

    def _labels(self) -> Record | None:
        if not self.bins:
            return None
        order = sorted(self.bins)
        return {
            "score": [math.expm1(index / _BINS_PER_UNIT) for index in order],
            "normal": [self.bins[index][0] for index in order],
            "anomalous": [self.bins[index][1] for index in order],
            "false_alarms": self.labelled_alarms[0],
            "true_alarms": self.labelled_alarms[1],
        }


def _listed(values: np.ndarray) -> list[list[float | None]]:
    cells = values.astype(object)
    cells[~np.isfinite(values)] = None
    return cells.tolist()
