"""From events, as dicts or an Arrow batch, to a block for each key and a record for each unusable row."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Integers
from isoline.models.events import cells
from isoline.models.events.blocks import STAMP, Block, Column, join, objects
from isoline.models.events.cells import Cells, Problems
from isoline.models.events.rows import Rows, to_category
from isoline.models.monitor.records import Record, carried_name, plain, rejection
from isoline.models.monitor.spec import EventSpec
from isoline.models.options import MAX_FEATURES

Events: TypeAlias = Sequence[Mapping[str, Any]] | pa.RecordBatch | pa.Table

SOURCE, ROW = "_source", "_row"
MAX_NESTING = 32


def split_events(spec: EventSpec, events: Events) -> tuple[dict[str, Block], list[Record]]:
    """Each key's events in the order given, and the rejected rows. Without `spec.key`, the key is "".

    The fields `_source` and `_row` say where an event came from. Nested fields have dotted names.
    """
    splitter = Splitter(spec)
    rejected = splitter.add(events)
    return splitter.take(), rejected


class Splitter:
    """Gathers batches of events before splitting them by key, so that many keys still get large blocks."""

    def __init__(self, spec: EventSpec) -> None:
        self.spec = spec
        self.size = 0  # about the number of values that are held
        self._codes: dict[str, int] = {}
        self._pending: list[tuple[Block, Integers]] = []

    def add(self, events: Events, stamps: Integers | None = None) -> list[Record]:
        """Read the events and return the rejected ones. `stamps` become the carried column `STAMP`."""
        spec, size = self.spec, len(events)
        if size == 0:
            return []
        if isinstance(events, pa.RecordBatch | pa.Table):
            fields, absent = _arrow_fields(events), pa.nulls(size)
        elif (found := _dict_fields(events)) is not None:
            fields, absent = found, [None] * size
        else:
            # Keys that each have fields of their own would make one table of them all huge.
            halves = slice(size // 2), slice(size // 2, None)
            return [
                r for half in halves for r in self.add(events[half], None if stamps is None else stamps[half])
            ]
        problems: Problems = {}
        if spec.key:
            codes = cells.keys(spec.key, fields.get(spec.key, absent), self._codes, problems)
        else:
            codes = np.full(size, self._codes.setdefault("", 0))
        block = Block(_rows(spec, fields, absent, problems), _carried(spec, fields, absent))
        if spec.label:
            cells.label_signs(block.carried["label"], spec, problems)
        if stamps is not None:
            block.carried[STAMP] = stamps
        if problems:
            usable = np.delete(np.arange(size), list(problems))
            block, codes = block.take(usable), codes[usable]
        if len(block):
            self._pending.append((block, codes))
            self.size += block.rows.values.size + len(block) * (1 + len(block.carried))
        return [_rejection(events, row, problems[row]) for row in sorted(problems)]

    def take(self) -> dict[str, Block]:
        """Each key's events since the last call."""
        keys, pending = list(self._codes), self._pending
        self.size, self._codes, self._pending = 0, {}, []
        parts: dict[str, list[Block]] = {}
        for _, alike in groupby(pending, lambda entry: entry[0].rows.names):
            blocks, codes = zip(*alike, strict=True)
            block = join(blocks)
            sparse = self.spec.features is None and np.isnan(block.rows.values).any()
            for code, part in group(block, np.concatenate(codes)).items():
                parts.setdefault(plain(keys[code]), []).append(
                    part.without_empty_features() if sparse else part
                )
        return {key: join(blocks) for key, blocks in parts.items()}


def group(block: Block, codes: Integers) -> dict[int, Block]:
    """The events with each code, in their order."""
    counts = np.bincount(codes)
    if counts[-1] == len(codes):
        return {len(counts) - 1: block}
    # NumPy sorts 16-bit integers by radix.
    block = block.take(np.argsort(codes.astype(np.uint16) if len(counts) < 2**16 else codes, kind="stable"))
    bounds = pairwise([0, *np.cumsum(counts).tolist()])
    return {code: block[start:end] for code, (start, end) in enumerate(bounds) if end > start}


def _rejection(events: Events, row: int, reason: str) -> Record:
    if isinstance(events, pa.RecordBatch | pa.Table):
        # Which columns a batch has, and their order, depend on its other rows.
        values = events.slice(row, 1).to_pylist()[0]
        event: Any = {name: values[name] for name in sorted(values) if values[name] is not None}
    else:
        event = events[row]
    content = {str(name): value for name, value in event.items() if name not in (SOURCE, ROW)}
    return rejection(
        event.get(SOURCE), event.get(ROW), reason, json.dumps(content, default=str, skipkeys=True)
    )


def _arrow_fields(events: pa.RecordBatch | pa.Table) -> dict[str, Cells]:
    table = pa.table(events) if isinstance(events, pa.RecordBatch) else events
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def _columns(events: Sequence[Mapping[str, Any]], prefix: str = "") -> dict[str, Cells] | None:
    """Each field's cells, or None if the events have too many fields between them."""
    names = list(events[0])
    if len(names) > 1 and set(map(type, events)) == {dict} and set(map(len, events)) == {len(names)}:
        with suppress(KeyError):
            columns = zip(*map(itemgetter(*names), events), strict=True)
            return {plain(f"{prefix}{name}"): column for name, column in zip(names, columns, strict=True)}
    names = list(dict.fromkeys(chain.from_iterable(events)))
    if len(names) > MAX_FEATURES and len(events) > 1:
        return None
    return {plain(f"{prefix}{name}"): [event.get(name) for event in events] for name in names}


def _dict_fields(
    events: Sequence[Mapping[str, Any]], prefix: str = "", depth: int = 0
) -> dict[str, Cells] | None:
    """`_columns`, with those of nested dicts."""
    fields = _columns(events, prefix)
    if fields is None or depth == MAX_NESTING:
        return fields
    for path, column in list(fields.items()):
        if any(issubclass(kind, dict) for kind in set(map(type, column))):
            nested = _dict_fields(
                [cell if isinstance(cell, dict) else {} for cell in column], f"{path}.", depth + 1
            )
            if nested is None:
                return None
            fields |= nested
    return fields


def _rows(spec: EventSpec, fields: dict[str, Cells], absent: Cells, problems: Problems) -> Rows:
    context = spec.context
    times = None
    if spec.time:
        times = cells.times(spec.time, fields.get(spec.time, absent), ZoneInfo(context.timezone), problems)
    candidates: Any = spec.features
    if candidates is None:
        others = {spec.key, spec.time, spec.label, SOURCE, ROW, *spec.keep, *spec.ignore}
        inside = tuple(f"{name}." for name in (*spec.keep, *spec.ignore))
        candidates = [name for name in fields if name not in others and not name.startswith(inside)]
    columns = {}
    for name in candidates:
        if name in fields and name not in context.categorical:
            column = cells.numbers(name, fields[name], spec.features is not None, problems)
            if column is not None:
                columns[name] = column
    values = np.empty((len(absent), len(columns)))
    for j, column in enumerate(columns.values()):
        values[:, j] = column
    categories = {
        name: [plain(to_category(cell)) for cell in objects(fields.get(name, absent))]
        for name in context.categorical
    }
    rows = Rows(tuple(columns), values, times, categories)
    if not 0 < len(columns) <= MAX_FEATURES or not np.isfinite(values).all():
        _find_unusable_rows(rows, spec, problems)
    return rows


def _find_unusable_rows(rows: Rows, spec: EventSpec, problems: Problems) -> None:
    for row, j in np.argwhere(np.isinf(rows.values)).tolist():
        problems.setdefault(row, f"{rows.names[j]}: the value is infinite")
    present = (~np.isnan(rows.values)).sum(axis=1)
    for row in np.flatnonzero(present > MAX_FEATURES).tolist():
        problems.setdefault(row, f"the row has more than {MAX_FEATURES} features: name some under features")
    hint = "" if spec.features else " (to read numbers from text, name their fields under features)"
    for row in np.flatnonzero(present == 0).tolist():
        if all(column[row] is None for column in rows.categories.values()):
            problems.setdefault(row, f"no feature has a value{hint}")


def _carried(spec: EventSpec, fields: dict[str, Cells], absent: Cells) -> dict[str, Column]:
    carried = {}
    if SOURCE in fields:
        source = cells.carried(fields[SOURCE])
        carried["source"] = source.dictionary_encode() if isinstance(source, pa.Array) else source
    if ROW in fields:
        row = cells.carried(fields[ROW])
        carried["row"] = row.to_numpy() if isinstance(row, pa.Array) and not row.null_count else row
    for name in spec.keep:
        carried[carried_name(name)] = cells.carried(fields.get(name, absent))
    if spec.label:
        carried["label"] = cells.carried(fields.get(spec.label, absent))
    return carried
