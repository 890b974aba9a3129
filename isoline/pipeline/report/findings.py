"""A run's records, gathered by key, with the key that most needs a look first."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from isoline.models.monitor.records import Record
from isoline.pipeline.report.accuracy import Accuracy, LabelCounts
from isoline.pipeline.report.outline import Outline
from isoline.pipeline.report.results import RunFolder
from isoline.pipeline.report.stream import Alarm, DriftWindow, Incident, Refit, Stream

MOST_FEATURES = 12
_MOST_ALARMS, _LEAST_ALARMS, _ALARMS_OF_ALL_KEYS = 1000, 20, 50_000
_MOST_CAUSES = 3


@dataclass(eq=False)
class Findings:
    summary: dict[str, Any]
    streams: list[Stream]
    accuracy: Accuracy | None
    is_classifier: bool

    @property
    def alarm_score(self) -> float | None:
        """None for a classifier, and where the job set a density level in place of a rate."""
        asked = self.summary.get("alarm_rate_asked")
        return -math.log10(asked) if asked and not self.is_classifier else None

    @cached_property
    def incidents(self) -> list[Incident]:
        """The most severe first."""
        return sorted((i for stream in self.streams for i in stream.incidents), key=lambda i: -i.severity)

    @cached_property
    def main_causes(self) -> list[tuple[str, int]]:
        """Features, by the number of incidents in which they have the largest share."""
        return Counter(i.causes[0]["feature"] for i in self.incidents if i.causes).most_common()

    @property
    def quiet_alarm_rate(self) -> float | None:
        """The alarm rate outside incidents, which is the one to hold against the asked rate."""
        scored = self.summary["rows_scored"] - self.summary["rows_in_warm_up"]
        scored -= sum(incident.end_n - incident.start_n + 1 for incident in self.incidents)
        alarms = self.summary["alarms"] - sum(incident.alarms for incident in self.incidents)
        return alarms / scored if scored > 0 and alarms >= 0 else None


class _Streams(dict[tuple[str, int | None], Stream]):
    def of(self, record: Record) -> Stream:
        """An id starts with the key, and goes on with `#` and the shard if there are several."""
        key = record["key"]
        rest = record["id"][len(key) :]
        shard = int(rest[1:].partition(":")[0]) if rest.startswith("#") else None
        if (key, shard) not in self:
            self[key, shard] = Stream(key, shard)
        return self[key, shard]


def gather(results: RunFolder) -> Findings:
    streams, labels = _Streams(), LabelCounts()
    _add_incidents(streams, results)
    for record in results.records("drift"):
        moved = record["contributions"][:_MOST_CAUSES] if record["drift"] else []
        window = DriftWindow(record["end_n"], record["time"], record["l2"] or 0.0, record["drift"], moved)
        streams.of(record).windows.append(window)
    for record in results.records("fits"):
        streams.of(record).refits.append(Refit(record["n"], record["sigma"]))
    for record in results.records("keys"):
        stream = streams.of(record)
        stream.events, stream.ready, stream.alarms = record["events"], record["ready"], record["alarms"]
        if record["labels"]:
            labels.add(record["labels"])
    for stream in streams.values():
        stream.sort_incidents()
        stream.windows.sort(key=lambda window: window.n)
        stream.refits.sort()
    for record in results.records("timelines"):
        _add_outline(streams.of(record), record)
    if not streams or any(stream.outline is None for stream in streams.values()):
        _add_alarms(streams, results)
    ranked = sorted(streams.values(), key=lambda stream: stream.urgency)
    return Findings(results.summary, ranked, labels.accuracy(), results.is_classifier)


def _add_incidents(streams: _Streams, results: RunFolder) -> None:
    """An incident has a record from when it opened and, unless it still goes on, one from when it closed."""
    latest: dict[str, Incident] = {}
    for record in results.records("incidents"):
        if record["status"] == "closed" or record["id"] not in latest:
            fields = ("status", "start", "end", "start_n", "end_n", "peak_score")
            values = {name: record[name] for name in fields}
            causes = record["causes"][:_MOST_CAUSES]
            latest[record["id"]] = Incident(
                streams.of(record), alarms=record["count"], causes=causes, **values
            )
    for incident in latest.values():
        incident.stream.incidents.append(incident)


def _add_outline(stream: Stream, timeline: Record) -> None:
    names = [feature["name"] for feature in timeline["features"]]
    ranked = dict.fromkeys([name for name in stream.suspects if name in names] + names)
    stream.feature_count = len(names)
    if timeline["events"]:
        stream.outline = Outline.from_timeline(timeline, list(ranked)[:MOST_FEATURES])


def _add_alarms(streams: _Streams, results: RunFolder) -> None:
    """For the keys that have no timeline, and for incidents that have grown since they opened."""
    most = min(max(_ALARMS_OF_ALL_KEYS // max(results.summary["keys"], 1), _LEAST_ALARMS), _MOST_ALARMS)
    ongoing = {stream: i for stream in streams.values() for i in stream.incidents if i.status == "open"}
    for record in results.records("alarms"):
        stream = streams.of(record)
        if (incident := ongoing.get(stream)) and record["n"] > incident.end_n:
            incident.extend(record)
        if stream.outline is None:
            stream.alarms += stream.events is None
            stream.top_alarms.append(Alarm(record["n"], record["time"], record["score"], record["causes"]))
            if len(stream.top_alarms) > 2 * most:
                stream.top_alarms = _highest(stream.top_alarms, most)
    for stream in streams.values():
        stream.top_alarms = _highest(stream.top_alarms, most)
        stream.sort_incidents()


def _highest(alarms: list[Alarm], most: int) -> list[Alarm]:
    return heapq.nlargest(most, alarms, key=lambda alarm: (alarm.score, alarm.n))
