"""What comes out: JSON-ready records, the table with a row for every event, and their Arrow schemas."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from isoline.kernels.arrays import Integers
from isoline.models.events.blocks import Block, Column

Record: TypeAlias = dict[str, Any]

EARLIEST, LATEST = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6  # the years 1 to 9999

_EPOCH = datetime(1970, 1, 1)
_OWN_FIELDS = frozenset(
    {"id", "key", "time", "n", "score", "p_value", "alarm", "ready", "late", "source", "row", "label"}
    | {"causes", "prediction", "probability", "decision"}
)

TIME = pa.timestamp("us", "UTC")
_TEXT, _COUNT, _NUMBER, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_CAUSES = pa.list_(
    pa.struct(
        {"feature": _TEXT, "share": _NUMBER, "observed": _NUMBER, "expected": _NUMBER, "category": _TEXT}
    )
)
_NAMED = {"id": _TEXT, "key": _TEXT}
_SPAN = {"start_n": _COUNT, "end_n": _COUNT}
_SCORED = {**_NAMED, "time": TIME, "n": _COUNT, "score": _NUMBER, "p_value": _NUMBER}
_SCORED |= {"alarm": _FLAG, "ready": _FLAG, "late": _FLAG}

# Scores, alarms and predictions also have the carried columns: source, row, those under `keep`, and label.
SCHEMAS = {
    "scores": pa.schema(_SCORED),
    "alarms": pa.schema(_SCORED | {"causes": _CAUSES}),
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
        {**_NAMED, "status": _TEXT, "start": TIME, "end": TIME, **_SPAN}
        | {"count": _COUNT, "peak_score": _NUMBER, "causes": _CAUSES}
    ),
    "drift": pa.schema(
        {**_NAMED, "time": TIME, **_SPAN, "l2": _NUMBER, "p_value": _NUMBER, "drift": _FLAG, "early": _FLAG}
        | {"contributions": pa.list_(pa.struct({"feature": _TEXT, "share": _NUMBER}))}
    ),
    "fits": pa.schema(
        {**_NAMED, "time": TIME, "n": _COUNT, "sigma": _NUMBER, "lam": _NUMBER, "level": _NUMBER}
        | {"support_size": _COUNT, "l2_change": _NUMBER}
    ),
    "rejected": pa.schema({"id": _TEXT, "source": _TEXT, "row": _COUNT, "reason": _TEXT, "record": _TEXT}),
}
RECORD_FIELDS = _OWN_FIELDS.union(*(schema.names for schema in SCHEMAS.values()), {"kind", "outcome"}).union(
    {"events", "alarms", "incidents", "drifts", "fits", "severity", "labels", "text"}
)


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


def rejection(source: str | None, row: int | None, reason: str, text: str) -> Record:
    """The record of an unusable row, whose content is `text`."""
    digest = hashlib.blake2b(repr((source, row, text)).encode(), digest_size=12).hexdigest()
    return {"id": digest, "source": source, "row": row, "reason": reason, "record": text}


def carried_name(name: str) -> str:
    """A kept field's name in records: `id` becomes `input_id`, since records have an `id` of their own."""
    return f"input_{name}" if name in _OWN_FIELDS else name


def plain(value: Any) -> Any:
    """The value as JSON can hold it."""
    if isinstance(value, str):
        # Half a surrogate pair, which `json.loads` lets through, cannot be written as UTF-8.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist())
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {plain(str(name)): plain(item) for name, item in value.items()}
    return [*map(plain, value)] if isinstance(value, list | tuple) else str(value)


@dataclass(slots=True)
class EventTable:
    """A model's answer for every event of a block. It becomes records or Arrow only when asked."""

    key: str
    stream: str  # the key, and its shard if there are several
    first_n: int
    block: Block
    answers: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.block)

    def to_records(self, rows: Integers | None = None) -> list[Record]:
        """The records of the given rows, or of all."""
        rows = np.arange(len(self)) if rows is None else rows
        times = self.block.rows.times
        moments = [None] * len(rows) if times is None else times[rows].tolist()
        columns = {name: column[rows].tolist() for name, column in self.answers.items()}
        columns |= {
            name: [*map(plain, column.take(rows).tolist())] for name, column in self.block.carried.items()
        }
        return [
            {"id": record_id(self.stream, moment, n), "key": self.key, "time": iso_time(moment), "n": n}
            | dict(zip(columns, cells, strict=True))
            for moment, n, *cells in zip(
                moments, (rows + self.first_n).tolist(), *columns.values(), strict=True
            )
        ]

    def to_arrow(self) -> pa.RecordBatch:
        """The same fields as `to_records`, with the time as a timestamp."""
        size, times = len(self), self.block.rows.times
        n = pa.array(np.arange(self.first_n, self.first_n + size))
        parts = [n] if times is None else [n, pa.array(times)]
        columns = {
            "id": pc.binary_join_element_wise(self.stream, *(part.cast(_TEXT) for part in parts), ":"),
            "key": pa.repeat(self.key, size),
            "time": pa.nulls(size, TIME) if times is None else parts[1].view(TIME),
            "n": n,
        }
        others = self.answers | self.block.carried
        return pa.record_batch(columns | {name: _arrow(column) for name, column in others.items()})


def _arrow(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column
    try:
        return pa.array(column)
    except (pa.ArrowException, OverflowError):  # the values are of several types
        return pa.array([c if c is None or isinstance(c, str) else orjson.dumps(c).decode() for c in column])


@dataclass(slots=True)
class Output:
    """What one block of one key gave: `table` has its scores or predictions, `records` the rest by kind."""

    table: EventTable | None = None
    records: dict[str, list[Record]] = field(default_factory=dict)

    def tagged(self) -> Iterator[tuple[str, Record]]:
        for kind, records in self.records.items():
            for record in records:
                yield kind, record
