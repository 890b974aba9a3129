"""What comes out: JSON-ready records, the table with a row for every event, and their Arrow schemas."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from isoline.kernels.arrays import Floats, Integers
from isoline.models.events.blocks import Block, Column
from isoline.models.events.cells import plain
from isoline.models.events.times import TIME
from isoline.models.frames import CAUSES

Record: TypeAlias = dict[str, Any]


_EPOCH = datetime(1970, 1, 1)
_OWN_FIELDS = frozenset(
    {"id", "key", "time", "n", "score", "p_value", "alarm", "ready", "late", "source", "row", "label"}
    | {"causes", "prediction", "probability", "decision"}
)

_TEXT, _COUNT, _NUMBER, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_NAMED = {"id": _TEXT, "key": _TEXT}
_SPAN = {"start_n": _COUNT, "end_n": _COUNT}
_SCORED = {**_NAMED, "time": TIME, "n": _COUNT, "score": _NUMBER, "p_value": _NUMBER}
_SCORED |= {"alarm": _FLAG, "ready": _FLAG, "late": _FLAG}
_SHARES = pa.list_(pa.struct({"category": _TEXT, "before": _NUMBER, "after": _NUMBER}))
_CHANGE = pa.struct(
    {"feature": _TEXT}
    | {f"{what}_{when}": _NUMBER for what in ("median", "spread", "missing") for when in ("before", "after")}
    | {"gained": _SHARES, "lost": _SHARES}
)

# Scores, alarms and predictions also have the carried columns: source, row, those under `keep`, and label.
SCHEMAS = {
    "scores": pa.schema(_SCORED),
    "alarms": pa.schema(_SCORED | {"causes": CAUSES}),
    "predictions": pa.schema(
        {
            **_NAMED,
            "time": TIME,
            "n": _COUNT,
            "prediction": _FLAG,
            "probability": _NUMBER,
            "decision": _NUMBER,
        }
        | {"ready": _FLAG, "late": _FLAG}
    ),
    "incidents": pa.schema(
        {**_NAMED, "kind": _TEXT, "status": _TEXT, "start": TIME, "end": TIME, **_SPAN}
        | {"count": _COUNT, "peak_score": _NUMBER, "causes": CAUSES, "outcome": _TEXT}
    ),
    "drift": pa.schema(
        {**_NAMED, "time": TIME, **_SPAN, "l2": _NUMBER, "threshold": _NUMBER, "p_value": _NUMBER}
        | {"drift": _FLAG, "onset": _FLAG, "early": _FLAG}
        | {
            "contributions": pa.list_(pa.struct({"feature": _TEXT, "share": _NUMBER})),
            "changes": pa.list_(_CHANGE),
        }
    ),
    "fits": pa.schema(
        {**_NAMED, "time": TIME, "n": _COUNT, "sigma": _NUMBER, "lam": _NUMBER, "level": _NUMBER}
        | {"support_size": _COUNT, "l2_change": _NUMBER}
    ),
    "rejected": pa.schema({"id": _TEXT, "source": _TEXT, "row": _COUNT, "reason": _TEXT, "record": _TEXT}),
}
RECORD_FIELDS = _OWN_FIELDS.union(*(schema.names for schema in SCHEMAS.values())).union(
    {"events", "alarms", "incidents", "drifts", "fits", "severity", "labels", "text"}
)


@lru_cache(maxsize=256)  # The records of a tick share their times.
def iso_time(micros: int | None) -> str | None:
    """Always the same width, so that the text sorts and any parser finds one format."""
    if micros is None:
        return None
    return (_EPOCH + timedelta(microseconds=micros)).isoformat(timespec="microseconds") + "Z"


def iso_times(micros: Integers) -> list[Any]:
    """`iso_time` of a whole array."""
    return np.datetime_as_string(micros.view("datetime64[us]"), timezone="UTC").tolist()


def record_id(stream: str, micros: int | None, n: int) -> str:
    """The time keeps ids apart when an expired key starts to count again."""
    return f"{stream}:{n}" if micros is None else f"{stream}:{n}:{micros}"


def carried_name(name: str) -> str:
    """A kept field's name in records: `id` becomes `input_id`, since records have an `id` of their own."""
    return f"input_{name}" if name in _OWN_FIELDS else name


class StreamName(NamedTuple):
    """What a model's records are filed under."""

    key: str
    stream: str  # the key, and its shard if there are several
    parts: Mapping[str, Any]  # each column, if the key is of several

    @property
    def heading(self) -> Record:
        return {"key": self.key, **self.parts}


@dataclass(slots=True)
class EventTable:
    """The answers for every event of a block. It becomes records or Arrow only when asked.

    Row i is event number `n[i]` of the stream `names[codes[i]]`.
    """

    names: list[StreamName]
    codes: Integers
    n: Integers
    block: Block
    answers: dict[str, np.ndarray]
    bands: Floats | None = None  # low, expected and high values, of shape (3, rows, features)

    def __len__(self) -> int:
        return len(self.n)

    @property
    def keys(self) -> list[str]:
        return [name.key for name in self.names]

    @property
    def first_n(self) -> int:
        return int(self.n[0])

    def take(self, rows: Integers | slice) -> "EventTable":
        block = self.block[rows] if isinstance(rows, slice) else self.block.take(rows)
        answers = {name: column[rows] for name, column in self.answers.items()}
        bands = None if self.bands is None else self.bands[:, rows]
        return EventTable(self.names, self.codes[rows], self.n[rows], block, answers, bands)

    def last_rows(self) -> tuple[Integers, Integers]:
        """The codes that have rows, and the last row of each."""
        last = np.full(len(self.names), -1)
        last[self.codes] = np.arange(len(self))
        return np.flatnonzero(last >= 0), last[last >= 0]

    def rows_of(self, codes: Integers, n: Integers) -> Integers:
        """The row with event `n[i]` of stream `codes[i]`. For events before the table: -1, -2 and so on."""
        order = np.argsort(self.codes, kind="stable")
        firsts = self.codes[order].searchsorted(codes)
        offsets = n - self.n[order[firsts]]
        return np.where(offsets < 0, offsets, order[firsts + np.maximum(offsets, 0)])

    def carried(self, fields: Mapping[str, str], rows: Integers) -> list[Record]:
        """For each of the rows, the carried columns that are the values of `fields`, under their keys."""
        columns = [map(plain, self.block.carried[name].take(rows).tolist()) for name in fields.values()]
        return [dict(zip(fields, cells, strict=True)) for _, *cells in zip(rows, *columns, strict=True)]

    def to_records(self, rows: Integers | None = None) -> list[Record]:
        """The records of the given rows, or of all."""
        rows = np.arange(len(self)) if rows is None else rows
        times = self.block.rows.times
        moments = [None] * len(rows) if times is None else times[rows].tolist()
        columns = {name: column[rows].tolist() for name, column in self.answers.items()}
        columns |= {
            name: [*map(plain, column.take(rows).tolist())] for name, column in self.block.carried.items()
        }
        names = map(self.names.__getitem__, self.codes[rows].tolist())
        return [
            {"id": record_id(name.stream, moment, n), **name.heading, "time": iso_time(moment), "n": n}
            | dict(zip(columns, cells, strict=True))
            for name, moment, n, *cells in zip(
                names, moments, self.n[rows].tolist(), *columns.values(), strict=True
            )
        ]

    def to_arrow(self) -> pa.RecordBatch:
        """The same fields as `to_records`, with the time as a timestamp."""
        times, names, codes = self.block.rows.times, self.names, self.codes
        if len(names) > len(self):  # A few rows were taken from a table of many keys.
            names, codes = [names[code] for code in codes.tolist()], np.arange(len(self))
        parts = [pa.array(self.n)] if times is None else [pa.array(self.n), pa.array(times)]
        streams = pa.array([name.stream for name in names], _TEXT).take(codes)
        columns = {
            "id": pc.binary_join_element_wise(streams, *(part.cast(_TEXT) for part in parts), ":"),
            "key": pa.array([name.key for name in names], _TEXT).take(codes),
            **{
                part: pa.array([name.parts[part] for name in names], _TEXT).take(codes)
                for part in self.names[0].parts
            },
            "time": pa.nulls(len(self), TIME) if times is None else parts[1].view(TIME),
            "n": parts[0],
        }
        others = self.answers | self.block.carried
        return pa.record_batch(columns | {name: arrow_column(column) for name, column in others.items()})


def arrow_column(column: Column | list[Any]) -> pa.Array:
    if isinstance(column, pa.Array):
        return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column
    try:
        return pa.array(column)
    except (pa.ArrowException, OverflowError):  # the values are of several types
        return pa.array([c if c is None or isinstance(c, str) else orjson.dumps(c).decode() for c in column])


@dataclass(slots=True)
class Output:
    """What one block gave: `table` has its scores or predictions, `records` the rest by kind.

    `rows` gives, for each record, the table's row that brought it out. Rejected records have none.
    """

    table: EventTable | None = None
    records: dict[str, list[Record]] = field(default_factory=dict)
    rows: dict[str, list[int]] = field(default_factory=dict)
    changed: set[int] = field(default_factory=set)  # the codes of the models whose size may have changed
    # For the roll call: each row's BEAT, and the (row, silence, end) of the gaps that keys found themselves.
    beats: np.ndarray | None = None
    gaps: list[tuple[int, Any, int]] = field(default_factory=list)
    rejected_rows: list[int] = field(default_factory=list)  # in the block as it was given

    def add(self, kind: str, row: int, record: Record) -> None:
        self.records[kind].append(record)
        self.rows[kind].append(row)

    def sort(self) -> None:
        """Put the records in the order of their rows, which does not depend on how blocks were cut."""
        for kind, rows in self.rows.items():
            if rows != sorted(rows):
                order, records = sorted(range(len(rows)), key=rows.__getitem__), self.records[kind]
                self.records[kind] = [records[i] for i in order]
                rows.sort()

    def tagged(self) -> Iterator[tuple[str, Record]]:
        for kind, records in self.records.items():
            for record in records:
                yield kind, record
