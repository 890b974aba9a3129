"""Columns that belong in the key: a file of time, host, metric and value holds a series for each pair."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import chain
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Integers
from isoline.models.events.cells import Cells, column_of, distinct, text_of
from isoline.models.events.fields import Wanted
from isoline.models.events.times import NO_TIME, parse_times
from isoline.pipeline.errors import JobError, listed, shortened
from isoline.pipeline.read import guess
from isoline.pipeline.read.chunk import Chunk
from isoline.pipeline.read.layout import Layout

Reader: TypeAlias = Callable[[Wanted], Iterable[Chunk]]

_MAX_COLUMNS = 64
_MIN_FILLED = 0.25
_ROWS_COMPARED = 100_000
_ROWS_READ = 5_000_000  # if a column starts with long runs of one value, as in a file that is sorted by it


def refuse_mixed_series(read: Reader, layout: Layout) -> None:
    key, names = layout.spec.key_columns, separating_columns(read, layout)
    if not names:
        return
    shared = "a key and a time" if key else "a time"
    fault = (
        f"rows that share {shared} differ in {listed(names)}, so several series would be mixed in one model"
    )
    ways = "{}. For a model of each, {}. To mix them all the same, {}"
    flags = " ".join(f"--key {shlex.quote(shortened(name))}" for name in (*key, *names))
    ignored = shlex.quote(",".join(map(shortened, names)))
    raise JobError(
        ways.format(fault, f"set key: [{listed([*key, *names])}]", f"set ignore: [{listed(names)}]"),
        with_flags=ways.format(fault, f"use {flags}", f"add --ignore {ignored}"),
    )


def separating_columns(read: Reader, layout: Layout) -> list[str]:
    """The fewest left-out columns that tell apart the rows that share a key and a time, if many do.

    Each of their values must come again at many of its key's times. An order's id or a shop's name may
    also differ between two rows of one second, but makes no series.
    """
    table = _rows_at_some_times(read, layout)
    if table is None or not len(table):
        return []
    times = np.unique(table.column(0), return_inverse=True)[1]
    codes = {name: distinct(table[name].combine_chunks())[1] for name in table.column_names[1:]}
    key = _groups(times * 0, *(codes.pop(name) for name in layout.spec.key_columns))
    moments = _groups(key, times)

    def told_apart(names: Sequence[str]) -> float:
        return (_groups(moments, *map(codes.__getitem__, names)).max() + 1) / len(table)

    def filled(names: Sequence[str]) -> float:
        """The share of each key's times at which each of its series has a row. 0 if they have only one."""
        series = _groups(key, *map(codes.__getitem__, names))
        places = int(_count_by(key, series) @ _count_by(key, moments))
        return told_apart(names) * len(table) / places if len(table) > 2 * series.max() else 0

    if told_apart([]) > 0.8:
        return []
    fills = {name: filled([name]) for name in codes}
    chosen = sorted((name for name in codes if fills[name] >= _MIN_FILLED), key=lambda name: -fills[name])
    best = told_apart(chosen)
    for name in chosen[::-1]:
        if told_apart(others := [other for other in chosen if other != name]) > 0.999 * best:
            chosen = others
    return [name for name in codes if name in chosen] if best > 0.95 and filled(chosen) >= _MIN_FILLED else []


def take_turns(times: Integers, key: Sequence[Cells], column: Cells) -> bool:
    """Whether the column's values alternate, each at a steady pace, as hosts with clocks of their own do."""

    def steps(*columns: Cells) -> tuple[Integers, Integers]:
        groups = _groups(times * 0, *(distinct(cells)[1] for cells in columns))
        order = np.lexsort((times, groups))
        is_inside = np.diff(groups[order]) == 0
        return order[:-1][is_inside], order[1:][is_inside]

    values, (before, after) = distinct(column)[1], steps(*key)
    if 2 * np.count_nonzero(values[before] != values[after]) <= len(before):
        return False
    before, after = steps(*key, column)
    gaps = times[after] - times[before]
    return 2 * len(gaps) >= len(times) and np.mean(np.abs(gaps - np.median(gaps)) < np.median(gaps) / 5) > 0.9


def _groups(*codes: Integers) -> Integers:
    """A number for each combination, from 0 up."""
    return reduce(lambda a, b: np.unique(a * (b.max() + 1) + b, return_inverse=True)[1], codes)


def _count_by(key: Integers, groups: Integers) -> Integers:
    return np.bincount(key[np.unique(groups, return_index=True)[1]])


def _rows_at_some_times(read: Reader, layout: Layout) -> pa.Table | None:
    """The time, the key and the columns that may name series. A time that is chosen has all its rows."""
    spec = layout.spec
    unused = [name for name in layout.left_out if not layout.is_ignored(name)][:_MAX_COLUMNS]
    if spec.time is None or not unused:
        return None
    used = {spec.time, *spec.key_columns, *unused}
    named = (
        {layout.name_of(raw): cells for raw, cells in chunk.columns.items()}
        for chunk in read(lambda raw: layout.name_of(raw) in used)
        if len(chunk.rows)
    )
    chunks = (columns for columns in named if spec.time in columns)
    first = next(chunks, {})
    heads = {name: column_of(first[name][:2000]) for name in unused if name in first}
    names = guess.naming_columns(heads, layout.notation)
    if not names:
        return None
    runs = min(np.count_nonzero(np.diff(distinct(heads[name])[1])) for name in names)
    left = _ROWS_READ if 20 * runs < len(heads[names[0]]) else _ROWS_COMPARED
    names, tables, share = [*spec.key_columns, *names], [], 1.0
    for columns in chain([first], chunks):
        times = parse_times(columns[spec.time], "UTC", layout.time_style)
        rows = np.flatnonzero((times != NO_TIME) & (_lot(times) <= share))
        cells = [column_of(columns.get(name, pa.nulls(len(times)))).take(rows) for name in names]
        tables.append(pa.table([times[rows], *map(text_of, cells)], [spec.time, *names]))
        if sum(map(len, tables)) > 2 * _ROWS_COMPARED:
            table, share = pa.concat_tables(tables), share / 2
            tables = [table.filter(_lot(table.column(0).to_numpy()) <= share)]
        if (left := left - len(times)) <= 0:
            break
    return pa.concat_tables(tables)


def _lot(times: Integers) -> np.ndarray:
    """A number from 0 to 1 for each time, as good as random."""
    return times.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) / 2.0**64
