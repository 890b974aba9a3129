"""One key's part in a backtest: its incidents at every rate, its silences, and its labelled faults."""

import math

import numpy as np

from isoline.kernels.arrays import Flags, Floats, Integers
from isoline.kernels.time.clock import CLOCK, trusted_times
from isoline.models.events.cells import label_signs
from isoline.models.monitor.backtest import BacktestSpec
from isoline.models.monitor.incidents import IncidentTracker
from isoline.models.monitor.records import EventTable, Record


class Trial:
    """A moment is a time in microseconds or, if events have no time, an event's number."""

    def __init__(self, spec: BacktestSpec) -> None:
        self.spec = spec
        self._trackers = [IncidentTracker(rate) for rate in spec.rates]
        self._pages: list[list[list[int]]] = [[] for _ in spec.rates]
        self._silences: list[list[int]] = []
        self._faults: list[list[int]] = []
        self._in_fault = False
        self._clocks = np.zeros(1, CLOCK)
        self._span: list[int] = []

    def add(self, table: EventTable, urgencies: Floats, accepted: Flags) -> None:
        """The key's next events."""
        times = table.block.rows.times
        moments = table.n if times is None else times
        trusted = moments if times is None else trusted_times(self._clocks, times)
        self._span = [min([*self._span[:1], int(trusted.min())]), int(trusted[-1])]
        for rate, tracker, pages in zip(self.spec.rates, self._trackers, self._pages, strict=True):
            rows = np.flatnonzero(table.answers["score"] > -math.log10(rate))
            alarms = [
                {"id": "", "key": "", "n": int(table.n[row]), "time": int(moments[row]), "causes": []}
                | {name: table.answers[name][row] for name in ("score", "p_value")}
                for row in rows
            ]
            found = tracker.update(
                alarms, urgencies[rows].tolist(), table.n[accepted].tolist(), int(table.n[-1])
            )
            _note(pages, [record for _, record in found])
        if self.spec.label:
            self._add_faults(moments, label_signs(table.block.carried["label"], self.spec, {}) > 0)

    def add_silence(self, start: int, due: int, end: int) -> None:
        self._silences.append([start, due, end])

    def record(self, key: str) -> Record:
        """Ends the trial. An incident is its start, its page and its end."""
        for tracker, pages in zip(self._trackers, self._pages, strict=True):
            _note(pages, tracker.close())
        found = {"pages": self._pages, "silences": self._silences, "faults": self._faults}
        return {"key": key, "span": self._span} | found

    def _add_faults(self, moments: Integers, is_anomalous: np.ndarray) -> None:
        edges = np.flatnonzero(np.diff(is_anomalous, prepend=False, append=False)).reshape(-1, 2)
        faults = moments[edges - np.arange(2)].tolist()
        if self._in_fault and is_anomalous[0]:
            self._faults[-1][1] = faults.pop(0)[1]
        self._faults += faults
        self._in_fault = bool(is_anomalous[-1])


def _note(pages: list[list[int]], incidents: list[Record]) -> None:
    for incident in incidents:
        if incident["status"] == "open":
            pages.append([incident["start"], incident["end"], incident["end"]])
        else:
            pages[-1][-1] = incident["end"]
