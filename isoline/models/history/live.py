"""The history of a live job: timelines for a few keys, and the latest events of all.

A tick costs one hash for each key. Its table waits in memory, so that a key that opens an incident can be
followed from before it did. The rows of followed keys are picked out of many ticks at once.
"""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from isoline.kernels.arrays import Integers
from isoline.models.events.blocks import Block, join
from isoline.models.history.timeline import Timeline, incident_severity
from isoline.models.history.worst import SHOWN_KEYS, TIMELINES, shown_records
from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.records import EventTable, Output, Record
from isoline.models.monitor.spec import EventSpec

log = logging.getLogger(__name__)

_MOST_BYTES, _MOST_TICKS = 128_000_000, 1024
_SERIES, _LEAST_KEYS = 800, 12  # Keys with many features are followed in smaller numbers.
_SAVING_SHARE = 0.02  # of the running time


class _Tick(NamedTuple):
    table: EventTable  # with each row's key as its hash in `codes`
    size: int  # in bytes


class LiveHistory:
    """Writes the timelines into `folder`, and goes on from those that it finds there."""

    def __init__(self, spec: EventSpec, folder: Path) -> None:
        self._spec, self._path = spec, folder / TIMELINES
        self._timelines: dict[str, Timeline] = {}
        self._room = SHOWN_KEYS
        self._ticks: deque[_Tick] = deque()
        self._new_ticks = self._new_bytes = self._bytes = 0
        self._new_keys: dict[str, None] = {}
        self._records: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
        self._next_save, self._is_saved, self.is_due = 0.0, True, False
        self._saving: Iterator[None] | None = None
        self._load()

    def add(self, output: Output) -> None:
        self._is_saved = False
        for kind in "incidents", "drift":
            for record in output.records.get(kind, ()):
                if kind == "incidents" or record["drift"]:
                    self._records[record["key"]][kind].append(record)
        if (table := output.table) is None or not len(table):
            return
        keys = table.keys
        self._room = min(self._room, max(_SERIES // (len(table.block.rows.names) or 1), _LEAST_KEYS))
        if (free := self._room - len(self._timelines) - len(self._new_keys)) > 0:
            self._new_keys |= dict.fromkeys(islice((key for key in keys if key not in self._timelines), free))
        self._ticks.append(tick := _tick(table, np.fromiter(map(hash, keys), np.int64, len(keys))))
        self._new_ticks += 1
        self._new_bytes += tick.size
        self._bytes += tick.size
        if self._new_bytes > _MOST_BYTES // 4 or self._new_ticks >= _MOST_TICKS // 4:
            self._follow()
        while self._bytes > _MOST_BYTES or len(self._ticks) > _MOST_TICKS:
            self._bytes -= self._ticks.popleft().size

    def save(self, seconds: float = math.inf, force: bool = False) -> None:
        """Work on the file for about `seconds`. If `is_due`, begin one, unless the last is too recent."""
        started = time.monotonic()
        may_begin = self.is_due and self._saving is None and started >= self._next_save
        if (force or may_begin) and not self._is_saved:
            self._saving, self._next_save, self._is_saved, self.is_due = self._written(), started, True, False
        if self._saving is None:
            return
        for _ in self._saving:
            if time.monotonic() >= started + seconds:
                break
        else:
            self._saving = None
        self._next_save += (time.monotonic() - started) / _SAVING_SHARE

    def _written(self) -> Iterator[None]:
        """In small steps. A history that cannot be written does not stop the job."""
        self._follow()
        yield
        ranked = sorted(self._timelines.values(), key=lambda each: (each.rank, each.heading["id"]))
        lines: list[bytes] = []
        for record in shown_records(ranked):
            lines.append(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
            yield
        draft = self._path.with_name(f".{TIMELINES}")
        try:
            with draft.open("wb") as file:
                file.writelines(lines)
            draft.replace(self._path)
        except OSError as error:
            log.warning("the report's history cannot be written to %s: %s", self._path, error.strerror)

    def _load(self) -> None:
        try:
            for record in map(orjson.loads, self._path.read_bytes().splitlines()):
                self._start(record["key"]).resume(record)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, KeyError, TypeError):
            log.warning("the report's history in %s cannot be read, and starts afresh", self._path)
            self._timelines.clear()

    def _start(self, key: str) -> Timeline:
        self._timelines[key] = Timeline(class_for(self._spec)(self._spec, key))
        return self._timelines[key]

    def _follow(self) -> None:
        """Choose the keys to follow, and give them the rows and records that they have not had."""
        chosen, ticks = self._choose(), list(self._ticks)
        known = [key for key in chosen if key in self._timelines]
        self._timelines = {key: self._timelines[key] for key in known}
        tables: dict[str, list[EventTable]] = defaultdict(list)
        newest = ticks[len(ticks) - self._new_ticks :]
        for keys, among in (known, newest), ([key for key in chosen if key not in self._timelines], ticks):
            for key, table in _rows_of(keys, among):
                tables[key].append(table)
        for key in chosen:
            self._feed(key, tables[key], self._records.get(key, {}))
        self._new_ticks = self._new_bytes = 0
        self._new_keys.clear()
        self._records.clear()

    def _choose(self) -> list[str]:
        """Most places go to the worst incidents so far, and a quarter to those that are open or new."""
        worst = {key: timeline.severity for key, timeline in self._timelines.items()}
        worst |= dict.fromkeys(self._new_keys, 0.0)
        for key, records in self._records.items():
            worst[key] = max([worst.get(key, 0.0), *map(incident_severity, records.get("incidents", ()))])
        keys, lasting = sorted(worst, key=lambda key: -worst[key]), 3 * self._room // 4
        ongoing = {key for key, timeline in self._timelines.items() if timeline.has_open_incident}
        rest = sorted(keys[lasting:], key=lambda key: (key not in ongoing, key not in self._records))
        return (keys[:lasting] + rest)[: self._room]

    def _feed(self, key: str, tables: list[EventTable], records: dict[str, list[Record]]) -> None:
        timeline = self._timelines.get(key)
        for place, table in enumerate(tables, 1):
            # A key that expired counts its events from 1 again, and so starts a new timeline.
            firsts = np.flatnonzero(table.n == 1)
            if timeline is None or len(firsts):
                timeline = self._start(key)
            # After a crash, some events may come a second time.
            start = firsts[-1] if len(firsts) else table.n.searchsorted(timeline.last_n, "right")
            timeline.add(Output(table.take(slice(start, None)), records if place == len(tables) else {}))
        if timeline and not tables:
            timeline.add(Output(None, records))


def _tick(table: EventTable, hashes: Integers) -> _Tick:
    """Only what a timeline needs of the table."""
    rows, carried = table.block.rows, table.block.carried
    block = Block(replace(rows, categories={}), {"label": carried["label"]} if "label" in carried else {})
    answers = {name: column for name, column in table.answers.items() if name not in ("p_value", "decision")}
    kept = EventTable([], hashes[table.codes], table.n, block, answers, table.bands)
    arrays = [kept.codes, kept.n, kept.bands, rows.values, rows.times]
    arrays += [*answers.values(), *block.carried.values()]
    return _Tick(kept, sum(array.nbytes for array in arrays if array is not None))


def _rows_of(keys: list[str], ticks: list[_Tick]) -> Iterator[tuple[str, EventTable]]:
    """Each key's rows, in one table for each run of ticks with the same features."""
    by_hash = {hash(key): key for key in keys}
    wanted = np.array(sorted(by_hash), np.int64)
    for _, run in groupby((tick.table for tick in ticks if keys), lambda table: table.block.rows.names):
        picked = [table.take(np.flatnonzero(_is_among(table.codes, wanted))) for table in run]
        if not (picked := [table for table in picked if len(table)]):
            continue
        table = _joined(picked)
        order = np.argsort(table.codes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(table.codes[order])) + 1):
            yield by_hash[int(table.codes[rows[0]])], table.take(rows)


def _is_among(hashes: Integers, wanted: Integers) -> np.ndarray:
    return wanted[wanted.searchsorted(hashes) % len(wanted)] == hashes


def _joined(tables: list[EventTable]) -> EventTable:
    bands = [table.bands for table in tables if table.bands is not None]
    return EventTable(
        [],
        np.concatenate([table.codes for table in tables]),
        np.concatenate([table.n for table in tables]),
        join([table.block for table in tables]),
        {name: np.concatenate([table.answers[name] for table in tables]) for name in tables[0].answers},
        np.concatenate(bands, axis=1) if len(bands) == len(tables) else None,
    )
