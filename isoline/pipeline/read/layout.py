"""The part that each column plays, and the step from a reader's cells to typed events."""

import unicodedata
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from isoline.models.monitor.records import Record, plain
from isoline.models.monitor.spec import EventSpec
from isoline.models.monitor.splitting import ROW, SOURCE, rejection
from isoline.pipeline.errors import shortened
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.chunk import Chunk
from isoline.pipeline.read.jsonlines import as_text
from isoline.pipeline.read.numbers import Notation, holds_numbers, is_text, parse_numbers, true_rows
from isoline.pipeline.read.times import parse_times

_NO_LABEL = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"])


@lru_cache(maxsize=65536)
def folded(name: str) -> str:
    """What two spellings of one column's name have in common.

    >>> folded(" Flow Rate") == folded("flow_rate")
    True
    """
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


@dataclass(frozen=True)
class Layout:
    """It has no memory, so an event does not depend on the chunk that it came in.

    `Layout.of(job)` suits a stream. For files, `survey` adds what a sample of them shows.
    """

    spec: EventSpec
    notation: Notation = Notation.PLAIN
    time_style: str | None = None
    numeric: dict[str, Notation] = field(default_factory=dict)  # where text that is no number is a fault
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    undecided: tuple[str, ...] = ()  # empty in the sample
    carry_as_text: bool = False  # for an output whose columns need one type each

    @classmethod
    def of(cls, job: Job) -> "Layout":
        notation = {None: Notation.PLAIN, ".": Notation.POINT, ",": Notation.COMMA}[job.source.decimal]
        return cls(job.spec(), notation, job.source.time_format, carry_as_text=job.output.format == "parquet")

    @cached_property
    def named(self) -> tuple[str, ...]:
        """The columns that the job asks for."""
        spec = self.spec
        names = spec.key, spec.time, spec.label, *spec.keep, *spec.context.categorical, *(spec.features or ())
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def features(self) -> tuple[str, ...]:
        """The numeric features, as far as the job or a sample shows them."""
        return tuple(name for name in self.numeric if name != self.spec.label)

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset({*self.named, *self.numeric, *self.left_out, *self.undecided})

    @cached_property
    def _by_folded(self) -> dict[str, str]:
        return {folded(name): name for name in (*self.left_out, *self.undecided, *self.numeric, *self.named)}

    def name_of(self, column: str) -> str:
        """The job's spelling of a column's name."""
        return column if column in self._known else self._by_folded.get(folded(column), column)

    def is_ignored(self, column: str) -> bool:
        return any(f"{folded(column)}.".startswith(f"{folded(name)}.") for name in self.spec.ignore)

    def wanted(self, column: str) -> bool:
        name = self.name_of(column)
        if name in self.named or name in self.numeric:
            return True
        if self.spec.features or name in self.left_out or name in (SOURCE, ROW):
            return False
        return not self.is_ignored(name)

    def events(self, chunk: Chunk) -> tuple[pa.RecordBatch, list[Record]]:
        """Typed columns under the job's names, with `_source` and `_row`, and the rejected rows."""
        problems: dict[int, str] = {}
        columns: dict[str, pa.Array] = {}
        # Sorted, so that the first problem in a row does not depend on the order of the columns.
        for raw in sorted(chunk.columns):
            name = self.name_of(raw)
            column = self._typed(name, raw, chunk, problems)
            if column is not None:
                columns[name] = _merged(columns[name], column) if name in columns else column
        order = dict.fromkeys([*self.named, *self.numeric, *map(self.name_of, chunk.columns)])
        columns = {name: columns[name] for name in order if name in columns}
        size = len(chunk.rows)
        columns[SOURCE] = pa.DictionaryArray.from_arrays(np.zeros(size, np.int32), [chunk.source])
        columns[ROW] = pa.array(chunk.rows)
        batch = pa.record_batch(columns)
        if not problems:
            return batch, chunk.rejected
        rejected = [*chunk.rejected, *_rejections(chunk, problems)]
        usable = np.delete(np.arange(size), list(problems))
        return batch.take(usable), sorted(rejected, key=lambda record: record["row"])

    def _typed(self, name: str, raw: str, chunk: Chunk, problems: dict[int, str]) -> pa.Array | None:
        spec, column = self.spec, decoded(chunk.columns[raw])
        if name == spec.key or name in spec.context.categorical:
            return _tidy(text_of(column))
        if name == spec.time:
            times = parse_times(column, self.time_style, spec.context.timezone)
            if times.null_count > column.null_count:
                unusable = true_rows(pc.and_(pc.is_valid(column), pc.is_null(times)))
                _note(problems, column, unusable, name, "is not a time")
            return times
        if name in self.numeric or name in (spec.features or ()):
            numbers, unusable = parse_numbers(column, self.numeric.get(name, self.notation))
            _note(problems, column, unusable, name, "is not a number")
            return numbers
        if name == spec.label or name in spec.keep:
            if self.carry_as_text or not holds_numbers(column.type) or pa.types.is_decimal(column.type):
                column = text_of(column)
            if name == spec.label and is_text(column):
                column = _tidy(column)
                column = pc.if_else(pc.is_in(column, _NO_LABEL), None, column)
            return column
        # No sample has shown what this column is: its numbers count, and its text does not.
        if chunk.typed and not holds_numbers(column.type):
            return chunk.numbers.get(raw)
        numbers = parse_numbers(column, self.notation)[0]
        return numbers if numbers.null_count < len(numbers) else None


def decoded(column: pa.Array) -> pa.Array:
    """The column with any of Arrow's kinds of text as plain `string`."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    return column


def text_of(column: pa.Array) -> pa.Array:
    kind = column.type
    if is_text(column) or pa.types.is_null(kind) or (holds_numbers(kind) and not pa.types.is_floating(kind)):
        return column.cast(pa.string())
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):  # Python's types cannot hold them all.
        return pc.replace_substring(column.cast(pa.string()), " ", "T", max_replacements=1)
    cells = (
        cell.decode(errors="backslashreplace") if type(cell) is bytes else cell for cell in column.to_pylist()
    )
    return pa.array([as_text(plain(cell)) for cell in cells], pa.string())


def _tidy(text: pa.Array) -> pa.Array:
    """Without the spaces around it, and with accents composed, so that what looks equal is equal."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        encoded = text.dictionary_encode()
        composed = [unicodedata.normalize("NFC", cell) for cell in encoded.dictionary.to_pylist()]
        text = pa.array(composed, pa.string()).take(encoded.indices)
    return pc.utf8_trim_whitespace(text)


def _merged(first: pa.Array, second: pa.Array) -> pa.Array:
    """Two spellings of one field, as JSON lines may have."""
    if first.type != second.type:
        first, second = text_of(first), text_of(second)
    return pc.coalesce(first, second)


def _note(problems: dict[int, str], column: pa.Array, rows: np.ndarray, name: str, fault: str) -> None:
    if len(rows):
        for row, cell in zip(rows.tolist(), text_of(column.take(rows)).to_pylist(), strict=True):
            problems.setdefault(row, f"{name}: '{shortened(cell or '')}' {fault}")


def _rejections(chunk: Chunk, problems: dict[int, str]) -> list[Record]:
    rows = list(problems)
    cells = {
        name: text_of(decoded(chunk.columns[name].take(rows))).to_pylist() for name in sorted(chunk.columns)
    }
    records = []
    for index, (row, reason) in enumerate(problems.items()):
        content = {name: column[index] for name, column in cells.items() if column[index] is not None}
        records.append(rejection(chunk.source, int(chunk.rows[row]), reason, orjson.dumps(content).decode()))
    return records
