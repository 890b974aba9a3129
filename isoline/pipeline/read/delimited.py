"""CSV and its relatives. Every cell stays text here; `Layout` gives the columns their types."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import BinaryIO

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

_TOTALS = ("total", "totals", "grand total", "sum")
_MAX_HEADERS = 100  # to look at in a block, since a column may also hold the names of columns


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


def _ends_in_totals(table: pa.Table) -> bool:
    """A spreadsheet's last row of sums would otherwise be the file's greatest anomaly."""
    if len(table) < 2:
        return False
    first = table.column(0)
    is_total = (first[-1].as_py() or "").strip(" :").lower() in _TOTALS
    return is_total and pc.sum(pc.equal(first, first[-1])).as_py() == 1


def _fault(row: pyarrow.csv.InvalidRow) -> str:
    lines = row.text.count("\n") + 1
    hint = f", and spans {lines} lines: is a quote left open?" if lines > 1 else ""
    return f"the header has {row.expected_columns} fields, but this row has {row.actual_columns}{hint}"


class CsvParser:
    """`row` and `unfinished` are all that it remembers between blocks."""

    def __init__(self, source: str, dialect: Dialect, wanted: Wanted) -> None:
        self.source, self.dialect, self.wanted = source, dialect, wanted
        self.row = dialect.lines_before_data + 1
        self.unfinished = b""  # the start of a row whose quoted field goes on in the next block
        # Appended to each block. It has too many fields, so it comes back as a misfit: alone, or, since it
        # closes an open quote, at the end of the row that the block cut in two.
        self.end_mark = '\x01"' + dialect.delimiter * len(dialect.names)

    def feed(self, block: bytes, is_last: bool = False) -> Iterator[Chunk]:
        """The rows that end in this block of whole lines."""
        yield self._parse(self.unfinished + block, is_last)
        # A quote that never closes costs its own line, not the rest of the file.
        while self.unfinished and (is_last or len(self.unfinished) > MAX_LINE_BYTES):
            line, rest = self.unfinished.split(b"\n", 1)
            lost = unreadable(self.source, self.row, "a quote is opened and never closed", line)
            self.row += 1
            chunk = self._parse(rest, is_last)
            chunk.rejected.insert(0, lost)
            yield chunk

    def _parse(self, block: bytes, is_last: bool) -> Chunk:
        table, misfits = self._split(block + self.end_mark.encode())
        last = misfits.pop()
        rows = np.delete(np.arange(last.number - 1), [misfit.number - 1 for misfit in misfits]) + self.row
        if all(column.null_count for column in table.columns):  # Some rows may be blank.
            filled = np.logical_or.reduce([column.is_valid().to_numpy() for column in table.columns])
            table, rows = table.filter(filled), rows[filled]
        self._refuse_another_header(table, rows)
        rejected = [
            unreadable(self.source, self.row + misfit.number - 1, _fault(misfit), misfit.text.encode())
            for misfit in misfits
            if misfit.text.replace(self.dialect.delimiter, "").strip()
        ]
        if is_last and _ends_in_totals(table):
            text = self.dialect.delimiter.join(cells[-1].as_py() or "" for cells in table.columns)
            rejected.append(unreadable(self.source, int(rows[-1]), "a row of totals", text.encode()))
            table, rows = table[:-1], rows[:-1]
        self.row += last.number - 1
        self.unfinished = last.text.removesuffix(self.end_mark).encode()
        return Chunk(self.source, table_fields(table, self.wanted), rows, rejected, typed=False)

    def _refuse_another_header(self, table: pa.Table, rows: np.ndarray) -> None:
        """Where files were joined, or a logger restarted, the columns may go on in another order."""
        names = self.dialect.names
        for index in np.flatnonzero(pc.is_in(table.column(0), pa.array(names)))[:_MAX_HEADERS]:
            cells = tuple((column[index].as_py() or "").strip() for column in table.columns)
            moved = any(cell in names and cell != name for cell, name in zip(cells, names, strict=True))
            if moved and len({*cells} & {*names}) > max(len(names) / 2, 1):
                raise JobError(
                    f"row {rows[index]} is a header with the columns in another order: split the file there"
                )

    def _split(self, data: bytes) -> tuple[pa.Table, list[pyarrow.csv.InvalidRow]]:
        misfits = []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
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
