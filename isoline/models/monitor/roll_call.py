"""Notices the keys of a live fleet that have stopped, from the events of those that have not.

It holds a few numbers for each key and never needs a model, so a key's model may be on disk meanwhile.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.kernels.time.attendance import FLEET, IN_OUTAGE, MEMBER, PRESENT, SILENT, attend
from isoline.kernels.time.rhythm import NEVER
from isoline.models.monitor.records import EventTable, Output, Record, StreamName
from isoline.models.monitor.saved_specs import parsed_spec
from isoline.models.monitor.silence import Silence
from isoline.models.monitor.spec import EventSpec, MonitorSpec
from isoline.models.state import Saveable, State, reading_state

EVERY_KEY = "*"
_MEMBER_FIELDS = MEMBER.itemsize // 8
_SMALLEST_FLEET = 3
_SECOND = 1_000_000
_SHORTEST_DOWNTIME = 30  # seconds; less cannot explain a silence, which takes a minute


@dataclass
class _Outage:
    """Most keys stopped together. `start`, `due` and `keys` are as in a `Silence`."""

    start: int
    due: int
    keys: int
    opened_at: int  # on the fleet's clock
    missing: int  # how many keys are still away; 0 once it has closed


class RollCall(Saveable):
    """With `together`, most keys stopping at once is one incident, whose key is "*"."""

    def __init__(self, spec: EventSpec, together: bool = True) -> None:
        self.spec, self.together = spec, together
        self._is_on = isinstance(spec, MonitorSpec) and spec.silence
        self._keys: list[str | None] = []  # by place; None if the place is free
        self._places: dict[str, int] = {}
        self._free: list[int] = []
        self._kept: dict[int, Record] = {}
        self._members = np.zeros(0, MEMBER)
        self._fleets = np.array([(-NEVER, 0, 0, NEVER)], FLEET)
        self._fleet = self._fleets[0]
        self._outage: _Outage | None = None  # the latest
        self._waited = 0  # the length of the latest wait in which a key was missed

    def add(self, output: Output, behind: bool = False) -> None:
        """Take what `process_keys` gave, and put the silences of absent keys among its incidents.

        Say that you are `behind` while parts of the input may be read far ahead of others.
        """
        table, beats = output.table, output.beats
        if not self._is_on or table is None or beats is None:
            return
        places = self._enrol(table)[table.codes]
        self._withdraw_gaps(output)
        row = 0
        for end, gap, back in [*sorted(output.gaps, key=lambda gap: gap[0]), (len(table) - 1, None, 0)]:
            while row <= end:
                start = row
                row, is_back = attend(self._fleets, self._members, places, beats, row, end + 1, not behind)
                self._note_kept(table, places, start, row)
                if is_back:
                    for record in self._welcome_back(int(places[row]), int(beats[row]["time"])):
                        output.add("incidents", row, record)
                elif not behind and self._fleet["now"] > self._fleet["next_check"]:
                    for record in self._call(int(self._fleet["now"])):
                        output.add("incidents", row - 1, record)
            for record in self._judge_gap(int(places[end]), gap, back) if gap else ():
                output.add("incidents", end, record)
        output.sort()

    def is_due(self, seconds: float) -> bool:
        """Whether `wait` might give a record."""
        return bool(self._fleet["now"] + self._fleet["idle"] + seconds * _SECOND > self._fleet["next_check"])

    def wait(self, seconds: float) -> list[Record]:
        """No event came for this long, although we were reading."""
        is_due = self.is_due(seconds)
        self._fleet["idle"] += round(seconds * _SECOND)
        records = self._call(int(self._fleet["now"] + self._fleet["idle"])) if is_due else []
        if records or (self._members["status"] != PRESENT).any():
            self._waited = int(self._fleet["idle"])
        return records

    def was_down(self, seconds: float) -> None:
        """We were not reading for this long, so every key may have a gap as long."""
        if seconds >= _SHORTEST_DOWNTIME:
            members, length = self._members, round(seconds * _SECOND)
            members["excused"] = length + members["excused"] * (members["excused_n"] == members["n"])
            members["excused_n"] = members["n"]
            members["deadline"][members["deadline"] < NEVER] += length

    def forget(self, key: str) -> list[Record]:
        place = self._places.pop(key, None)
        if place is None:
            return []
        records = self._end_silence(place, self._own_time(place), "ended")
        self._keys[place], self._members[place] = None, 0
        self._kept.pop(place, None)
        self._free.append(place)
        return records

    def finish(self) -> list[Record]:
        """Close the silences that are still open, at the end of the input."""
        places = np.flatnonzero(self._members["status"] != PRESENT).tolist()
        return [each for place in places for each in self._end_silence(place, self._own_time(place), "ended")]

    def get_state(self) -> State:
        return {
            "spec": self.spec.model_dump_json(),
            "together": self.together,
            "keys": list(self._keys),
            "kept": list(self._kept.items()),
            "members": self._members[: len(self._keys)].view(np.int64).reshape(-1, _MEMBER_FIELDS).T.copy(),
            "fleet": self._fleet.tolist(),
            "outage": self._outage and vars(self._outage).copy(),
            "waited": self._waited,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with reading_state():
            return cls.restore(parsed_spec(MonitorSpec, state["spec"]), state)

    @classmethod
    def restore(cls, spec: EventSpec, state: State) -> Self:
        """Carry on from saved state, under a spec that may have changed."""
        with reading_state():
            self = cls(spec, bool(state["together"]))
            self._keys = [None if key is None else str(key) for key in state["keys"]]
            self._places = {key: place for place, key in enumerate(self._keys) if key is not None}
            self._free = [place for place, key in enumerate(self._keys) if key is None]
            self._kept = {int(place): dict(kept) for place, kept in state["kept"]}
            columns = np.array(state["members"].T, np.int64, order="C")
            self._members = columns.reshape(len(self._keys) * _MEMBER_FIELDS).view(MEMBER)
            self._fleets[0], self._waited = tuple(state["fleet"]), int(state["waited"])
            self._outage = state["outage"] and _Outage(**{k: int(v) for k, v in state["outage"].items()})
            return self

    def _enrol(self, table: EventTable) -> Integers:
        """Each code's place."""
        known = self._places
        places = np.array([known.get(name.key, -1) for name in table.names], np.int64)
        for code in np.flatnonzero(places < 0).tolist():
            if not self._free:
                self._free.append(len(self._keys))
                self._keys.append(None)
            key, place = table.names[code].key, self._free.pop()
            self._keys[place], known[key], places[code] = key, place, place
        if len(self._keys) > len(self._members):
            self._members = np.append(self._members, np.zeros(len(self._keys), MEMBER))
        return places

    def _note_kept(self, table: EventTable, places: Integers, start: int, end: int) -> None:
        if fields := self.spec.incident_fields:
            last = dict(zip(places[start:end].tolist(), range(start, end), strict=True))
            self._kept.update(zip(last, table.carried(fields, np.fromiter(last.values(), int)), strict=True))

    @staticmethod
    def _withdraw_gaps(output: Output) -> None:
        """Take out the silences that keys reported on their return, for `_judge_gap` to decide on."""
        if output.gaps:
            pairs = zip(output.rows["incidents"], output.records["incidents"], strict=True)
            others = [(row, record) for row, record in pairs if record["kind"] != "silence"]
            output.rows["incidents"] = [row for row, _ in others]
            output.records["incidents"] = [record for _, record in others]

    def _call(self, now: int) -> list[Record]:
        """Open a silence for each key whose deadline has passed."""
        members, records = self._members, []
        is_expected = (members["status"] == PRESENT) & (members["n"] > 0) & (members["deadline"] < NEVER)
        is_overdue = is_expected & (members["deadline"] < now) & self._is_on
        if self.together and is_overdue.any():
            records += self._find_outage(now, is_expected, is_overdue)
            is_expected &= members["status"] == PRESENT
        for place in np.flatnonzero(is_overdue & is_expected).tolist():
            members[place]["status"], members[place]["reported_n"] = SILENT, members[place]["n"]
            records.append(self._silence(place).opened())
        soonest = members["deadline"][is_expected & ~is_overdue].min(initial=NEVER)
        self._fleet["next_check"] = max(soonest, now + _SECOND)  # Each call looks at every key.
        return sorted(records, key=lambda record: (record["end"], record["key"]))

    def _find_outage(self, now: int, is_expected: Any, is_overdue: Any) -> list[Record]:
        members, outage, records = self._members, self._outage, []
        # Keys that stopped together become overdue one by one, so count those that are half way there.
        is_missing = is_expected & (now - members["heard"] > (members["deadline"] - members["heard"]) // 2)
        if outage and outage.missing:
            is_missing = is_overdue & (members["heard"] <= outage.opened_at)
            outage.missing += int(is_missing.sum())
        elif _is_most(count := int(is_missing.sum()), int(is_expected.sum())):
            first = members[np.flatnonzero(is_overdue)[0]]
            self._outage = _Outage(
                int(first["time"]), int(first["due"]), count, int(self._fleet["now"]), count
            )
            records.append(self._fleet_silence().opened())
        else:
            return []
        members["status"][is_missing], members["reported_n"][is_missing] = IN_OUTAGE, members["n"][is_missing]
        return records

    def _welcome_back(self, place: int, time: int) -> list[Record]:
        member = self._members[place]
        if time <= member["due"]:  # It never stopped. Its events were held up, and may be again.
            member["slack"] = 2 * max(self._fleet["now"] - member["heard"], self._waited)
        return self._end_silence(place, max(time, int(member["time"])), "recovered")

    def _end_silence(self, place: int, end: int, outcome: str) -> list[Record]:
        members, outage = self._members, self._outage
        status = members[place]["status"]
        if status != PRESENT:
            members[place]["status"], members[place]["deadline"] = PRESENT, NEVER
        if status == SILENT:
            return [self._silence(place).closed(end, outcome)]
        if status == PRESENT or outage is None:
            return []
        outage.missing -= 1
        if 2 * outage.missing >= outage.keys:
            return []
        # Most are back. The others get their usual time to follow, and then incidents of their own.
        outage.missing, away = 0, members["status"] == IN_OUTAGE
        deadlines = self._fleet["now"] + members["due"][away] - members["time"][away]
        members["status"][away], members["deadline"][away] = (
            PRESENT,
            deadlines if outcome == "recovered" else NEVER,
        )
        members["heard"][away] = self._fleet["now"]
        self._fleet["next_check"] = deadlines.min(initial=self._fleet["next_check"])
        return [self._fleet_silence().closed(end, outcome)]

    def _judge_gap(self, place: int, gap: Silence, back: int) -> list[Record]:
        """The records for a gap that a key reported on its return."""
        members, member, outage = self._members, self._members[place], self._outage
        is_excused = gap.n == member["excused_n"] and back - member["excused"] <= gap.due
        if gap.n <= member["reported_n"] or is_excused:
            return []
        if self.together:
            wait = gap.due - gap.start
            if outage and abs(gap.start - outage.start) <= wait:
                return []
            is_regular = (members["n"] > 0) & (members["due"] < NEVER)
            stops = members["time"], members["jumped_from"]
            is_alike = np.logical_or(
                *((gap.start - wait <= at) & (at <= gap.start + wait // 4) for at in stops)
            )
            count = int((is_regular & is_alike).sum())
            if _is_most(count, int(is_regular.sum())) and not (outage and outage.missing):
                self._outage = _Outage(gap.start, gap.due, count, int(self._fleet["now"]), 0)
                gap = self._fleet_silence()
        return [gap.opened(), gap.closed(back)]

    def _own_time(self, place: int) -> int:
        """What a silent key's clock would show now."""
        return int(max(self._fleet["latest"] + self._fleet["idle"], self._members[place]["due"]))

    def _silence(self, place: int) -> Silence:
        key, member = str(self._keys[place]), self._members[place]
        name = StreamName(key, key, self.spec.key_parts(key))
        return Silence(name, self._kept.get(place, {}), *member[["n", "time", "due"]].tolist())

    def _fleet_silence(self) -> Silence:
        assert self._outage is not None
        name = StreamName(EVERY_KEY, EVERY_KEY, dict.fromkeys(self.spec.key_fields))
        kept = dict.fromkeys(self.spec.incident_fields)
        return Silence(name, kept, 0, self._outage.start, self._outage.due, self._outage.keys)


def _is_most(count: int, keys: int) -> bool:
    return keys >= _SMALLEST_FLEET and 2 * count > keys
