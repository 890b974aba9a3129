"""A key that stops sending. kernels/time/rhythm.py learns when its next event is overdue."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.kernels.time.rhythm import NEVER
from isoline.models.monitor.coverage import Coverage
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import EventTable, Output, Record, StreamName, iso_time, record_id
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.state import State

_COUNTS_AND_LAST_BEAT = struct.Struct("<6q")  # the start of a PROGRESS record
_NOTHING_KEPT: Sequence[Record] = ({}, {})


class Silence(NamedTuple):
    """No event followed event `n`, which came at `start`, by the time `due`."""

    name: StreamName
    kept: Record
    n: int
    start: int
    due: int
    keys: int = 0  # how many stopped, if it is the silence of a whole fleet

    def opened(self) -> Record:
        return self._record("open", self.due, None)

    def closed(self, end: int, outcome: str = "recovered") -> Record:
        return self._record("closed", end, outcome)

    def _record(self, status: str, end: int, outcome: str | None) -> Record:
        return {
            "id": f"{record_id(self.name.stream, self.start, self.n)}:silence",
            **self.name.heading,
            "kind": "silence",
            "status": status,
            "start": iso_time(self.start),
            "end": iso_time(end),
            "start_n": self.n,
            "end_n": self.n,
            "count": self.keys,
            "peak_score": 0.0,
            "causes": [],
            "outcome": outcome,
            **self.kept,
        }


class SilenceProcessor(KeyProcessor):
    """Adds silences to a key's incidents.

    A gap that ends within the data is found as the key comes back. For a key that does not come back, the
    caller has to say that time has passed: by `advance`, or by what it gives `finish`.
    """

    __slots__ = ("_kept",)

    spec: MonitorSpec
    _kept: Sequence[Record]  # the kept fields of the last two events

    @property
    def silent_at(self) -> int | None:
        _, reported_n, _, n, _, due = _COUNTS_AND_LAST_BEAT.unpack_from(self._progress)
        return due if n > reported_n and due < NEVER and self._follows_silence else None

    def advance(self, time: int) -> Output:
        silence = self._next_silence()
        if silence is None or time < silence.due:
            return Output()
        self._set_counts(reported_n=silence.n, is_silent=True)
        return Output(records={"incidents": [silence.opened()]})

    def finish(self, coverage: Coverage | None = None) -> Output:
        _, _, is_silent, n, start, due = _COUNTS_AND_LAST_BEAT.unpack_from(self._progress)
        records = []
        if is_silent:
            self._set_counts(is_silent=False)
            end = max(due, coverage.end_after(due)) if coverage else due
            records.append(self._closed(Silence(self.name, self._kept[-1], n, start, due), end, "ended"))
        elif coverage and (silence := self._next_silence()) and (end := coverage.end_after(due)) > due:
            self._set_counts(reported_n=n)
            records += [silence.opened(), self._closed(silence, end, "ended")]
        return Output(records={"incidents": records})

    def get_state(self) -> State:
        return super().get_state() | {"kept": self._kept}

    def _start(self) -> None:
        self._kept = _NOTHING_KEPT

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._kept = _NOTHING_KEPT
        if any(kept := state.get("kept", ())):
            before, last = kept
            self._kept = dict(before), dict(last)

    @property
    def _follows_silence(self) -> bool:
        """A shard has a random share of its key's events, and so no rhythm."""
        return self.spec.silence and self.shard is None

    def _closed(self, silence: Silence, end: int, outcome: str = "recovered") -> Record:
        return silence.closed(end, outcome)

    def _next_silence(self) -> Silence | None:
        *_, n, start, due = _COUNTS_AND_LAST_BEAT.unpack_from(self._progress)
        return None if self.silent_at is None else Silence(self.name, self._kept[-1], n, start, due)

    @classmethod
    def _note_silences(
        cls, processors: Sequence[Self], silences: list[Any], table: EventTable, output: Output
    ) -> None:
        if (times := table.block.rows.times) is None:
            return
        rows = np.array([silence[0] for silence in silences], np.int64)
        # A key's return is believed only at its next event, unless its silence is open already.
        is_confirming = [not was_open and times[row] != end for row, was_open, *_, end in silences]
        kept = cls._kept_of(
            processors, table, table.codes[rows], table.n[rows] - 1 - np.array(is_confirming, int)
        )
        for (row, was_open, n, start, due, end), before in zip(silences, kept, strict=True):
            key = processors[table.codes[row]]
            silence = Silence(key.name, before, n, start, due)
            if was_open:
                output.add("incidents", row, key._closed(silence, end))
            elif key._follows_silence:
                output.add("incidents", row, silence.opened())
                output.add("incidents", row, key._closed(silence, end))
                output.gaps.append((row, silence, end))
        if processors[0].spec.incident_fields:
            codes, rows = table.last_rows()
            last_two = (cls._kept_of(processors, table, codes, table.n[rows] - back) for back in (1, 0))
            for code, *both in zip(codes.tolist(), *last_two, strict=True):
                processors[code]._kept = both

    @staticmethod
    def _kept_of(
        processors: Sequence["SilenceProcessor"], table: EventTable, codes: Integers, n: Integers
    ) -> list[Record]:
        """The kept fields of events that are in the table, or at most two before it."""
        fields = processors[0].spec.incident_fields
        if not fields or not len(codes):
            return [{}] * len(codes)
        rows = table.rows_of(codes, n)
        inside = iter(table.carried(fields, rows[rows >= 0]))
        pairs = zip(codes.tolist(), rows.tolist(), strict=True)
        return [processors[code]._kept[row] if row < 0 else next(inside) for code, row in pairs]
