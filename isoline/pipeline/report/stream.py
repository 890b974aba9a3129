"""All that the report knows about one key, or about one shard of a key."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from isoline.models.monitor.incidents import severity
from isoline.models.monitor.records import Record
from isoline.pipeline.report.outline import Outline

_NOTABLE_SHARE = 0.1


@dataclass(slots=True, eq=False)
class Incident:
    stream: "Stream"
    status: str
    start: str | None
    end: str | None
    start_n: int
    end_n: int
    alarms: int
    peak_score: float
    causes: list[Record]

    @property
    def severity(self) -> float:
        return severity(self.peak_score, self.alarms)

    @property
    def main_causes(self) -> list[Record]:
        return self.causes[:1] + [cause for cause in self.causes[1:] if cause["share"] >= _NOTABLE_SHARE]

    def extend(self, alarm: Record) -> None:
        self.end, self.end_n, self.alarms = alarm["time"], alarm["n"], self.alarms + 1
        self.peak_score = max(self.peak_score, alarm["score"])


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


class Refit(NamedTuple):
    n: int
    sigma: float


@dataclass(eq=False)
class Stream:
    """Without a timeline, it has `top_alarms` in place of `outline`. A live job gives no count of events."""

    key: str
    shard: int | None
    incidents: list[Incident] = field(default_factory=list)  # the most severe first
    windows: list[DriftWindow] = field(default_factory=list)
    refits: list[Refit] = field(default_factory=list)
    top_alarms: list[Alarm] = field(default_factory=list)
    outline: Outline | None = None
    events: int | None = None
    ready: int | None = None
    alarms: int = 0
    feature_count: int = 0

    def sort_incidents(self) -> None:
        self.incidents.sort(key=lambda incident: (-incident.severity, incident.start_n))

    @property
    def name(self) -> str:
        return self.key if self.shard is None else f"{self.key} (shard {self.shard})".lstrip()

    @property
    def alarm_rate(self) -> float | None:
        return self.alarms / self.ready if self.ready else None

    @cached_property
    def drifts(self) -> list[DriftWindow]:
        return [window for window in self.windows if window.drift]

    @cached_property
    def suspects(self) -> list[str]:
        """The features to look at first: the worst incident's, then by blame for incidents and drift."""
        blame: Counter[str] = Counter()
        for incident in self.incidents:
            for cause in incident.causes:
                blame[cause["feature"]] += cause["share"] * incident.severity
        moved: Counter[str] = Counter()
        for window in self.drifts:
            for part in window.contributions:
                moved[part["feature"]] += part["share"]
        worst = [cause["feature"] for incident in self.incidents[:1] for cause in incident.main_causes]
        return list(dict.fromkeys(worst + [name for name, _ in blame.most_common() + moved.most_common()]))

    @property
    def urgency(self) -> tuple[float, int, int, str]:
        """Sorts the key that most needs a look first."""
        worst = self.incidents[0].severity if self.incidents else 0.0
        return -worst, -len(self.drifts), -self.alarms, self.name
