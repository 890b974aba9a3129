"""All that the report knows about one key, or about one shard of a key."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np

from isoline.models.history.steps import Steps, micros
from isoline.models.history.timeline import suspects
from isoline.models.monitor.incidents import severity
from isoline.models.monitor.records import Record

_NOTABLE_SHARE = 0.1
_STEPS_FOR_A_MEDIAN = 32
_LONGEST_ADDRESS = 200
_SHORTEST_SPAN = 1_000_000  # microseconds


@dataclass(slots=True, eq=False)
class Incident:
    stream: "Stream"
    kind: str
    status: str
    outcome: str | None
    start: str | None
    end: str | None
    start_n: int
    end_n: int
    alarms: int
    peak_score: float
    causes: list[Record]
    number: int = 0  # its place in the report's table

    @property
    def severity(self) -> float:
        return 0.0 if self.is_silence else severity(self.peak_score, self.alarms)

    @property
    def is_silence(self) -> bool:
        return self.kind == "silence"

    @property
    def address(self) -> str:
        """Its name in a link, which stays the same when the report is written again."""
        return f"after-{self.start_n}" if self.is_silence else str(self.start_n)

    @property
    def main_causes(self) -> list[Record]:
        return self.causes[:1] + [cause for cause in self.causes[1:] if cause["share"] >= _NOTABLE_SHARE]

    def extend(self, alarm: Record) -> None:
        self.end, self.end_n, self.alarms = alarm["time"], alarm["n"], self.alarms + 1
        self.peak_score = max(self.peak_score, alarm["score"])

    def median(self, feature: str) -> float | None:
        """The feature's median during the incident, if the history is fine enough there to tell."""
        steps, inside, length = self.stream.steps, self._steps(), self.end_n - self.start_n + 1
        if steps is None or feature not in steps.names or length < 3:
            return None
        values, weights = steps.feature(feature).first[inside], steps.counts[inside]
        order = values.argsort()[: np.count_nonzero(~np.isnan(values))]
        if len(values) < min(length, _STEPS_FOR_A_MEDIAN) or not len(order):
            return None
        below = weights[order].cumsum()  # A weighted np.quantile takes a tenth of the report's time.
        return float(values[order[below.searchsorted(below[-1] / 2)]])

    def worst_miss(self, feature: str) -> float:
        """How far the feature was above what was expected at the incident's worst moment, or NaN."""
        for cause in self.causes:
            if cause["feature"] == feature and None not in (cause["observed"], cause["expected"]):
                return cause["observed"] - cause["expected"]
        steps, inside = self.stream.steps, self._steps()
        if steps is None or inside.start == inside.stop:
            return np.nan
        own = steps.feature(feature)
        return float((own.first - own.expected)[inside][steps.peaks[inside].argmax()])

    def _steps(self) -> slice:
        steps = self.stream.steps
        # A live key that expired counts its events anew, and its history holds only the new ones.
        if steps is None or (steps.times is not None and self.end and micros([self.end]) < steps.times[0, 0]):
            return slice(0, 0)
        return slice(*steps.places[0].searchsorted([self.start_n, self.end_n + 1]))


class Fault(NamedTuple):
    """A run of events that are labelled anomalous. It is found if an incident overlaps it."""

    start: str | None
    end: str | None
    start_n: int
    end_n: int
    found: bool


class Alarm(NamedTuple):
    n: int
    time: str | None
    score: float
    causes: list[Record]


class DriftWindow(NamedTuple):
    n: int
    time: str | None
    l2: float
    drift: bool
    contributions: list[Record]
    threshold: float | None = None
    start_n: int = 0
    changes: Sequence[Record] = ()
    is_early: bool = False
    is_onset: bool = True

    @property
    def strength(self) -> float:
        """Its distance as a multiple of its bar. A verdict from the test of one feature counts as 1."""
        if not self.threshold:
            return self.l2
        return max(self.l2 / self.threshold, float(self.drift))


class Refit(NamedTuple):
    n: int
    sigma: float


@dataclass(eq=False)
class Stream:
    """A key whose history was not kept has `top_alarms` in place of `steps`."""

    key: str
    shard: int | None
    incidents: list[Incident] = field(default_factory=list)  # anomalies, the most severe first
    silences: list[Incident] = field(default_factory=list)
    windows: list[DriftWindow] = field(default_factory=list)
    refits: list[Refit] = field(default_factory=list)
    top_alarms: list[Alarm] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # the longest
    steps: Steps | None = None
    events: int | None = None
    ready: int | None = None
    alarms: int = 0
    found: int = 0
    missed: int = 0
    feature_count: int = 0

    @property
    def name(self) -> str:
        return self.key if self.shard is None else f"{self.key} (shard {self.shard})".lstrip()

    @property
    def address(self) -> str:
        """Its name in a link."""
        is_short = len(self.name) <= _LONGEST_ADDRESS
        return self.name if is_short else hashlib.blake2b(self.name.encode(), digest_size=12).hexdigest()

    @property
    def alarm_rate(self) -> float | None:
        return self.alarms / self.ready if self.ready else None

    @cached_property
    def drifts(self) -> list[DriftWindow]:
        return [window for window in self.windows if window.drift]

    @cached_property
    def onsets(self) -> list[DriftWindow]:
        """The first verdict on each change, the largest first."""
        firsts = [window for window in self.drifts if window.is_onset] or self.drifts[:1]
        return sorted(firsts, key=lambda window: -window.l2)

    @cached_property
    def suspects(self) -> list[str]:
        moved: Counter[str] = Counter()
        for window in self.drifts:
            moved.update({part["feature"]: part["share"] for part in window.contributions})
        return suspects([(incident.severity, incident.causes) for incident in self.incidents], moved)

    @property
    def urgency(self) -> tuple[float, int, int, int, int, str]:
        """Sorts the key that most needs a look first."""
        worst = self.incidents[0].severity if self.incidents else 0.0
        return -worst, -self.missed, -len(self.silences), -len(self.drifts), -self.alarms, self.name

    @cached_property
    def is_timed(self) -> bool:
        """Whether to draw against time. Events that all have about one time are drawn by their number."""
        if self.steps is not None:
            return self.steps.times is not None and bool(np.ptp(self.steps.times) >= _SHORTEST_SPAN)
        events: list[Alarm | DriftWindow] = [*self.top_alarms[:1], *self.windows[:1]]
        return any(event.time for event in events) or bool(self.silences)

    @cached_property
    def spacing(self) -> float:
        """How far one event usually is from the next on the axis."""
        if not self.is_timed:
            return 1
        return self.steps.spacing() / 1000 if self.steps else 0

    def place(self, time: str | None, n: int) -> float:
        """Where an event lies on the key's axis: its epoch milliseconds, or its number."""
        return int(micros([time])[0]) / 1000 if self.is_timed and time else n

    def span(self, run: Incident | Fault) -> list[float]:
        """From the start of the first event's step to the end of the last one's. A silence lies between."""
        start, end = self.place(run.start, run.start_n), self.place(run.end, run.end_n)
        if isinstance(run, Incident) and run.is_silence:
            return [min(start + self.spacing, end), end]
        return [start, max(start, end) + self.spacing]


def link(stream: Stream, incident: Incident | None = None) -> str:
    """The address within the page of a key, or of one of its incidents."""
    return "#" + urlencode({"key": stream.address} | ({"incident": incident.address} if incident else {}))
