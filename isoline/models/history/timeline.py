"""A bounded outline of one key's events, from which a report can be drawn without the scores."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from isoline.models.events.cells import label_signs
from isoline.models.history.labels import Faults, ScoresByClass
from isoline.models.history.steps import CONTEXT, Steps, cuts, grid
from isoline.models.monitor.incidents import severity
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import EventTable, Output, Record
from isoline.models.monitor.totals import LABEL_TOTALS, TOTALS, add_totals

MAX_BUCKETS = 1000
MOST_FEATURES = 12
MOST_INCIDENTS = 200
FAULTS_IN_CLOSE_UP = 5

_EVENTS_THAT_WAIT, _TABLES_THAT_WAIT = 8192, 256


def incident_severity(incident: Record) -> float:
    return severity(incident["peak_score"], incident["count"])


def suspects(incidents: Sequence[tuple[float, list[Record]]], moved: Counter[str]) -> list[str]:
    """Features by their blame for incidents, given as severity and causes, and then for drift."""
    blame: Counter[str] = Counter()
    for weight, causes in incidents:
        for cause in causes:
            blame[cause["feature"]] += cause["share"] * weight
    worst = max(incidents, key=lambda incident: incident[0], default=(0, []))[1][:1]
    ranked = [name for name, _ in blame.most_common() + moved.most_common()]
    return list(dict.fromkeys([cause["feature"] for cause in worst] + ranked))


class Timeline:
    """Even steps over all of a key's events, and a step for each event around its worst incidents.

    Events wait until there are many, so a short key costs almost nothing unless its record is asked for.
    For a classifier, an alarm is a positive prediction and the score is its probability.
    """

    def __init__(self, processor: KeyProcessor) -> None:
        processor.keeps_bands = True
        self.processor: KeyProcessor | None = processor
        self.heading = {"id": processor.stream, "key": processor.key}
        self.severity = 0.0  # of the worst incident
        self.last_n = processor.seen
        self._spec, (self._verdict, self._score) = processor.spec, processor.headline
        self._totals = dict.fromkeys(TOTALS, 0)
        self._waiting: list[EventTable] = []
        self._steps: Steps | None = None
        self._open: dict[str, Record] = {}
        self._closed: list[Record] = []
        self._moved: Counter[str] = Counter()
        self._labels = (ScoresByClass(), Faults()) if self._spec.label else None

    def add(self, output: Output) -> None:
        table, records = output.table, output.records
        add_totals(self._totals, output, self._spec)
        for incident in records.get("incidents", ()):
            self._add_incident(incident)
        for window in records.get("drift", ()):
            if window["drift"]:
                self._moved.update({part["feature"]: part["share"] for part in window["contributions"]})
        if table is None or not len(table):
            return
        self._waiting.append(table)
        self.last_n = int(table.n[-1])
        if self.last_n - self._waiting[0].first_n >= _EVENTS_THAT_WAIT or self._waiting[_TABLES_THAT_WAIT:]:
            self._absorb()

    @property
    def rank(self) -> tuple[float, ...]:
        """The smallest is that of the key that most needs a look."""
        missed = (self._label_totals()["faults"] or {}).get("missed", 0) if self._labels else 0
        totals = self._totals
        return -self.severity, -missed, -totals["incidents"], -totals["drifts"], -totals["alarms"]

    @property
    def has_open_incident(self) -> bool:
        return bool(self._open)

    @property
    def incidents(self) -> list[Record]:
        """The worst incidents, the worst first. One that is open reaches to the latest event."""
        growing = [incident | {"end_n": self.last_n} for incident in self._open.values()]
        return heapq.nlargest(MOST_INCIDENTS, growing + self._closed, key=incident_severity)

    def totals(self) -> Record:
        """The key's counts and, with a label, its scores by class and its faults found and missed."""
        labels = self._label_totals() if self._labels else {"labels": None, "faults": None}
        return self.heading | self._totals | {"severity": self.severity} | labels

    def record(
        self, buckets: int = MAX_BUCKETS, features: int = MOST_FEATURES, incidents: int = MOST_INCIDENTS
    ) -> Record:
        """The totals and the steps, with the most blamed features, and close-ups of the worst incidents."""
        self._absorb()
        if (steps := self._steps) is None:
            return self.totals() | {"buckets": None, "features": []}
        names = [steps.names[row] for row in np.flatnonzero(~np.isnan(steps.readings.max).all(axis=1))]
        blamed = suspects([(incident_severity(each), each["causes"]) for each in self.incidents], self._moved)
        shown = [*dict.fromkeys([name for name in blamed if name in names] + names)][:features]
        outline = steps.with_features(shown).thinned(buckets, self._close_ups(incidents)).to_record()
        outline |= {"feature_count": len(names), "close_ups": self.incidents[:incidents]}
        if self._labels:
            outline["longest_faults"] = self._labels[1].listed(self._open_spans(), steps.times is not None)
        return self.totals() | outline

    def resume(self, record: Record) -> None:
        """Go on from this key's `record`. Scores by class start afresh."""
        self._totals = {name: record[name] for name in TOTALS + LABEL_TOTALS if name in record}
        self.severity = record["severity"]
        if record["buckets"]:
            self._steps = Steps.from_record(record)
            self.last_n = int(self._steps.places[1, -1])
            self._closed = [each for each in record["close_ups"] if each["status"] == "closed"]
            self._open = {each["id"]: each for each in record["close_ups"] if each["status"] == "open"}
        if self._labels and record["faults"] and "longest_faults" in record:
            self._labels = ScoresByClass(), Faults.from_record(record["faults"], record["longest_faults"])

    def _add_incident(self, incident: Record) -> None:
        self.severity = max(self.severity, incident_severity(incident))
        if incident["status"] == "open":
            self._open[incident["id"]] = incident
        else:
            self._open.pop(incident["id"], None)
            self._closed.append(incident)

    def _label_totals(self) -> Record:
        assert self._labels
        self._absorb()
        scores, faults = self._labels
        has_incidents = self._verdict == "alarm"
        return {
            "labels": scores.record(),
            "faults": faults.totals(self._open_spans()) if has_incidents else None,
        }

    def _open_spans(self) -> list[tuple[int, int]]:
        return [(start, self.last_n) for start, _ in _anomalies(self._open.values())]

    def _close_ups(self, incidents: int) -> list[tuple[int, int]]:
        spans = [(each["start_n"], each["end_n"]) for each in self.incidents[:incidents]]
        return spans + (self._labels[1].longest(FAULTS_IN_CLOSE_UP) if self._labels else [])

    def _absorb(self) -> None:
        """Turn the events that wait into steps."""
        tables, self._waiting = self._waiting, []
        parts = [Steps.of_events(table, self._verdict, self._score) for table in tables]
        if self._labels:
            self._add_labels(tables, parts)
        self._closed = heapq.nlargest(MOST_INCIDENTS, self._closed, key=incident_severity)
        if not parts:
            return
        new = Steps.joined(parts)
        if self._steps is None and len(new) <= MAX_BUCKETS:
            self._steps = new
            return
        first, last = int((self._steps or new).places[0, 0]), self.last_n
        places = [cuts(first, last, MAX_BUCKETS, self._close_ups(MOST_INCIDENTS) + self._open_spans())]
        # An incident may yet open, so the nearer past keeps the finer steps.
        reaches = CONTEXT << np.arange(1, max((last - first) // MAX_BUCKETS, 1).bit_length() + 1)
        places += [grid(last - reach, last, 2 * CONTEXT + 2) for reach in reaches.tolist()]
        starts = np.concatenate(places)
        new = new.cut_at(starts)  # First, so that joining copies little.
        self._steps = new if self._steps is None else Steps.joined([self._steps, new]).cut_at(starts)

    def _add_labels(self, tables: list[EventTable], parts: list[Steps]) -> None:
        assert self._labels
        scores, faults = self._labels
        for table, events in zip(tables, parts, strict=True):
            signs = label_signs(table.block.carried["label"], self._spec, {})
            scores.add(signs * table.answers["ready"], events.peaks, table.answers[self._verdict])
            if self._verdict == "alarm":
                faults.add(events, signs > 0)
        for span in _anomalies(self._closed):
            faults.mark(*span)
        faults.trim(min([self.last_n - _EVENTS_THAT_WAIT, *(start for start, _ in self._open_spans())]))


def _anomalies(incidents: Iterable[Record]) -> list[tuple[int, int]]:
    return [(each["start_n"], each["end_n"]) for each in incidents if each["kind"] != "silence"]
