"""A run of alarms with an urgent one in it is an incident: a record when it opens, another when it closes."""

import copy
import math
from collections.abc import Sequence

from isoline.models.monitor.records import Record
from isoline.models.state import State

_MAX_CAUSES = 5
_QUIET = 30  # Events with no alarm that close an incident.
_WORSE = 0.75  # A jump in urgency, over all of the incident so far, that opens a new one.
_SETTLING = 20  # Events after a page in which the fault may still be growing.


def severity(peak_score: float, count: int) -> float:
    """Rises with both depth and length, so that neither a blip nor a long murmur comes first."""
    return peak_score * math.sqrt(count)


class IncidentTracker:
    """Follows one key's alarms. `run` is the saved state of a run in progress."""

    def __init__(self, alarm_rate: float, run: State | None = None) -> None:
        # A false alarm then has about a 3% chance of being followed by another in time to join it.
        self.gap = round(min(max(0.03 / alarm_rate, 3), _QUIET))
        self._bar = -math.log10(alarm_rate)
        # Format 1 has no urgency, which is never above the score.
        self.run = run and {"urgency": run["peak_score"], "paged_n": 0, "accepted": False} | copy.deepcopy(
            run
        )

    def update(
        self, alarms: Sequence[Record], urgencies: Sequence[float], accepted: Sequence[int], seen: int
    ) -> list[tuple[int, Record]]:
        """Take the events up to number `seen`: the alarms, and the numbers at which a new normal began.

        Returns the incidents that opened or closed, each with the number of the event that brought it out.
        """
        found: list[tuple[int, Record]] = []
        later = list(reversed(accepted))
        for alarm, urgency in zip(alarms, urgencies, strict=True):
            n = alarm["n"]
            found += self._pass_until(n - 1, later)
            run = self.run
            if run and n > run["end_n"] + self.gap and urgency <= self._bar:
                continue  # It would keep the incident open for ever at a high alarm rate.
            if run and run["open"] and n >= run["paged_n"] + _SETTLING and urgency > run["urgency"] + _WORSE:
                found += [(n, record) for record in self.close("worsened")]
            run = self._extend(alarm, urgency)
            if not run["open"] and urgency > self._bar:
                run["open"], run["paged_n"] = True, n
                found.append((n, _record(run, "open", None)))
        return found + self._pass_until(seen, later)

    def close(self, outcome: str = "ended") -> list[Record]:
        run, self.run = self.run, None
        if not (run and run["open"]):
            return []
        return [_record(run, "closed", "accepted" if run["accepted"] and outcome != "worsened" else outcome)]

    def _pass_until(self, n: int, accepted: list[int]) -> list[tuple[int, Record]]:
        """Let events with no alarm go by. `accepted` is in falling order, and loses those that have."""
        run = self.run
        due = run["end_n"] + (_QUIET if run["open"] else self.gap) if run else 0
        while accepted and accepted[-1] <= n:
            if (moment := accepted.pop()) <= due and run:
                # What is worse than the new normal may be milder than the change to it was.
                run["accepted"], run["urgency"], run["paged_n"] = True, self._bar, moment
        return [(due, record) for record in self.close("recovered")] if run and n >= due else []

    def _extend(self, alarm: Record, urgency: float) -> State:
        if self.run is None:
            self.run = {"id": alarm["id"], "key": alarm["key"], "start": alarm["time"], "start_n": alarm["n"]}
            self.run |= {"open": False, "count": 0, "peak_score": 0.0, "blame": {}}
            self.run |= {"urgency": 0.0, "paged_n": 0, "accepted": False}
        run = self.run
        run["end"], run["end_n"] = alarm["time"], alarm["n"]
        run["count"] += 1
        run["peak_score"], run["urgency"] = (
            max(run["peak_score"], alarm["score"]),
            max(run["urgency"], urgency),
        )
        # A feature's blame adds up over the run; its values are those of its worst moment.
        for cause in alarm["causes"]:
            weight = cause["share"] * alarm["score"]
            total, worst, shown = run["blame"].get(cause["feature"], (0.0, -1.0, None))
            run["blame"][cause["feature"]] = (
                total + weight,
                max(weight, worst),
                cause if weight > worst else shown,
            )
        return run


def _record(run: State, status: str, outcome: str | None) -> Record:
    blame = sorted(run["blame"].values(), key=lambda entry: -entry[0])
    whole = sum(total for total, _, _ in blame) or 1.0
    return {
        "id": run["id"],
        "key": run["key"],
        "status": status,
        **{name: run[name] for name in ("start", "end", "start_n", "end_n", "count", "peak_score")},
        "causes": [cause | {"share": total / whole} for total, _, cause in blame[:_MAX_CAUSES]],
        "outcome": outcome,
    }
