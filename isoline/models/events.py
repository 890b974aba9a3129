"""From events, as dicts or an Arrow batch, to a block for each key and a record for each unusable row."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Integers
from isoline.models import cells
from isoline.models.blocks import Block, Column, join, objects
from isoline.models.cells import Cells, Problems
from isoline.models.options import MAX_FEATURES
from isoline.models.records import Record, carried_name
from isoline.models.rows import Rows, to_category
from isoline.models.spec import EventSpec

Events: TypeAlias = Sequence[Mapping[str, Any]] | pa.RecordBatch | pa.Table

SOURCE, ROW = "_source", "_row"
MAX_NESTING = 32


def split_events(spec: EventSpec, events: Events) -> tuple[dict[str, Block], list[Record]]:
    """Each key's events in the order given, and the rejected rows. Without `spec.key`, the key is "".

    The fields `_source` and `_row` say where an event came from. Nested fields have dotted names.
    """
    if len(events) == 0:
        return {}, []
    is_arrow = isinstance(events, pa.RecordBatch | pa.Table)
    if not is_arrow and len(events) > 1 and len(set(chain.from_iterable(events))) > MAX_FEATURES:
        return _split_halves(spec, events)
    fields = _arrow_fields(events) if is_arrow else _dict_fields(events, spec.keep)
    problems: Problems = {}
    absent = [None] * len(events) if not is_arrow else pa.nulls(len(events))
    names, codes = cells.keys(spec.key, fields.get(spec.key, absent), problems) if spec.key else ([""], None)
    block = Block(_rows(spec, fields, absent, problems), _carried(spec, fields, absent))
    rejected = [_rejection(events, row, problems[row]) for row in sorted(problems)]
    if problems:
        usable = np.delete(np.arange(len(events)), list(problems))
        block, codes = block.take(usable), None if codes is None else codes[usable]
    if not len(block):
        return {}, rejected
    if codes is None or len(names) == 1:
        return {names[0]: block}, rejected
    return {names[code]: part for code, part in group(block, codes).items()}, rejected


def group(block: Block, codes: Integers) -> dict[int, Block]:
    """The events with each code, in their order."""
    counts = np.bincount(codes)
    # NumPy sorts 16-bit integers by radix.
    block = block.take(np.argsort(codes.astype(np.uint16) if len(counts) < 2**16 else codes, kind="stable"))
    bounds = pairwise([0, *np.cumsum(counts).tolist()])
    return {code: block[start:end] for code, (start, end) in enumerate(bounds) if end > start}


def rejection(source: str | None, row: int | None, reason: str, text: str) -> Record:
    """The record of an unusable row, whose content is `text`."""
    digest = hashlib.blake2b(repr((source, row, text)).encode(), digest_size=12).hexdigest()
    return {"id": digest, "source": source, "row": row, "reason": reason, "record": text}


def _rejection(events: Events, row: int, reason: str) -> Record:
    event = (
        events.slice(row, 1).to_pylist()[0] if isinstance(events, pa.RecordBatch | pa.Table) else events[row]
    )
    content = {str(name): value for name, value in event.items() if name not in (SOURCE, ROW)}
    return rejection(
        event.get(SOURCE), event.get(ROW), reason, json.dumps(content, default=str, skipkeys=True)
    )


def _split_halves(spec: EventSpec, events: Events) -> tuple[dict[str, Block], list[Record]]:
    """Keys that each have fields of their own would make one table of them all huge."""
    middle = len(events) // 2
    (blocks, rejected), (later, more) = (
        split_events(spec, events[:middle]),
        split_events(spec, events[middle:]),
    )
    for key, block in later.items():
        blocks[key] = (
            join([without_empty_features(blocks[key]), without_empty_features(block)])
            if key in blocks
            else block
        )
    return blocks, rejected + more


def without_empty_features(block: Block) -> Block:
    """Leave out the features that only other keys have."""
    rows = block.rows
    empty = np.isnan(rows.values).all(axis=0)
    if not empty.any():
        return block
    names = tuple(name for name, unused in zip(rows.names, empty, strict=True) if not unused)
    return Block(
        Rows(names, rows.values.compress(~empty, axis=1), rows.times, rows.categories), block.carried
    )


def _arrow_fields(events: pa.RecordBatch | pa.Table) -> dict[str, Cells]:
    table = pa.table(events) if isinstance(events, pa.RecordBatch) else events
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def _dict_fields(
    events: Sequence[Mapping[str, Any]], keep: Sequence[str], prefix: str = "", depth: int = 0
) -> dict[str, Cells]:
    fields: dict[str, Cells] = {}
    for name in dict.fromkeys(chain.from_iterable(events)):
        path = f"{prefix}{name}"
        fields[path] = column = [event.get(name) for event in events]
        if depth < MAX_NESTING and path not in keep and dict in set(map(type, column)):
            nested = [cell if type(cell) is dict else {} for cell in column]
            fields |= _dict_fields(nested, keep, f"{path}.", depth + 1)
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
        name: [*map(to_category, objects(fields.get(name, absent)))] for name in context.categorical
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
