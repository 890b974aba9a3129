"""JSON Lines. Arrow parses a block whose fields are known; any other is read line by line, and teaches it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json

from isoline.kernels.arrays import Integers
from isoline.models.events.fields import MAX_FIELDS, MAX_NESTING, Wanted, dict_fields, table_fields
from isoline.pipeline.errors import JobError
from isoline.pipeline.limits import MAX_LINE_BYTES
from isoline.pipeline.read.chunk import Chunk, line_blocks, unreadable

_MIN_LINES_FOR_ARROW = 32
_MAX_KNOWN_FIELDS = 512


class Lines(NamedTuple):
    """Whole lines of one source, and the place of each: a line number, an offset or a message id."""

    source: str
    rows: Integers
    data: bytes

    @classmethod
    def of_messages(cls, source: str, rows: Sequence[int], messages: Sequence[bytes | None]) -> "Lines":
        # In JSON a line break is only white space. An empty message must be rejected, not skipped as blank.
        lines = [(message or b"").replace(b"\n", b" ").strip() or b"null" for message in messages]
        return cls(source, np.array(rows, np.int64), b"\n".join([*lines, b""]))


def read_json_lines(file: BinaryIO, source: str, encoding: str, wanted: Wanted) -> Iterator[Chunk]:
    parser, row = JsonLines(wanted), 1
    for block in line_blocks(file, encoding, "surrogateescape"):  # A stray byte costs only its own line.
        if row == 1 and block.lstrip().startswith(b"["):
            raise JobError("this is a JSON array: save one object per line, as `jq -c '.[]'` does")
        rows, names = np.arange(row, row := row + block.count(b"\n")), set[str]()
        for chunk in parser.parse(Lines(source, rows, block)):
            if len(names := names.union(chunk.columns)) > MAX_FIELDS:
                raise JobError(
                    f"more than {MAX_FIELDS:,} different fields: name the ones to use under features"
                )
            yield chunk


class JsonLines:
    """Skips blank lines and rejects bad ones. What it remembers between blocks changes only its speed."""

    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted
        self._schema: pa.Schema | None = None

    def parse(self, lines: Lines) -> Iterator[Chunk]:
        if self._schema is not None and len(lines.rows) >= _MIN_LINES_FOR_ARROW:
            with suppress(pa.ArrowException):
                return iter([self._by_arrow(lines)])
        return self._by_line(lines)

    def _by_arrow(self, lines: Lines) -> Chunk:
        """Raises unless each line is one object with known fields, or is empty."""
        octets = np.frombuffer(lines.data, np.uint8)
        ends = np.flatnonzero(octets == ord("\n"))
        starts = np.append(0, ends[:-1] + 1)
        filled = np.flatnonzero(ends > starts)
        if (octets[starts[filled]] != ord("{")).any() or (ends - starts).max() > MAX_LINE_BYTES:
            raise pa.ArrowInvalid
        # With no inference, neither deep nesting nor endless new fields reach Arrow's builders.
        table = pyarrow.json.read_json(
            pa.BufferReader(lines.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines.data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=self._schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
        if len(table) != len(filled):
            raise pa.ArrowInvalid
        return Chunk(lines.source, table_fields(table, self.wanted), lines.rows[filled])

    def _by_line(self, lines: Lines) -> Iterator[Chunk]:
        texts = lines.data.split(b"\n")
        events, places, rejected = [], [], []
        for place, text in enumerate(texts):
            if text.strip():
                try:
                    events.append(_load(text))
                    places.append(place)
                except ValueError as error:
                    rejected.append(unreadable(lines.source, lines.rows[place], str(error), text))
        if not events:
            yield Chunk(lines.source, {}, lines.rows[:0], rejected)
        for fields in dict_fields(events, self.wanted):
            part, places = places[: fields.size], places[fields.size :]
            for reason in fields.problems.values():  # It is one line, with too many fields.
                rejected.append(unreadable(lines.source, lines.rows[part[0]], reason, texts[part.pop()]))
            columns = {name: cells for name, cells in fields.items() if self.wanted(name) and part}
            if len(part) == len(events) >= _MIN_LINES_FOR_ARROW and len(fields) <= _MAX_KNOWN_FIELDS:
                self._learn(events)
            yield Chunk(lines.source, columns, lines.rows[part], rejected)
            rejected = []

    def _learn(self, events: list[dict[str, Any]]) -> None:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            fields = pa.infer_type(events)
            # Objects inside lists are not counted among the names.
            if len(str(fields)) < 64 * _MAX_KNOWN_FIELDS:
                self._schema = pa.schema(fields)


def _load(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than {MAX_LINE_BYTES >> 20} MB")
    too_deep = f"nested more than {MAX_NESTING} levels deep"
    try:
        event = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        try:
            event = json.loads(line.decode())  # Python's own writer leaves NaN and Infinity.
            orjson.dumps(event)
        except RecursionError:
            raise ValueError(too_deep) from None
        except (ValueError, TypeError):
            raise ValueError(f"not JSON: {error.msg} at character {error.pos + 1}") from None
    if not isinstance(event, dict):
        raise ValueError("not a JSON object")
    if line.count(b"{") + line.count(b"[") > MAX_NESTING and _is_deeper(event, MAX_NESTING):
        raise ValueError(too_deep)
    return event


def _is_deeper(value: Any, levels: int) -> bool:
    if type(value) not in (list, dict):
        return False
    return not levels or any(
        _is_deeper(item, levels - 1) for item in (value.values() if type(value) is dict else value)
    )
