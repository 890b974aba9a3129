"""A run's records, gathered by key, with the key that most needs a look first."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from isoline.models.history.steps import Steps, micros
from isoline.models.monitor.records import Record
from isoline.pipeline.report.accuracy import Accuracy, LabelCounts
from isoline.pipeline.report.results import RunFolder
from isoline.pipeline.report.stream import Alarm, DriftWindow, Fault, Incident, Refit, Stream

MOST_KEYS = 1000

_MOST_ALARMS, _LEAST_ALARMS, _ALARMS_OF_ALL_KEYS = 1000, 20, 50_000
_MOST_CAUSES = 3


@dataclass(eq=False)
class Findings:
    """`streams` has every key with anything to show, and enough of the quiet ones to fill the list."""

    summary: dict[str, Any]
    streams: list[Stream]
    incidents: list[Incident]  # anomalies, the most severe first
    silences: list[Incident]  # the longest first
    accuracy: Accuracy | None
    is_classifier: bool
    is_live: bool

    @property
    def has_detector(self) -> bool:
        return self.summary["job"].get("detector") is not None

    @property
    def alarm_score(self) -> float | None:
        """None without a detector, and where the job set a density level in place of a rate."""
        asked = self.summary.get("alarm_rate_asked")
        return -math.log10(asked) if asked and self.has_detector else None

    @property
    def troubled_keys(self) -> int:
        return sum(bool(stream.incidents or stream.silences) for stream in self.streams)

    @cached_property
    def faults(self) -> tuple[int, int]:
        """How many labelled faults were found, and how many missed."""
        return sum(stream.found for stream in self.streams), sum(stream.missed for stream in self.streams)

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
        if (name := _name(record)) not in self:
            self[name] = Stream(*name)
        return self[name]


def _name(record: Record) -> tuple[str, int | None]:
    """An id starts with the key, and goes on with `#` and the shard if there are several."""
    key = record["key"]
    rest = record["id"][len(key) :]
    return key, int(rest[1:].partition(":")[0]) if rest.startswith("#") else None


def gather(results: RunFolder) -> Findings:
    streams, labels = _Streams(), LabelCounts()
    incidents = _incidents(streams, results)
    for record in results.records("drift"):
        streams.of(record).windows.append(_window(record))
    for record in results.records("timelines"):
        _add_history(streams.of(record), record)
    for record in results.records("keys"):
        labels.add(record)
        is_notable = record["alarms"] or any((record.get("faults") or {}).values())
        if is_notable or len(streams) < MOST_KEYS or _name(record) in streams:
            _add_totals(streams.of(record), record)
    if results.is_live or any(stream.steps is None for stream in streams.values()):
        _add_alarms(streams, incidents, results)
    for record in results.records("fits"):
        if stream := streams.of(record) if len(streams) < MOST_KEYS else streams.get(_name(record)):
            stream.refits.append(Refit(record["n"], record["sigma"]))
    anomalies = sorted((i for i in incidents if not i.is_silence), key=lambda i: (-i.severity, i.start_n))
    silences = sorted((i for i in incidents if i.is_silence), key=_seconds, reverse=True)
    for number, incident in enumerate(anomalies + silences, 1):
        incident.number = number
        (incident.stream.silences if incident.is_silence else incident.stream.incidents).append(incident)
    for stream in streams.values():
        stream.windows.sort(key=lambda window: window.n)
        stream.refits.sort()
    ranked = sorted(streams.values(), key=lambda stream: stream.urgency)
    kind = results.is_classifier, results.is_live
    return Findings(results.summary, ranked, anomalies, silences, labels.accuracy(), *kind)


def _seconds(silence: Incident) -> float:
    assert silence.start and silence.end
    return np.ptp(micros([silence.start, silence.end])) / 1e6


def _incidents(streams: _Streams, results: RunFolder) -> list[Incident]:
    """An incident has a record from when it opened and, unless it still goes on, one from when it closed."""
    latest: dict[tuple[str, str], Incident] = {}
    for record in results.records("incidents"):
        kind = record.get("kind", "anomaly")
        if record["status"] == "closed" or (kind, record["id"]) not in latest:
            # A silence that counts keys is that of a whole fleet, and belongs to none of them.
            is_shared = kind == "silence" and record["count"]
            latest[kind, record["id"]] = Incident(
                Stream(f"{record['count']:,} keys together", None) if is_shared else streams.of(record),
                kind,
                record["status"],
                record.get("outcome"),
                **{name: record[name] for name in ("start", "end", "start_n", "end_n", "peak_score")},
                alarms=record["count"],
                causes=record["causes"][:_MOST_CAUSES],
            )
    return list(latest.values())


def _window(record: Record) -> DriftWindow:
    moved = record["contributions"][:_MOST_CAUSES] if record["drift"] else []
    verdict = record["l2"] or 0.0, record["drift"], moved, record.get("threshold")
    change = record.get("changes", ())[:_MOST_CAUSES], record["early"], record.get("onset", True)
    return DriftWindow(record["end_n"], record["time"], *verdict, record["start_n"], *change)


def _add_totals(stream: Stream, totals: Record) -> None:
    stream.events, stream.ready, stream.alarms = totals["events"], totals["ready"], totals["alarms"]
    if faults := totals.get("faults"):
        stream.found, stream.missed = faults["found"], faults["missed"]


def _add_history(stream: Stream, timeline: Record) -> None:
    _add_totals(stream, timeline)
    if not timeline["events"]:
        return
    steps = Steps.from_record(timeline)
    stream.feature_count = timeline.get("feature_count", len(steps.names))
    stream.steps = steps if steps.times is None else replace(steps, times=_in_order(steps.times))
    if faults := timeline.get("longest_faults"):
        stream.faults = [*map(Fault, *(faults[name] for name in Fault._fields))]


def _in_order(times: np.ndarray) -> np.ndarray:
    """A live event that came late, or is dated in the future, is drawn where it arrived."""
    flat = times.T.ravel()
    flat = np.where(flat > flat[-20:].max(), flat.min(), flat)
    return np.maximum.accumulate(flat).reshape(-1, 2).T


def _add_alarms(streams: _Streams, incidents: list[Incident], results: RunFolder) -> None:
    """For the keys that have no history, and for incidents that have grown since they opened."""
    most = min(max(_ALARMS_OF_ALL_KEYS // max(results.summary["keys"], 1), _LEAST_ALARMS), _MOST_ALARMS)
    ongoing = {i.stream: i for i in incidents if i.status == "open" and not i.is_silence}
    for record in results.records("alarms"):
        stream = streams.of(record)
        if (incident := ongoing.get(stream)) and record["n"] > incident.end_n:
            incident.extend(record)
        if stream.steps is None:
            stream.alarms += stream.events is None
            stream.top_alarms.append(Alarm(record["n"], record["time"], record["score"], record["causes"]))
            if len(stream.top_alarms) > 2 * most:
                stream.top_alarms = _highest(stream.top_alarms, most)
    for stream in streams.values():
        stream.top_alarms = _highest(stream.top_alarms, most)


def _highest(alarms: list[Alarm], most: int) -> list[Alarm]:
    return heapq.nlargest(most, alarms, key=lambda alarm: (alarm.score, alarm.n))
