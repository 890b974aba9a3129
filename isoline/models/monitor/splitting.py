"""From events, as dicts or a table, to a block for each key and a record for each unusable row."""

from collections.abc import Iterable
from itertools import compress, groupby, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Integers
from isoline.models.events.blocks import STAMP, Block, Column, join
from isoline.models.events.cells import Cells, distinct, holds_numbers, label_signs, numbered, objects, plain
from isoline.models.events.fields import ROW, SOURCE, Fields, dict_fields, index_columns, table_fields
from isoline.models.events.keys import read_keys
from isoline.models.events.numbers import numbers_among
from isoline.models.events.rows import Rows, side_by_side
from isoline.models.monitor.records import Record, carried_name
from isoline.models.monitor.spec import EventSpec
from isoline.models.options import MAX_FEATURES

Events: TypeAlias = Any  # dicts, or a pandas, polars or Arrow table


def split_events(spec: EventSpec, events: Events) -> tuple[dict[str, Block], list[Record]]:
    """Each key's events in the order given, and the rejected rows. Without `spec.key`, the key is "".

    The fields `_source` and `_row` say where an event came from. Nested fields have dotted names.
    """
    splitter = Splitter(spec)
    rejected, parts = splitter.add(events), dict[str, list[Block]]()
    keys, mixed = splitter.take_mixed()
    for block, codes in mixed:
        sparse = spec.features is None and np.isnan(block.rows.values).any()
        for code, part in group(block, codes).items():
            parts.setdefault(keys[code], []).append(part.without_empty_features() if sparse else part)
    return {key: join(blocks) for key, blocks in parts.items()}, rejected


class Splitter:
    """Gathers batches of events before splitting them by key, so that many keys still get large blocks."""

    def __init__(self, spec: EventSpec) -> None:
        self.spec = spec
        self.size = 0  # about the number of values that are held
        self._codes: dict[str, int] = {}
        self._pending: list[tuple[Block, Integers]] = []
        self._roles = {*spec.key_columns, spec.time, spec.label, SOURCE, ROW, *spec.keep}
        self._roles.update(spec.context.categorical)
        self._unused = tuple(f"{name}." for name in (*spec.keep, *spec.ignore))

    def add(self, events: Events, stamps: Integers | None = None) -> list[Record]:
        """Read the events and return the rejected ones. `stamps` become the carried column `STAMP`."""
        rejected = []
        for fields in self._fields(events) if len(events) else ():
            block = Block(self._rows(fields), self._carried(fields))
            keys, codes = read_keys(fields, self.spec.key_columns)
            if stamps is not None:
                block.carried[STAMP], stamps = np.split(stamps, [fields.size])
            if fields.problems:
                block, codes = block.take(fields.usable()), codes[fields.usable()]
                rejected += fields.rejected()
            if len(block):
                is_used = np.bincount(codes, minlength=len(keys)) > 0
                places = numbered([*compress(keys, is_used.tolist())], self._codes)
                self._pending.append((block, places[is_used.cumsum()[codes] - 1]))
                self.size += block.rows.values.size + len(block) * (1 + len(block.carried))
        return rejected

    def take_mixed(self) -> tuple[list[str], list[tuple[Block, Integers]]]:
        """The keys, and the events since the last call in their order, each with its key's place among them.

        There is a block for each run of batches with the same features.
        """
        keys, pending = list(self._codes), self._pending
        self.size, self._codes, self._pending = 0, {}, []
        runs = (zip(*alike, strict=True) for _, alike in groupby(pending, lambda entry: entry[0].rows.names))
        return keys, [(join(blocks), np.concatenate(codes)) for blocks, codes in runs]

    def _fields(self, events: Events) -> Iterable[Fields]:
        spec = self.spec
        if not hasattr(events, "columns"):
            return dict_fields(events, self._wanted, whole=(*spec.keep, *(spec.features or ())))
        fields = table_fields(events)
        for name, cells in index_columns(events, spec.time, spec.key_columns).items():
            if name is not None:
                fields.setdefault(name, cells)
        return [fields]

    def _wanted(self, name: str) -> bool:
        features = self.spec.features
        return name in self._roles or (
            name in features if features else not f"{name}.".startswith(self._unused)
        )

    def _rows(self, fields: Fields) -> Rows:
        spec, context = self.spec, self.spec.context
        times = fields.times(spec.time, context.timezone) if spec.time else None
        if spec.features:
            named = [name for name in spec.features if name in fields and name not in context.categorical]
            columns = {name: fields.numbers(name) for name in named}
        else:
            others = [name for name in fields if name not in self._roles and self._wanted(name)]
            columns = {name: column for name in others if (column := numbers_among(fields[name])) is not None}
        values = side_by_side(columns.values(), fields.size)
        categories = {name: _category_column(fields[name]) for name in context.categorical}
        if not 0 < len(columns) <= MAX_FEATURES or not np.isfinite(values).all():
            for j in np.flatnonzero(np.isinf(values).any(axis=0)):
                fields.reject(np.isinf(values[:, j]), f"{[*columns][j]}: the value is infinite")
            present = (~np.isnan(values)).sum(axis=1)
            advice = "name some under features"
            fields.reject(present > MAX_FEATURES, f"the row has more than {MAX_FEATURES} features: {advice}")
            present += sum(objects(column).astype(bool) for column in categories.values())
            hint = "" if spec.features else " (to read numbers from text, name their fields under features)"
            fields.reject(present == 0, f"no feature has a value{hint}")
        return Rows(tuple(columns), values, times, categories)

    def _carried(self, fields: Fields) -> dict[str, Column]:
        spec = self.spec
        carried = {name[1:]: _copied(fields[name]) for name in (SOURCE, ROW) if name in fields}
        if isinstance(source := carried.get("source"), pa.Array):
            carried["source"] = source.dictionary_encode()
        if isinstance(row := carried.get("row"), pa.Array) and not row.null_count:
            carried["row"] = row.to_numpy()
        carried |= {carried_name(name): _copied(fields[name]) for name in spec.keep}
        if spec.label:
            labels = _copied(fields[spec.label])
            is_missing = label_signs(labels, spec, fields.problems) == 0  # Records show that as null.
            if isinstance(labels, np.ndarray):
                labels[is_missing] = None
            elif is_missing.any():
                labels = labels.take(pa.array(np.arange(fields.size), mask=is_missing))
            carried["label"] = labels
        return carried


def group(block: Block, codes: Integers) -> dict[int, Block]:
    """The events with each code, in their order."""
    counts = np.bincount(codes)
    if counts[-1] == len(codes):
        return {len(counts) - 1: block}
    # NumPy sorts 16-bit integers by radix.
    block = block.take(np.argsort(codes.astype(np.uint16) if len(counts) < 2**16 else codes, kind="stable"))
    bounds = pairwise([0, *np.cumsum(counts).tolist()])
    return {code: block[start:end] for code, (start, end) in enumerate(bounds) if end > start}


def _category_column(cells: Cells) -> list[str | None]:
    texts, codes = distinct(cells)
    return objects([text or None for text in texts])[codes].tolist()


def _copied(cells: Cells) -> Column:
    """A field that is only copied into records. Arrow's text and numbers stay in Arrow."""
    if isinstance(cells, pa.Array):
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if kind in (pa.string(), pa.large_string()):
            return cells
        if holds_numbers(kind) and not pa.types.is_decimal(kind):
            return cells.cast(kind)
    return objects([*map(plain, objects(cells))])
