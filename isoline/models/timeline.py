"""A bounded outline of one key's events, from which a report can be drawn without the scores."""

import math
from typing import Any

import numpy as np

from isoline.models.cells import label_signs
from isoline.models.processor import KeyProcessor
from isoline.models.records import EventTable, Output, Record, iso_time

MAX_BUCKETS = 1000
_BINS_PER_UNIT = 512  # of log(1 + score): steps of 0.2%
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
        self.features: dict[Any, np.ndarray] = {}  # rows: minimum, maximum, sum, count
        self.bins: dict[int, list[int]] = {}  # normal and anomalous events with about this score
        self.labelled_alarms = [0, 0]

    def add(self, output: Output) -> None:
        table, records, totals = output.table, output.records, self.totals
        totals["incidents"] += sum(record["status"] == "open" for record in records.get("incidents", ()))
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
        first, last = [[None] * size] * 2 if self.times is None else self.times[:, :size].tolist()
        buckets = {
            "start_n": (starts + self.first_n).tolist(),
            "count": counts.tolist(),
            "start": [*map(iso_time, first)],
            "end": [*map(iso_time, last)],
            "alarms": self.alarms[:size].tolist(),
            "max_score": self.max_score[:size].tolist(),
        }
        features = [
            {
                "name": str(name),
                "min": _listed(low),
                "mean": _listed(total / np.where(n, n, np.nan)),
                "max": _listed(high),
            }
            for name, (low, high, total, n) in (
                (name, rows[:, :size]) for name, rows in self.features.items()
            )
            if n.any()
        ]
        return (
            self.heading | self.totals | {"buckets": buckets, "features": features, "labels": self._labels()}
        )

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
        for name, column in zip(rows.names, np.ascontiguousarray(rows.values.T), strict=True):
            if name not in self.features:
                self.features[name] = np.repeat([[np.nan], [np.nan], [0.0], [0.0]], self.size, axis=1)
            low, high, total, count = self.features[name]
            present = ~np.isnan(column)
            low[buckets] = np.fmin(low[buckets], np.fmin.reduceat(column, starts))
            high[buckets] = np.fmax(high[buckets], np.fmax.reduceat(column, starts))
            total[buckets] += np.add.reduceat(np.where(present, column, 0.0), starts)
            count[buckets] += np.add.reduceat(present, starts, dtype=np.int64)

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


def _listed(values: np.ndarray) -> list[float | None]:
    return (
        values.tolist() if np.isfinite(values).all() else np.where(np.isfinite(values), values, None).tolist()
    )  # type: ignore[call-overload]
