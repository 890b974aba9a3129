"""How a CSV file is laid out. DuckDB finds the delimiter; the header is the first row to name the data."""

import csv
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

from isoline.models import sql
from isoline.pipeline.errors import JobError, shortened
from isoline.pipeline.limits import MAX_COLUMNS

_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 200_000
_DECIMAL_COMMA = re.compile(r"[+-]?\d[\d. ]*(,\d+([eE][+-]?\d+)?)?")

_NUMBER_OR_TIME = re.compile(r"\s*[-+(]?[$€£]?\.?\d")

csv.field_size_limit(2**31 - 1)  # Isoline has its own limit on a row.


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    escape: str | None
    names: tuple[str, ...]
    lines_before_data: int
    comments: tuple[str, ...] = ()  # the first words of the lines above the header that start with #

    @cached_property
    def words(self) -> list[str]:
        """The names by which a later header can be told from a row."""
        given = (name for number, name in enumerate(self.names, 1) if name != f"column{number}")
        return [name for name in given if not _NUMBER_OR_TIME.match(name)]

    def reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.delimiter, escapechar=self.escape)

    def numeric_columns(self, line: str) -> list[int]:
        """Where the line has a number or a time, if it has as many fields as the header."""
        cells = next(self.reader([line]))
        return _numeric(cells) if len(cells) == len(self.names) else []

    def under(self, cells: list[str]) -> "Dialect | None":
        """The dialect of the rows that follow a comment or a header. None if these cells are data.

        Headers come again where files were joined, a logger restarted, or an export has several tables.
        """
        names = [cell.strip() for cell in cells]
        if self.comments and names and _comment_mark(names) in self.comments:
            return None if len(names) == len(self.names) and _numeric(names) else self
        if len({*names}.intersection(self.words)) <= max(len(self.words) / 2, 1):
            return None
        if any(names[j] not in self.names for j in _numeric(names)):
            return None
        named = _distinct(names)
        shorter, longer = sorted([named, tuple(self.names)], key=len)
        is_same = _distinct([*shorter] + [""] * (len(longer) - len(shorter))) == longer
        return self if is_same else replace(self, names=named)


def _numeric(cells: list[str]) -> list[int]:
    return [j for j, cell in enumerate(cells) if _NUMBER_OR_TIME.match(cell)]


def _comment_mark(cells: list[str]) -> str:
    return cells[0].partition(" ")[0] if cells[0].startswith("#") else ""


def find_dialect(head: str, delimiter: str | None, skip_rows: int | None) -> Dialect | None:
    """The dialect of a file that starts with `head`, or None if that is blank."""
    skipped = skip_rows or 0
    lines = [line + "\n" for line in head.split("\n")[skipped:-1]]
    filled = [line for line in lines[:_SAMPLE_ROWS] if line.strip()]
    if not filled:
        return None
    if max(map(filled[0].count, delimiter or ",;\t|")) >= MAX_COLUMNS:
        raise JobError(f"more than {MAX_COLUMNS:,} columns")
    mark, escape, _ = _sniff(filled, delimiter)
    reader = csv.reader(lines, delimiter=mark, escapechar=escape)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in islice(reader, _SAMPLE_ROWS)]
    rows = [(cells, line) for cells, line in rows if any(cells)]
    if not rows:
        return None
    table = _first_table([cells for cells, _ in rows])
    if delimiter is None and mark == "," and _is_one_column_of_decimal_commas(table):
        return find_dialect(head, ";", skip_rows)
    at = 0 if skip_rows is not None else _header_index(table)
    names, line = _as_wide_as_the_data(table[at], table[at + 1 :]), rows[at][1]
    if len(names) > MAX_COLUMNS:
        raise JobError(f"more than {MAX_COLUMNS:,} columns")
    if skip_rows is None and _is_data(names, lines[line - 1 : line + 20], mark):
        names, line = [""] * len(names), line - 1
    comments = sorted({*map(_comment_mark, table[:at])} - {""})
    return Dialect(
        mark, escape, _distinct([names[0].removeprefix("# "), *names[1:]]), skipped + line, (*comments,)
    )


def _first_table(rows: list[list[str]]) -> list[list[str]]:
    """Comments that follow some data may announce a table of another width."""
    ends = (
        i
        for i in range(2, len(rows))
        if _is_comment(rows[i]) and _numeric(rows[i - 1]) and not _is_comment(rows[i - 1])
    )
    return rows[: next(ends, None)]


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not _numeric(cells)


def _sniff(lines: list[str], delimiter: str | None) -> tuple[str, str | None, bool]:
    """The delimiter, the escape character, and whether the first line is a header."""
    import duckdb

    # One stray quote would hide all the lines after it. Many are fields with line breaks.
    balanced = [line for line in lines if line.count('"') % 2 == 0]
    lines = balanced if len(balanced) >= 0.9 * len(lines) else lines
    # The sample must not end inside a quoted field.
    quotes, sizes = accumulate(line.count('"') for line in lines), accumulate(map(len, lines))
    ends = [size for count, size in zip(quotes, sizes, strict=True) if count % 2 == 0]
    sample = "".join(lines)[
        : next((end for end in ends if end > _SAMPLE_CHARACTERS), max(ends, default=None))
    ]
    options = "quote = '\"', comment = '', ignore_errors = true, null_padding = true"
    options += f", delim = {sql.literal(delimiter)}" if delimiter else ""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        path.write_bytes(sample.encode())
        query = (
            f"SELECT Delimiter, IF(Escape = chr(92), Escape, NULL), HasHeader FROM sniff_csv(?, {options})"
        )
        try:
            return sql.connection().execute(query, [str(path)]).fetchall()[0]
        except duckdb.Error:
            if delimiter:
                return delimiter, None, True
            raise JobError("cannot tell how its fields are separated: set source.delimiter") from None


def _is_one_column_of_decimal_commas(rows: list[list[str]]) -> bool:
    """One name above rows such as 60,35. If it is a title above two columns, `delimiter` says so."""
    numbers = [index for index, row in enumerate(rows) if _DECIMAL_COMMA.fullmatch(",".join(row))]
    return 2 * len(numbers) >= len(rows) and numbers[0] > 0 and len(rows[numbers[0] - 1]) == 1


def _as_wide_as_the_data(names: list[str], data: list[list[str]]) -> list[str]:
    """Some loggers end each row with a delimiter but not the header, or the other way round."""
    if not data:
        return names
    width = Counter(map(len, data)).most_common(1)[0][0]
    if any(names[width:]) or any(any(row[len(names) :]) for row in data if len(row) == width):
        return names
    return (names + [""] * width)[:width]


def _header_index(rows: list[list[str]]) -> int:
    """A spreadsheet pads a title to the table's width, so a header must name most columns that hold data."""
    data = rows[len(rows) // 2 :]
    width = Counter(map(len, reversed(data))).most_common(1)[0][0]
    used = [j for j in range(width) if any(j < len(row) and row[j] for row in data)]
    # Of the lines that start with #, only the last can be the header, and only if numbers follow it.
    first = next((index for index, row in enumerate(rows) if not _is_comment(row)), 0)
    for index, row in islice(enumerate(rows), first - bool(first and _numeric(rows[first])), None):
        # The first column may be a data frame's index, which has no name.
        named = sum(j < len(row) and bool(row[j] or (j == 0 and len(used) == 2)) for j in used)
        if len(row) > used[-1] and 2 * named > len(used):
            # Titles of groups of columns leave gaps, which the header under them fills.
            below = rows[min(index + 1, len(rows) - 1)]
            is_title = not _numeric(below) and any(not row[j] and any(below[j : j + 1]) for j in used if j)
            return index + is_title
    return 0


def _is_data(names: list[str], lines: list[str], delimiter: str) -> bool:
    """Whether the first row is no header at all. A data frame's default header is 0, 1, 2, ..."""
    numbered = [name for name in names if name.lstrip("+-.")[:1].isdigit()]
    counting = [[str(j) for j in range(start, start + len(numbered))] for start in (0, 1)]
    return len(lines) > 1 and numbered not in counting and not _sniff(lines, delimiter)[2]


def _distinct(names: list[str]) -> tuple[str, ...]:
    names = [name or f"column{number}" for number, name in enumerate(names, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise JobError(
            f"{count} columns are named '{shortened(name)}': rename them, or set source.skip_rows "
            "if this row is not the header"
        )
    return tuple(names)
