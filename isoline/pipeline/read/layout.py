"""The part that each column plays, and the step from a reader's cells to typed events."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from isoline.models.events.cells import column_of, holds_numbers, text_of
from isoline.models.events.fields import ROW, SOURCE, Fields, merged
from isoline.models.events.numbers import Notation, numbers_among, parse_numbers
from isoline.models.events.times import TIME, parse_times
from isoline.models.monitor.records import Record
from isoline.models.monitor.spec import EventSpec
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.chunk import Chunk

Decoded: TypeAlias = tuple[pa.RecordBatch, list[Record]]  # the events, and the rows that cannot be read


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
    units: dict[str, str] = field(default_factory=dict)  # the base units of columns whose cells have one
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    undecided: tuple[str, ...] = ()  # empty in the sample
    carry_as_text: bool = False  # for an output whose columns need one type each

    @classmethod
    def of(cls, job: Job) -> "Layout":
        if "%" in (pattern := job.source.time_format or ""):
            try:
                parse_times([pattern], "UTC", pattern)
            except ValueError as error:
                raise JobError(f"source.time_format: {error}") from None
        notation = {None: Notation.PLAIN, ".": Notation.POINT, ",": Notation.COMMA}[job.source.decimal]
        return cls(job.spec(), notation, job.source.time_format, carry_as_text=job.output.format == "parquet")

    @cached_property
    def named(self) -> tuple[str, ...]:
        """The columns that the job asks for."""
        spec = self.spec
        names = *spec.key_columns, spec.time, spec.label, *spec.keep, *spec.context.categorical
        return tuple(dict.fromkeys(name for name in (*names, *(spec.features or ())) if name is not None))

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

    def events(self, chunk: Chunk, units: Mapping[str, str | None] | None = None) -> Decoded:
        """Typed columns under the job's names, with `_source` and `_row`, and the rejected rows.

        `units` has, for columns that no sample has settled, the unit of numbers in their text: "" for plain
        numbers, and None if the text is no numbers.
        """
        fields, unit = Fields({}, len(chunk.rows)), dict[str, str | None](self.units)
        for raw, cells in chunk.columns.items():
            name = self.name_of(raw)
            fields[name] = merged(fields[name], cells) if name in fields else cells
            if unit.get(name) is None:
                unit[name] = (units or {}).get(raw) if chunk.typed else ""
        if self.spec.time:  # So that a row with no time is rejected here, whatever rows it came with.
            fields.setdefault(self.spec.time, pa.nulls(fields.size, pa.string()))
        order = dict.fromkeys([*self.named, *self.numeric, *fields])
        typed = {name: self._typed(name, fields, unit.get(name)) for name in order if name in fields}
        source = pa.DictionaryArray.from_arrays(np.zeros(fields.size, np.int32), [chunk.source])
        fields |= (place := {SOURCE: source, ROW: pa.array(chunk.rows)})
        batch = pa.record_batch({name: cells for name, cells in typed.items() if cells is not None} | place)
        if not fields.problems:
            return batch, chunk.rejected
        return batch.take(fields.usable()), sorted(chunk.rejected + fields.rejected(), key=itemgetter("row"))

    def _typed(self, name: str, fields: Fields, unit: str | None) -> pa.Array | None:
        spec, cells = self.spec, fields[name]
        if name in spec.key_columns or name in spec.context.categorical:
            return text_of(cells)
        if name == spec.time:
            return pa.array(fields.times(name, spec.context.timezone, self.time_style), TIME)
        if name in self.numeric or name in (spec.features or ()):
            notation = self.numeric.get(name, self.notation)
            return pa.array(fields.numbers(name, notation, unit or ""), from_pandas=True)
        if name == spec.label or name in spec.keep:
            kind = (column := column_of(cells)).type
            stays = holds_numbers(kind) and not pa.types.is_decimal(kind) and not self.carry_as_text
            return column if stays else text_of(column)
        # No sample has shown what this column is: its numbers count, and its other cells do not.
        numbers = numbers_among(cells) if unit is None else parse_numbers(cells, self.notation, unit)[0]
        return None if numbers is None or np.isnan(numbers).all() else pa.array(numbers, from_pandas=True)
