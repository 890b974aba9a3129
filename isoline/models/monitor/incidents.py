"""A run of alarms is one incident: a record when it opens, and another when it closes."""

import copy
import math

from isoline.models.monitor.records import Record
from isoline.models.state import State

_ALARMS_TO_OPEN = 3
_SEVERE = 1e-3  # of the alarm rate: a p-value that opens an incident by itself
_MAX_CAUSES = 5


def severity(peak_score: float, count: int) -> float:
    """Rises with both depth and length, so that neither a blip nor a long murmur comes first."""
    return peak_score * math.sqrt(count)


class IncidentTracker:
    """Follows one key's alarms. `run` is the saved state of a run in progress."""

    def __init__(self, alarm_rate: float, run: State | None = None) -> None:
        # A false alarm then has about a 3% chance of being followed by another in time to join it.
        self.gap = round(min(max(0.03 / alarm_rate, 3), 30))
        self.severe = alarm_rate * _SEVERE
        self.run = copy.deepcopy(run)

    def update(self, alarms: list[Record], seen: int) -> list[Record]:
        """Take the alarms up to event number `seen`, and return the incidents that opened or closed."""
        records = []
        for alarm in alarms:
            records += self._close_if_quiet(alarm["n"] - 1)
            run = self._extend(alarm)
            if not run["open"] and (run["count"] >= _ALARMS_TO_OPEN or alarm["p_value"] < self.severe):
                run["open"] = True
                records.append(_record(run, "open"))
        return records + self._close_if_quiet(seen)

    def close(self) -> list[Record]:
        run, self.run = self.run, None
        return [_record(run, "closed")] if run and run["open"] else []

    def _close_if_quiet(self, seen: int) -> list[Record]:
        return self.close() if self.run and seen - self.run["end_n"] >= self.gap else []

    def _extend(self, alarm: Record) -> State:
        if self.run is None:
            self.run = {"id": alarm["id"], "key": alarm["key"], "start": alarm["time"], "start_n": alarm["n"]}
            self.run |= {"open": False, "count": 0, "peak_score": 0.0, "blame": {}}
        run = self.run
        run["end"], run["end_n"] = alarm["time"], alarm["n"]
        run["count"] += 1
        run["peak_score"] = max(run["peak_score"], alarm["score"])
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


def _record(run: State, status: str) -> Record:
    blame = sorted(run["blame"].values(), key=lambda entry: -entry[0])
    whole = sum(total for total, _, _ in blame) or 1.0
    return {
        "id": run["id"],
        "key": run["key"],
        "status": status,
        **{name: run[name] for name in ("start", "end", "start_n", "end_n", "count", "peak_score")},
        "causes": [cause | {"share": total / whole} for total, _, cause in blame[:_MAX_CAUSES]],
    }
