"""CSV and its relatives. Every cell stays text here; `Layout` gives the columns their types."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from isoline.models.events.fields import Wanted, table_fields
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.source import Source
from isoline.pipeline.limits import MAX_LINE_BYTES
from isoline.pipeline.read.chunk import Chunk, line_blocks, unreadable
from isoline.pipeline.read.dialect import Dialect, find_dialect

Misfit: TypeAlias = pyarrow.csv.InvalidRow  # a row with another number of fields than the header

_TOTALS = ("total", "totals", "grand total", "sum")
_ENOUGH_ROWS = 8  # inside one quoted field, to be sure that its quote is a stray one


def read_csv(file: BinaryIO, source: str, options: Source, wanted: Wanted) -> Iterator[Chunk]:
    """Rows are numbered as a spreadsheet shows them: a row with a quoted line break counts once."""
    blocks = line_blocks(file, options.encoding)
    head = next(blocks, b"")
    dialect = find_dialect(head.decode(), options.delimiter, options.skip_rows)
    if dialect is None:
        if any(block.strip() for block in blocks):
            raise JobError("there is no header near the start of the file")
        return
    parser = CsvParser(source, dialect, wanted)
    first = head.split(b"\n", dialect.lines_before_data)[-1]
    for block, following in pairwise(chain([first], blocks, [None])):
        yield from parser.feed(block or b"", is_last=following is None)


class CsvParser:
    """`dialect`, `row` and `unfinished` are all that it remembers between blocks."""

    def __init__(self, source: str, dialect: Dialect, wanted: Wanted) -> None:
        self.source, self.dialect, self.wanted = source, dialect, wanted
        self.row = dialect.lines_before_data + 1
        self.unfinished = b""  # the start of a row whose quoted field goes on in the next block

    def feed(self, block: bytes, is_last: bool = False) -> Iterator[Chunk]:
        """The rows that end in this block of whole lines."""
        data, self.unfinished = self.unfinished + block, b""
        table, misfits = self._split(data)
        if len(table) + len(misfits) == data.count(b"\n") + 1 and not self._may_have_headings(table, misfits):
            yield self._chunk(table, misfits, {}, is_last)
        else:
            yield from self._by_line([line + "\n" for line in data.decode().split("\n")], is_last)

    def _may_have_headings(self, table: pa.Table, misfits: list[Misfit]) -> bool:
        dialect = self.dialect
        if dialect.comments and pc.any(pc.starts_with(table.column(0), "#")).as_py():
            return True
        if any(pc.any(pc.is_in(table[name], pa.array(dialect.words))).as_py() for name in dialect.words[:2]):
            return True
        return any(map(dialect.under, dialect.reader(misfit.text for misfit in misfits)))

    def _by_line(self, lines: list[str], is_last: bool) -> Iterator[Chunk]:
        """Take out comments, headers and stray quotes. Each leaves a blank row, to keep the numbering."""
        rows: list[str] = []
        strays: dict[int, str] = {}
        for text, cells in self._records(lines, is_last):
            if cells is None:
                strays[len(rows)], text = text[:-1], "\n"
            elif dialect := self.dialect.under(cells):
                if dialect != self.dialect:
                    yield self._chunk(*self._split("".join(rows).encode()), strays, False)
                    self.dialect, rows, strays = dialect, [], {}
                text = "\n"
            rows.append(text)
        yield self._chunk(*self._split("".join(rows).encode()), strays, is_last)

    def _records(self, lines: list[str], is_last: bool) -> Iterator[tuple[str, list[str] | None]]:
        """Each row's text and cells, or None for a line with a stray quote. The last line is an extra."""
        at = stray_end = 0
        while at < len(lines) - 1:
            # A quote that opens before a stray one is closed would run on to the same place.
            start, is_doomed = at, at + 1 < stray_end
            reader = self.dialect.reader(
                map(lines.__getitem__, range(at, at + 2 if is_doomed else len(lines)))
            )
            for cells in reader:
                end = start + reader.line_num
                text = "".join(lines[at:end])
                if end > at + 1 and (is_doomed or self._is_stray(text, end == len(lines), is_last)):
                    yield lines[at], None
                    at, stray_end = at + 1, max(end, stray_end)
                    break
                if end == len(lines):
                    self.unfinished = text[:-1].encode()
                    return
                yield text, cells
                at = end
                if is_doomed:
                    break

    def _is_stray(self, text: str, is_open: bool, is_last: bool) -> bool:
        """Whether a quote that spans lines never closes, or has swallowed rows of the table.

        Rows have the header's number of fields, and numbers or times in the same column.
        """
        if is_open and (is_last or len(text) > MAX_LINE_BYTES):
            return True
        if text.count(self.dialect.delimiter) < 2 * (len(self.dialect.names) - 1):
            return False
        lines, numbers = text.split("\n")[:-1], Counter[int]()
        enough = _ENOUGH_ROWS if is_open else min(max(len(lines) / 2, 2), _ENOUGH_ROWS)
        for line in lines:
            numbers.update(
                self.dialect.numeric_columns(line.replace('"', "") if line.count('"') % 2 else line)
            )
            if max(numbers.values(), default=0) >= enough:
                return True
        return False

    def _chunk(self, table: pa.Table, misfits: list[Misfit], strays: dict[int, str], is_last: bool) -> Chunk:
        count, delimiter = len(table) + len(misfits) - 1, self.dialect.delimiter
        table, rows = table[:-1], np.delete(np.arange(count), [misfit.number - 1 for misfit in misfits])
        if all(column.null_count for column in table.columns):  # Some rows may be blank.
            filled = np.logical_or.reduce([column.is_valid().to_numpy() for column in table.columns])
            table, rows = table.filter(filled), rows[filled]
        faults = {row: ("a quote is opened and never closed", line) for row, line in strays.items()}
        faults |= {
            m.number - 1: (_fault(m), m.text) for m in misfits if m.text.replace(delimiter, "").strip()
        }
        if is_last and _ends_in_totals(table):
            text = delimiter.join(cells[-1].as_py() or "" for cells in table.columns)
            faults[rows[-1]], table, rows = ("a row of totals", text), table[:-1], rows[:-1]
        first, self.row = self.row, self.row + count
        rejected = [
            unreadable(self.source, first + row, reason, text.encode())
            for row, (reason, text) in sorted(faults.items())
        ]
        return Chunk(self.source, table_fields(table, self.wanted), first + rows, rejected, typed=False)

    def _split(self, data: bytes) -> tuple[pa.Table, list[Misfit]]:
        """With one more row, a blank one, unless an open quote swallows it."""
        misfits = []

        def set_aside(row: Misfit) -> str:
            misfits.append(row)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader(data + b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 2, column_names=self.dialect.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                escape_char=self.dialect.escape or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(self.dialect.names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return table, misfits


def _ends_in_totals(table: pa.Table) -> bool:
    """A spreadsheet's last row of sums would otherwise be the file's greatest anomaly."""
    if len(table) < 2:
        return False
    first = table.column(0)
    is_total = (first[-1].as_py() or "").strip(" :").lower() in _TOTALS
    return is_total and pc.sum(pc.equal(first, first[-1])).as_py() == 1


def _fault(row: Misfit) -> str:
    lines = row.text.count("\n") + 1
    hint = f", and spans {lines} lines: is a quote left open?" if lines > 1 else ""
    return f"the header has {row.expected_columns} fields, but this row has {row.actual_columns}{hint}"
