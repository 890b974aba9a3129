"""Some events as named columns, with nested fields under dotted names, and the rows that cannot be used."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any, TypeAlias

import narwhals
import numpy as np
import orjson
import pyarrow as pa

from isoline.kernels.arrays import Floats, Integers
from isoline.models.events.cells import Cells, is_missing, objects, plain, text_of
from isoline.models.events.numbers import Notation, parse_numbers
from isoline.models.events.times import NO_TIME, parse_times

Wanted: TypeAlias = Callable[[str], bool]  # whether the field of this name is of any use
Dicts: TypeAlias = Sequence[Mapping[str, Any]]

SOURCE, ROW = "_source", "_row"  # the fields that say where an event came from
MAX_NESTING = 32
MAX_FIELDS = 2_000
_MAX_SHOWN_ROW, _MAX_SHOWN_CELL = 32_768, 2048  # characters, in the record of a rejected row
_MAX_CELLS = 5_000_000


class Fields(dict[str, Cells]):
    """A field that no event has is a column of nulls. `problems` has the first reason to reject each row."""

    def __init__(self, cells: Mapping[str, Cells], size: int) -> None:
        super().__init__(cells)
        self.size = size
        self.problems: dict[int, str] = {}

    def __missing__(self, name: str) -> Cells:
        return pa.nulls(self.size)

    def numbers(self, name: str, notation: Notation = Notation.PLAIN, unit: str = "") -> Floats:
        values, unusable = parse_numbers(self[name], notation, unit)
        for row, cell in self._texts(name, unusable).items():
            self.problems.setdefault(row, f"{name}: {cell!r:.80} is not a number{unit and f' in {unit}'}")
        return values

    def times(self, name: str, zone: str, style: str | None = None, may_be_missing: bool = False) -> Integers:
        micros = parse_times(self[name], zone, style)
        for row, cell in self._texts(name, np.flatnonzero(micros == NO_TIME)).items():
            if not is_missing(cell):
                self.problems.setdefault(row, f"{name}: {cell!r:.80} is not a time")
            elif not may_be_missing:
                self.problems.setdefault(row, f"{name}: the time is missing")
        return micros

    def reject(self, unusable: np.ndarray, reason: str) -> None:
        for row in np.flatnonzero(unusable).tolist():
            self.problems.setdefault(row, reason)

    def usable(self) -> Integers:
        return np.delete(np.arange(self.size), list(self.problems))

    def rejected(self) -> list[dict[str, Any]]:
        """The cells are given as text and by name, since a column's type and place depend on other rows."""
        rows = np.array(sorted(self.problems), np.int64)
        texts = {name: self._texts(name, rows) for name in sorted({*self, SOURCE, ROW})} if len(rows) else {}
        records = []
        for row in rows.tolist():
            event = {name: column[row] for name, column in texts.items() if column[row] is not None}
            source, place = event.pop(SOURCE, None), event.pop(ROW, "")
            text = orjson.dumps({name: _cut(cell, _MAX_SHOWN_CELL) for name, cell in event.items()}).decode()
            number = int(place) if place.isdecimal() and len(place) < 20 and int(place) < 2**63 else None
            records.append(rejection(source, number, self.problems[row], text))
        return records

    def _texts(self, name: str, rows: Integers) -> dict[int, Any]:
        if not len(rows):
            return {}
        cells = self[name]
        chosen = cells.take(rows) if isinstance(cells, pa.Array) else [cells[row] for row in rows]
        return dict(zip(rows.tolist(), text_of(chosen).tolist(), strict=True))


def rejection(source: str | None, row: int | None, reason: str, text: str) -> dict[str, Any]:
    """The record of an unusable row, whose content is `text`. It always fits a broker's message."""
    digest = hashlib.blake2b(repr((source, row, text)).encode(), digest_size=12).hexdigest()
    return {
        "id": digest,
        "source": source and _cut(source, _MAX_SHOWN_CELL),
        "row": row,
        "reason": _cut(reason, _MAX_SHOWN_CELL),
        "record": _cut(text, _MAX_SHOWN_ROW),
    }


def _cut(text: str, most: int) -> str:
    return plain(text if len(text) <= most else f"{text[: most // 2]}...{text[3 - most // 2 :]}")


def table_fields(table: Any, wanted: Wanted = lambda _: True) -> Fields:
    """Of a pandas, polars or Arrow table."""
    found = (field for name, cells in table_columns(table) for field in _flattened(str(name), cells))
    return Fields({name: cells for name, cells in found if wanted(name)}, len(table))


def table_columns(table: Any) -> Iterator[tuple[Any, Cells]]:
    if isinstance(table, pa.RecordBatch | pa.Table):
        for name, cells in zip(table.column_names, pa.table(table).columns, strict=True):
            yield name, cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        return
    for column in narwhals.from_native(table, eager_only=True).iter_columns():
        try:
            yield column.name, column.to_arrow()
        except (pa.ArrowException, OverflowError):  # mixed types, such as numbers with one word among them
            yield (
                column.name,
                [None if null else cell for cell, null in zip(column, column.is_null(), strict=True)],
            )


def index_columns(table: Any, time: Any, keys: Collection[str] = ()) -> dict[Any, Cells]:
    """The parts of a pandas index that are named as the time or a key. One of times needs no name."""
    index: Any = getattr(table, "index", None)
    found: dict[Any, Cells] = {}
    for level in map(index.get_level_values, range(index.nlevels)) if hasattr(index, "nlevels") else ():
        if level.name in keys:
            found[level.name] = level.tolist()
        elif level.dtype.kind == "M":
            found.setdefault(time, pa.array(level))
        elif time is not None and level.name == time:
            found[time] = level.tolist()
    return found


def _flattened(name: str, cells: Cells) -> Iterator[tuple[str, Cells]]:
    if isinstance(cells, pa.StructArray):
        for field, inner in zip(cells.type, cells.flatten(), strict=True):
            yield from _flattened(f"{name}.{field.name}", inner)
    else:
        yield name, cells


def dict_fields(events: Dicts, wanted: Wanted, whole: Collection[str] = ()) -> Iterator[Fields]:
    """The events in order, in as many parts as it takes: those with fields of their own make a huge table.

    Fields that are not `wanted` are left out only if there are too many. An object that is named in `whole`
    is a field too, beside the fields in it.
    """
    if not events:
        return
    if (cells := _columns(events, wanted, whole, "", 1)) is not None:
        yield Fields(cells, len(events))
    elif len(events) > 1:
        yield from dict_fields(events[: len(events) // 2], wanted, whole)
        yield from dict_fields(events[len(events) // 2 :], wanted, whole)
    else:
        fields = Fields({name: [events[0].get(name)] for name in (SOURCE, ROW)}, 1)
        fields.problems[0] = f"the row has more than {MAX_FIELDS:,} fields: name some under features"
        yield fields


def _columns(
    events: Dicts, wanted: Wanted, whole: Collection[str], prefix: str, depth: int
) -> dict[str, Cells] | None:
    """None if there would be too many."""
    names, columns = [*events[0]], None
    if (
        1 < len(names) <= MAX_FIELDS
        and {*map(type, events)} == {dict}
        and {*map(len, events)} == {len(names)}
    ):
        with suppress(KeyError):
            columns = [[*map(itemgetter(name), events)] for name in names]
    most = min(MAX_FIELDS, _MAX_CELLS // len(events))
    if columns is None:
        names = [*dict.fromkeys(chain.from_iterable(events))]
        if len(names) > most:
            objects = {name for event in events for name, cell in event.items() if isinstance(cell, dict)}
            if len(names := [name for name in names if name in objects or wanted(f"{prefix}{name}")]) > most:
                return None
        columns = [[event.get(name) for event in events] for name in names]
    fields: dict[str, Cells] = {}
    for name, column in zip(names, columns, strict=True):
        path, found = plain(f"{prefix}{name}"), {}
        if depth < MAX_NESTING and any(issubclass(kind, dict) for kind in {*map(type, column)}):
            inner = [cell if isinstance(cell, dict) else {} for cell in column]
            nested = _columns(inner, wanted, whole, f"{path}.", depth + 1)
            if nested is None or len(fields) + len(nested) > most:
                return None
            found = nested
            column = (
                column if path in whole else [None if isinstance(cell, dict) else cell for cell in column]
            )
        if not found or any(cell is not None for cell in column):
            found[path] = column
        for path, cells in found.items():  # One event may spell as "a.b" what another nests.
            fields[path] = merged(fields[path], cells) if path in fields else cells
    return fields


def merged(first: Cells, second: Cells) -> list[Any]:
    """Two spellings of one field."""
    return [
        other if cell is None else cell for cell, other in zip(objects(first), objects(second), strict=True)
    ]
