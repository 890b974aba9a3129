"""The few keys that a report draws. The timelines and models of all keys could outweigh the input."""

import bisect
import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from isoline.models.history.timeline import (
    MAX_BUCKETS,
    MOST_FEATURES,
    MOST_INCIDENTS,
    Timeline,
    incident_severity,
)
from isoline.models.monitor.records import Record

TIMELINES = "report-timelines.jsonl"
HISTORY_FOLDER = "history"  # holds a live job's timelines, within its output folder
SHOWN_KEYS = MOST_INCIDENTS  # so that every listed incident has its key's history
KEYS_IN_FULL = 20
KEYS_WITH_MODELS = 100
CLOSE_UPS_OF_ANY_KEY = 3


class Detail(NamedTuple):
    """How much of a key is drawn."""

    steps: int
    features: int


FULL, BRIEF = Detail(MAX_BUCKETS, MOST_FEATURES), Detail(250, 4)


class WorstKeys:
    """Holds the timelines that most need a look among those offered."""

    def __init__(self) -> None:
        self._kept: list[tuple[tuple[float, ...], str, Timeline]] = []

    def wants(self, rank: tuple[float, ...], stream: str) -> bool:
        return len(self._kept) < SHOWN_KEYS or (rank, stream) < self._kept[-1][:2]

    def offer(self, timeline: Timeline) -> None:
        entry = timeline.rank, timeline.heading["id"], timeline
        if self.wants(*entry[:2]):
            bisect.insort(self._kept, entry, key=lambda entry: entry[:2])
            del self._kept[SHOWN_KEYS:]

    def records(self) -> Iterator[tuple[tuple[float, ...], Record, bytes | None]]:
        """The rank, timeline and saved model of each key, the worst first."""
        records = shown_records([timeline for *_, timeline in self._kept])
        for place, ((rank, _, timeline), record) in enumerate(zip(self._kept, records, strict=True)):
            model = timeline.processor if place < KEYS_WITH_MODELS and record["ready"] else None
            yield rank, record, model.to_bytes() if model else None


def shown_records(timelines: Sequence[Timeline]) -> Iterator[Record]:
    """The records of timelines that come worst first, with no more detail than the page has room for."""
    severities = [[*map(incident_severity, timeline.incidents)] for timeline in timelines]
    least = min(heapq.nlargest(MOST_INCIDENTS, (each for key in severities for each in key)), default=0)
    for place, (timeline, own) in enumerate(zip(timelines, severities, strict=True)):
        listed = sum(each >= least for each in own)
        yield timeline.record(*FULL if place < KEYS_IN_FULL else BRIEF, max(listed, CLOSE_UPS_OF_ANY_KEY))
