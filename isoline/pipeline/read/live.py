"""JSON events from a source that has no end: lines of a growing file or a pipe, or a broker's messages."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Integers
from isoline.models.monitor.records import Record, rejection
from isoline.pipeline.errors import JobError
from isoline.pipeline.read.chunk import Chunk, unreadable
from isoline.pipeline.read.jsonlines import JsonLines
from isoline.pipeline.read.layout import Layout

Decoded: TypeAlias = tuple[pa.RecordBatch, list[Record]]  # the events, and the rows that cannot be read


class Lines(NamedTuple):
    """Whole lines of one source, and the place of each: a line number, an offset or a message id."""

    source: str
    rows: Integers
    data: bytes

    @classmethod
    def of_messages(cls, source: str, rows: Sequence[int], messages: Sequence[bytes | None]) -> "Lines":
        # In JSON a line break is only white space. An empty message must be rejected, not skipped as blank.
        lines = [
            message.replace(b"\n", b" ").strip() or b"null" if message else b"null" for message in messages
        ]
        return cls(source, np.array(rows, np.int64), b"\n".join([*lines, b""]))


class JsonDecoder:
    """No line can stop the stream: whatever is wrong with it, it comes back rejected."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._parser = JsonLines(layout.wanted)

    def decode(self, lines: Lines) -> Iterator[Decoded]:
        return map(self.layout.events, self.chunks(lines))

    def chunks(self, lines: Lines) -> Iterator[Chunk]:
        source, rows, data = lines
        try:
            chunk = self._parser.parse(data, source, 0)
        except JobError as error:  # too many different fields at once
            if len(rows) == 1:
                yield Chunk(source, {}, rows[:0], [unreadable(source, int(rows[0]), str(error), data[:-1])])
                return
            half = len(rows) // 2
            rest = data.split(b"\n", half)[-1]
            yield from self.chunks(Lines(source, rows[:half], data[: -len(rest)]))
            yield from self.chunks(Lines(source, rows[half:], rest))
            return
        chunk.rows = rows[chunk.rows]
        chunk.rejected = [
            rejection(source, int(rows[record["row"]]), record["reason"], record["record"])
            for record in chunk.rejected
        ]
        yield chunk
