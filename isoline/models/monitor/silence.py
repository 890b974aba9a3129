"""A key that stops sending. kernels/time/rhythm.py learns when its next event is overdue."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from isoline.kernels.time.rhythm import NEVER
from isoline.models.monitor.coverage import Coverage
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import EventTable, Output, Record, StreamName, iso_time, record_id
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.state import State

_COUNTS_AND_LAST_BEAT = struct.Struct("<6q")  # the start of a PROGRESS record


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

    spec: MonitorSpec
    _kept: Record = {}  # noqa: RUF012 - the last event's kept fields; it is replaced, never changed

    @property
    def silent_at(self) -> int | None:
        silence = self._next_silence()
        return None if silence is None else silence.due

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
            records.append(self._closed(Silence(self.name, self._kept, n, start, due), due, "ended"))
        elif coverage and (silence := self._next_silence()) and (end := coverage.end_after(due)) > due:
            self._set_counts(reported_n=n)
            records += [silence.opened(), self._closed(silence, end, "ended")]
        return Output(records={"incidents": records})

    def get_state(self) -> State:
        return super().get_state() | {"kept": self._kept}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._kept = dict(state.get("kept", {}))

    @property
    def _follows_silence(self) -> bool:
        """A shard has a random share of its key's events, and so no rhythm."""
        return self.spec.silence and self.shard is None

    def _closed(self, silence: Silence, end: int, outcome: str = "recovered") -> Record:
        return silence.closed(end, outcome)

    def _next_silence(self) -> Silence | None:
        _, reported_n, _, n, start, due = _COUNTS_AND_LAST_BEAT.unpack_from(self._progress)
        is_expected = n > reported_n and due < NEVER and self._follows_silence
        return Silence(self.name, self._kept, n, start, due) if is_expected else None

    @classmethod
    def _note_silences(
        cls, processors: Sequence[Self], silences: list[Any], table: EventTable, output: Output
    ) -> None:
        fields = processors[0].spec.incident_fields
        for row, was_open, n, start, due, end in silences:
            key = processors[table.codes[row]]
            if was_open:
                output.add("incidents", row, key._closed(Silence(key.name, key._kept, n, start, due), end))
            elif key._follows_silence:
                silence = Silence(key.name, table.carried(fields, np.array([row]))[0], n, start, due)
                output.add("incidents", row, silence.opened())
                output.add("incidents", row, key._closed(silence, end))
                output.gaps.append((row, silence, end))
        if fields and output.beats is not None:
            codes, rows = table.last_rows()
            for code, kept in zip(codes.tolist(), table.carried(fields, rows), strict=True):
                processors[code]._kept = kept
