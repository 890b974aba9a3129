"""JSON Lines. Arrow parses a block whose fields are known; any other is read line by line, and teaches it."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json

from isoline.models.monitor.records import Record
from isoline.pipeline.errors import JobError
from isoline.pipeline.limits import MAX_JSON_DEPTH, MAX_JSON_FIELDS, MAX_LINE_BYTES
from isoline.pipeline.read.chunk import Chunk, Wanted, flat_columns, line_blocks, unreadable

_MIN_LINES_FOR_ARROW = 32
_MAX_KNOWN_FIELDS = 512
_MAX_CELLS = 5_000_000  # Above the square of the limit on fields, or endless new ones would never reach it.
_NUMBERS = frozenset({int, float, bool})
_TOO_DEEP = f"nested more than {MAX_JSON_DEPTH} levels deep"


def read_json_lines(file: BinaryIO, source: str, encoding: str, wanted: Wanted) -> Iterator[Chunk]:
    parser, row = JsonLines(wanted), 1
    for block in line_blocks(file, encoding):
        if row == 1 and block.lstrip().startswith(b"["):
            raise JobError("this is a JSON array: save one object per line, as `jq -c '.[]'` does")
        while block:
            yield parser.parse(block, source, row, _MAX_CELLS)
            row, block = row + parser.lines, parser.rest


class JsonLines:
    """What it remembers between blocks changes only its speed."""

    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted
        self.lines, self.rest = 0, b""  # of the last block: the lines that were read, and those left
        self._schema: pa.Schema | None = None

    def parse(self, data: bytes, source: str, first_row: int, max_cells: float = math.inf) -> Chunk:
        """Read whole lines, the first of which is line `first_row` of `source`. Blank lines are skipped.

        Short lines that each have other fields make a huge table, so it stops at about `max_cells`.
        """
        data = data if data.endswith(b"\n") else data + b"\n"
        octets = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(octets == ord("\n"))
        starts = np.append(0, ends[:-1] + 1)
        self.lines, self.rest = len(ends), b""
        if self._schema is not None and len(ends) >= _MIN_LINES_FOR_ARROW:
            filled = np.flatnonzero(ends > starts)
            if (octets[starts[filled]] == ord("{")).all() and (ends - starts).max() <= MAX_LINE_BYTES:
                table = self._by_arrow(data)
                if table is not None and len(table) == len(filled):
                    return Chunk(source, flat_columns(table, self.wanted), filled + first_row)
        chunk = self._by_line(data, source, first_row, max_cells)
        self.rest = data[ends[self.lines - 1] + 1 :]
        return chunk

    def _by_arrow(self, data: bytes) -> pa.Table | None:
        # With no inference, neither deep nesting nor endless new fields reach Arrow's builders.
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=self._schema, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except pa.ArrowException:
            return None
        return table

    def _by_line(self, data: bytes, source: str, first_row: int, max_cells: float) -> Chunk:
        events, flat_events, rows = [], [], []
        rejected: list[Record] = []
        names: set[str] = set()
        wanted: list[str] = []
        for row, line in enumerate(data.split(b"\n"), first_row):
            if line.strip():
                try:
                    event = _load(line)
                    flat = _flatten(event) if line.count(b"{") > 1 or b"[" in line else event
                except ValueError as error:
                    rejected.append(unreadable(source, row, str(error), line))
                    continue
                events.append(event)
                flat_events.append(flat)
                rows.append(row)
                if not names.issuperset(flat):
                    wanted += [name for name in flat if name not in names and self.wanted(name)]
                    names.update(flat)
                if len(rows) * len(wanted) > max_cells:
                    self.lines = row - first_row + 1
                    break
        if len(wanted) > MAX_JSON_FIELDS:
            raise JobError(
                f"more than {MAX_JSON_FIELDS:,} different fields: name the ones to use under features"
            )
        if len(events) >= _MIN_LINES_FOR_ARROW and len(names) <= _MAX_KNOWN_FIELDS:
            self._learn(events)
        chunk = Chunk(source, {}, np.array(rows, np.int64), rejected)
        for name in wanted:
            cells: list[Any] = [flat.get(name) for flat in flat_events]
            chunk.columns[name] = column = column_of(cells)
            if pa.types.is_string(column.type) and _NUMBERS.intersection(map(type, cells)):
                numbers = [float(cell) if type(cell) in _NUMBERS else None for cell in cells]
                chunk.numbers[name] = pa.array(numbers)
        return chunk

    def _learn(self, events: list[dict[str, Any]]) -> None:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            fields = pa.array(events).type
            # Objects inside lists are not counted among the names.
            if len(str(fields)) < 64 * _MAX_KNOWN_FIELDS:
                self._schema = pa.schema(fields)


def _load(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than {MAX_LINE_BYTES >> 20} MB")
    try:
        event = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        try:
            event = json.loads(line.decode())  # Python's own writer leaves NaN and Infinity.
            orjson.dumps(event)
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None
        except (ValueError, TypeError):
            raise ValueError(f"not JSON: {error.msg} at character {error.pos + 1}") from None
    if not isinstance(event, dict):
        raise ValueError("not a JSON object")
    return event


def _flatten(event: dict[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    if depth > MAX_JSON_DEPTH:
        raise ValueError(_TOO_DEEP)
    flat: dict[str, Any] = {}
    for name, value in event.items():
        if type(value) is dict:
            flat |= _flatten(value, f"{prefix}{name}.", depth + 1)
        else:
            if type(value) is list:
                _check_depth(value, depth + 1)
            flat[prefix + name] = value
    return flat


def _check_depth(items: Any, depth: int) -> None:
    if depth > MAX_JSON_DEPTH:
        raise ValueError(_TOO_DEEP)
    for item in items:
        if type(item) in (list, dict):
            _check_depth(item.values() if type(item) is dict else item, depth + 1)


def column_of(cells: list[Any]) -> pa.Array:
    """Cells of one type keep it. Lists and mixtures become text."""
    kinds = set(map(type, cells)) - {type(None)}
    if (len(kinds) <= 1 and list not in kinds) or kinds == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells)
    return pa.array([*map(as_text, cells)], pa.string())


def as_text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    return orjson.dumps(cell, default=str).decode()
