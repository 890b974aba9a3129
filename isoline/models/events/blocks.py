"""One key's events on their way to its model: joining blocks, putting them in order, and their bytes."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Integers
from isoline.models.events.cells import objects
from isoline.models.events.rows import Rows

# Arrow input keeps its types; Python values, which need not share one, stay in an array of objects.
Column: TypeAlias = np.ndarray | pa.Array

STAMP, KEY = "_stamp", "_key"  # carried columns that help events on their way, and are not part of them
CHUNK_ROWS = 2**16


@dataclass(slots=True)
class Block:
    """What the model sees, and the columns that are only copied into records, under their names there."""

    rows: Rows
    carried: dict[str, Column]

    def __len__(self) -> int:
        return len(self.rows.values)

    def __getitem__(self, part: slice) -> "Block":
        return Block(self.rows[part], {name: column[part] for name, column in self.carried.items()})

    def take(self, indices: Integers) -> "Block":
        rows = self.rows
        times = None if rows.times is None else rows.times[indices]
        categories: dict[str, Any] = {
            name: objects(column)[indices] for name, column in rows.categories.items()
        }
        return Block(
            Rows(rows.names, rows.values.take(indices, axis=0), times, categories),
            {name: column.take(indices) for name, column in self.carried.items()},
        )

    def without_empty_features(self) -> "Block":
        """Leave out the features that only other events have."""
        rows = self.rows
        used = ~np.isnan(rows.values).all(axis=0)
        if used.all():
            return self
        narrow = replace(
            rows, names=tuple(compress(rows.names, np.ravel(used))), values=rows.values.compress(used, axis=1)
        )
        return Block(narrow, self.carried)

    def in_order(self, arrival_breaks_ties: bool = False) -> "Block":
        """Sorted by time, then by place in the input. With neither, the order stays as it is."""
        times, placed = self.rows.times, "row" in self.carried
        if len(self) < 2 or (times is None and not placed):
            return self
        if times is not None:
            if (times[1:] > times[:-1]).all():
                return self
            order = np.argsort(times, kind="stable")
            if np.diff(times[order]).all() or (arrival_breaks_ties and not placed):
                return self.take(order)
        # Sorting ties by value would invent a trend, so without places they go by a hash.
        criteria = [*map(_ranks, _place(self).values())]
        if not placed:
            criteria.insert(0, self.hashes())
        order = np.lexsort(criteria if times is None else [*criteria, times])
        return self if (order[1:] > order[:-1]).all() else self.take(order)

    def hashes(self) -> np.ndarray:
        """A well-mixed uint64 for each event, which does not depend on the block that it is in."""
        rows = self.rows
        total = np.zeros(len(self), np.uint64) if rows.times is None else _mix(rows.times.view(np.uint64))
        for name, column in zip(rows.names, rows.values.T, strict=True):
            total += _mix(column.view(np.uint64) ^ np.uint64(_text_hash(name))) * ~np.isnan(column)
        others: dict[str, Any] = {**rows.categories, **self.carried}
        for name, column in others.items():
            if name == "row":
                total += _mix(_ranks(column).astype(np.uint64))
            elif name not in ("source", STAMP, KEY):
                cells = [0 if cell is None else _text_hash((name, cell)) for cell in objects(column)]
                total += _mix(np.array(cells, np.uint64))
        return _mix(total)

    def writable(self) -> "Block":
        """Copy what is only a view of someone's bytes, for which Numba would compile everything again."""
        rows = self.rows
        if rows.values.flags.writeable and (rows.times is None or rows.times.flags.writeable):
            return self
        times = None if rows.times is None else rows.times.copy()
        return Block(Rows(rows.names, rows.values.copy(), times, rows.categories), self.carried)


def join(blocks: Sequence[Block]) -> Block:
    """One block with the events of all, in the order given. A field that a block lacks is missing there."""
    if len(blocks) == 1:
        return blocks[0]
    parts = [block.rows for block in blocks]
    names = parts[0].names
    if all(part.names == names for part in parts):
        values = np.concatenate([part.values for part in parts])
    else:
        names = tuple(dict.fromkeys(name for part in parts for name in part.names))
        position = {name: j for j, name in enumerate(names)}
        values = np.full((sum(map(len, parts)), len(names)), np.nan)
        start = 0
        for part in parts:
            values[start : start + len(part), [position[name] for name in part.names]] = part.values
            start += len(part)
    timed = [part.times for part in parts if part.times is not None]
    categories = {
        name: [cell for part in parts for cell in part.categories.get(name, [None] * len(part))]
        for name in dict.fromkeys(name for part in parts for name in part.categories)
    }
    carried = {
        name: _join_columns([b.carried[name] if name in b.carried else np.full(len(b), None) for b in blocks])
        for name in dict.fromkeys(name for block in blocks for name in block.carried)
    }
    return Block(Rows(names, values, np.concatenate(timed) if timed else None, categories), carried)


def ordered_chunks(blocks: list[Block]) -> Iterator[Block]:
    """The events of `join(blocks).in_order()` in chunks, without a copy of them all. Reuses the list."""
    if sum(map(len, blocks)) <= CHUNK_ROWS:
        yield join(blocks).in_order()
        return
    positions = _positions(blocks)
    for i, position in enumerate(positions):
        if (position[1:] < position[:-1]).any():
            order = np.argsort(position, kind="stable")
            blocks[i], positions[i] = blocks[i].take(order), position[order]
    bounds = np.unique(np.sort(np.concatenate(positions))[::CHUNK_ROWS])
    cuts = np.array([[*position.searchsorted(bounds), len(position)] for position in positions])
    for starts, ends in pairwise(cuts.T):
        yield join([blocks[i][starts[i] : ends[i]] for i in np.flatnonzero(ends > starts)]).in_order()


def _positions(blocks: list[Block]) -> list[Integers]:
    """A number for each event, such that a smaller one comes earlier."""
    if timed := [block.rows.times for block in blocks if block.rows.times is not None]:
        return timed
    positions = np.arange(sum(map(len, blocks)))
    if all("row" in block.carried for block in blocks):
        places = join([Block(Rows((), block.rows.values[:, :0]), _place(block)) for block in blocks]).carried
        positions[np.lexsort([_ranks(column) for column in places.values()])] = positions.copy()
    return np.split(positions, np.cumsum([*map(len, blocks)])[:-1])


def _place(block: Block) -> dict[str, Column]:
    return {name: block.carried[name] for name in ("row", "source") if name in block.carried}


def _join_columns(columns: list[Column]) -> Column:
    kinds = {column.type if isinstance(column, pa.Array) else None for column in columns}
    if len(kinds) == 1 and None not in kinds:
        return pa.concat_arrays(columns)
    return np.concatenate(
        [column if isinstance(column, np.ndarray) else objects(column) for column in columns]
    )


def _ranks(column: Column) -> np.ndarray:
    """Numbers that sort as the cells do. Whole numbers stand for themselves."""
    if isinstance(column, np.ndarray) and column.dtype != object:
        return column
    try:
        array = pa.array(column) if isinstance(column, np.ndarray) else column
    except (pa.ArrowException, OverflowError):  # the cells are of several types
        array = pa.array([*map(str, column)])
    if pa.types.is_integer(array.type):
        return array.fill_null(0).to_numpy()
    encoded = array.dictionary_encode()
    ranks = np.argsort(np.argsort([*map(natural_order, encoded.dictionary.tolist()), ""]))
    return ranks[encoded.indices.fill_null(len(ranks) - 1).to_numpy()]


def natural_order(cell: Any) -> str:
    """Text that sorts part-2.csv before part-10.csv."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(cell)) + f"\x01{cell}"


def _mix(bits: np.ndarray) -> np.ndarray:
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ (bits >> np.uint64(32))


def _text_hash(value: Any) -> int:
    return zlib.crc32(repr(value).encode())
