"""When a step's keys do not fit in memory together, they are scored in parts. This joins the answers."""

from collections.abc import Sequence

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.models.events.blocks import Block, join
from isoline.models.monitor.records import EventTable, Output, StreamName

_PLACE = "_place"


def part_of(block: Block, codes: Integers, chosen: Integers) -> tuple[Block, Integers]:
    """The rows of the `chosen` codes, and their positions among those. Each row remembers its place."""
    positions = np.full(codes.max() + 1, -1)
    positions[chosen] = np.arange(len(chosen))
    rows = np.flatnonzero(positions[codes] >= 0)
    part = block.take(rows)
    return Block(part.rows, part.carried | {_PLACE: rows}), positions[codes[rows]]


def joined(parts: Sequence[Output]) -> Output:
    """What one call would have given for the whole block, with the keys in the order of the parts."""
    whole = Output()
    tables, codes, count = [], [], 0
    names: list[StreamName] = []
    for part in parts:
        for kind, records in part.records.items():
            whole.records.setdefault(kind, []).extend(records)
        for kind, rows in part.rows.items():
            whole.rows.setdefault(kind, []).extend(row + count for row in rows)
        whole.gaps += [(row + count, silence, end) for row, silence, end in part.gaps]
        if (table := part.table) is not None:
            tables.append(table)
            codes.append(table.codes + len(names))
            names += table.names
            count += len(table)
    for alarm in whole.records.get("alarms", ()):
        del alarm[_PLACE]
    if not tables:
        return whole
    block = join([table.block for table in tables])
    order = np.argsort(block.carried.pop(_PLACE))
    answers = {name: np.concatenate([table.answers[name] for table in tables]) for name in tables[0].answers}
    n = np.concatenate([table.n for table in tables])
    bands = [table.bands for table in tables if table.bands is not None]
    table = EventTable(names, np.concatenate(codes), n, block, answers)
    table.bands = np.concatenate(bands, axis=1) if len(bands) == len(tables) else None
    whole.table = table.take(order)
    if beats := [part.beats for part in parts if part.beats is not None]:
        whole.beats = np.concatenate(beats)[order]
    places = np.argsort(order)
    whole.rows = {kind: places[rows].tolist() for kind, rows in whole.rows.items()}
    whole.gaps = [(int(places[row]), silence, end) for row, silence, end in whole.gaps]
    whole.sort()
    return whole
