"""What workers count while a job runs. Tallies merge, and their size does not grow with the rows."""

import heapq
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from isoline.models.monitor.incidents import severity
from isoline.models.monitor.records import Record
from isoline.models.monitor.totals import LABEL_TOTALS, TOTALS

_MAX_REASONS = 20
_TOP_INCIDENTS = 5
_VARYING = re.compile(r"'.*'|(?<!\w)\d+")


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    values: Counter[str] = field(default_factory=Counter)  # cells with a value, by column
    shards: Counter[str] = field(default_factory=Counter)  # by key, if the job has several
    reasons: dict[str, Record] = field(default_factory=dict)  # the first rejection of each kind, with a count
    incidents: list[Record] = field(default_factory=list)  # the worst
    files: list[tuple[str, str]] = field(default_factory=list)  # the kind of record, and the file's name

    def add_events(self, events: pa.RecordBatch, unreadable: int) -> None:
        self.counts.update(rows=len(events) + unreadable, readable=len(events))
        for name, column in zip(events.schema.names, events.columns, strict=True):
            nans = pc.is_nan(column).true_count if pa.types.is_floating(column.type) else 0
            self.values[name] += len(column) - column.null_count - nans

    def add(self, kind: str, record: Record) -> None:
        if kind == "keys":
            for total in filter(record.get, TOTALS + LABEL_TOTALS):
                self.counts[total] += record[total]
            self.counts["models"] += 1
            self.counts["unready_models"] += not record["ready"]
            if record["id"] != record["key"]:
                self.shards[record["key"]] += 1
        elif kind == "rejected":
            self.counts["rejected"] += 1
            first = {name: record[name] for name in ("reason", "source", "row")}
            self._add_reason(_VARYING.sub("", record["reason"]), first | {"count": 1})
        elif kind == "incidents" and record["status"] == "closed":
            self._add_incidents([record])

    def merge(self, other: Self) -> None:
        self.counts.update(other.counts)
        self.values.update(other.values)
        self.shards.update(other.shards)
        for kind, reason in other.reasons.items():
            self._add_reason(kind, reason)
        self._add_incidents(other.incidents)
        self.files += other.files

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        counters: dict[str, Any] = {name: Counter(content[name]) for name in ("counts", "values", "shards")}
        return cls(**content | counters)

    def _add_reason(self, kind: str, reason: Record) -> None:
        if known := self.reasons.get(kind):
            first = min(known, reason, key=lambda each: (each["source"] or "", each["row"] or 0))
            self.reasons[kind] = first | {"count": known["count"] + reason["count"]}
        elif len(self.reasons) < _MAX_REASONS:
            self.reasons[kind] = reason

    def _add_incidents(self, incidents: list[Record]) -> None:
        self.incidents = heapq.nlargest(
            _TOP_INCIDENTS,
            self.incidents + incidents,
            key=lambda each: (severity(each["peak_score"], each["count"]), each["id"]),
        )
