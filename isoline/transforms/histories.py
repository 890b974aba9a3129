"""The totals and timelines of keys that were run together. Most keys of a fleet never need a timeline."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from isoline.models.history.timeline import Timeline
from isoline.models.history.worst import WorstKeys
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import EventTable, Output, Record


class KeyHistories:
    """Takes any number of outputs for one key, or one output for several."""

    def __init__(self, processors: list[KeyProcessor]) -> None:
        self.processors = processors
        for processor in processors:
            processor.keeps_bands = True
        self._table: EventTable | None = None
        self._records: dict[int, dict[str, list[Record]]] = defaultdict(dict)
        self._timelines = {0: Timeline(processors[0])} if len(processors) == 1 else {}
        # A quiet key has nothing to tell but its counts of events and fits.
        self._is_quiet = [len(processors) > 1 and not processors[0].spec.label] * len(processors)

    def add(self, output: Output) -> None:
        if len(self.processors) == 1:
            self._timelines[0].add(output)
        elif (table := output.table) is not None:
            self._table = table
            for kind, rows in output.rows.items():
                for code, record in zip(table.codes[rows].tolist(), output.records[kind], strict=True):
                    self.add_record(code, kind, record)

    def add_record(self, code: int, kind: str, record: Record) -> None:
        if len(self.processors) == 1:
            self._timelines[0].add(Output(records={kind: [record]}))
        else:
            self._records[code].setdefault(kind, []).append(record)
            self._is_quiet[code] &= kind == "fits" or (kind == "drift" and not record["drift"])

    def timelines(self) -> Iterator[Timeline]:
        return map(self._timeline, range(len(self.processors)))

    def totals(self) -> Iterator[Record]:
        """Each key's `Timeline.totals`."""
        blank = Timeline(self.processors[0]).totals()
        counts = zip(*map(self._count, (None, "ready", "late")), strict=True)
        for code, (key, (events, ready, late)) in enumerate(zip(self.processors, counts, strict=True)):
            if self._is_quiet[code]:
                fits = len(self._records.get(code, {}).get("fits", ()))
                own = {"id": key.stream, "events": events, "ready": ready, "late": late, "fits": fits}
                yield blank | key.heading | own
            else:
                yield self._timeline(code).totals() | key.heading

    def offer_to(self, worst: WorstKeys) -> None:
        quiet = Timeline(self.processors[0]).rank
        for code, processor in enumerate(self.processors):
            if not self._is_quiet[code] or worst.wants(quiet, processor.stream):
                worst.offer(self._timeline(code))

    def _count(self, flag: str | None) -> list[int]:
        if (table := self._table) is None:
            return [0] * len(self.processors)
        codes = table.codes[table.answers[flag]] if flag else table.codes
        return np.bincount(codes, minlength=len(self.processors)).tolist()

    def _timeline(self, code: int) -> Timeline:
        if code not in self._timelines:
            self._timelines[code] = Timeline(self.processors[code])
            self._timelines[code].add(Output(self._own_table(code), self._records.get(code, {})))
        return self._timelines[code]

    def _own_table(self, code: int) -> EventTable | None:
        if self._table is None:
            return None
        order, starts = self._rows_by_key
        own = self._table.take(order[starts[code] : starts[code + 1]])
        own.names, own.codes = [own.names[code]], np.zeros(len(own), np.int64)
        return own

    @cached_property
    def _rows_by_key(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._table is not None
        return np.argsort(self._table.codes, kind="stable"), np.cumsum([0, *self._count(None)])
