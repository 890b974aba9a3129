"""One key's part in a backtest: its incidents at every rate, its silences, and its labelled faults."""

import math

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.kernels.time.clock import CLOCK, trusted_times
from isoline.models.events.cells import label_signs
from isoline.models.monitor.backtest import BacktestSpec
from isoline.models.monitor.incidents import IncidentTracker
from isoline.models.monitor.records import EventTable, Record
from isoline.models.results import Scores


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

    def add_events(self, table: EventTable, rows: Integers) -> None:
        """The key's next rows in the table."""
        moments = _moments(table)[rows]
        trusted = moments if table.block.rows.times is None else trusted_times(self._clocks, moments)
        self._span = [min([*self._span[:1], int(trusted.min())]), int(trusted[-1])]
        if self.spec.label:
            self._add_faults(moments, label_signs(table.block.carried["label"].take(rows), self.spec, {}) > 0)

    def add_scores(self, table: EventTable, rows: Integers, scores: Scores, own: slice) -> None:
        """`own` is the part of `scores` that is for these rows of the table."""
        n, score = table.n[rows], scores.score[own]
        high = np.flatnonzero(score > -math.log10(self.spec.rates[0]))
        columns = n, _moments(table)[rows], score, scores.urgencies[own]
        alarms = [
            {"id": "", "key": "", "n": number, "time": time, "score": value, "urgency": urgency, "causes": ()}
            for number, time, value, urgency in zip(
                *(column[high].tolist() for column in columns), strict=True
            )
        ]
        accepted = n[scores.accepted[own]].tolist()
        for rate, tracker, pages in zip(self.spec.rates, self._trackers, self._pages, strict=True):
            alarms = [alarm for alarm in alarms if alarm["score"] > -math.log10(rate)]  # The rates fall.
            found = tracker.update(alarms, [alarm["urgency"] for alarm in alarms], accepted, int(n[-1]))
            _note(pages, [record for _, record in found])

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


def _moments(table: EventTable) -> Integers:
    return table.n if table.block.rows.times is None else table.block.rows.times


def _note(pages: list[list[int]], incidents: list[Record]) -> None:
    for incident in incidents:
        if incident["status"] == "open":
            pages.append([incident["start"], incident["end"], incident["end"]])
        else:
            pages[-1][-1] = incident["end"]
