"""Measure each value from its own category's level, in its own category's spreads.

Each categorical field has a hash table of bounded size. Where it is crowded, the rarest category makes way.
A young category borrows the spread of all: either one amount, or one share of the level, whichever has fitted
better. With several fields, a value is judged by the one that predicts it most closely.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.detector import tuning

NO_TAG, WAYS = 0, 16
# A row of a table: the tag, the events, and then these four for each feature.
TAG, EVENTS, FIRST = range(3)
COUNT, LEVEL, SPREAD, STREAK, PER_FEATURE = range(5)
# A field's pooled figures for a feature: a count, the mean deviation as an amount and as a share of the
# level, and the mean log of the level; and the level and spread of the values, whatever their category.
DEVIATIONS, AMOUNT, SHARE, LOG_LEVEL, OVERALL = range(5)
POOLED = OVERALL + PER_FEATURE
USED, TOTAL, SQUARES, COUNTS = range(4)  # A field's categories, events, and squares of their events.
_POOLED_MEMORY = 2000.0
_EVENTS_KEPT = 2.0**20


@per_event
def measure(
    tables: Floats,
    pooled: Floats,
    counts: Floats,
    tags: Integers,
    values: Floats,
    cursor: NDArray[np.int64],
    learn: bool,
    can_grow: bool,
    out: Floats,
) -> None:
    """Fill `out` (3, rows, fields with a rarity + features) with each distance, level and spread.

    It goes on from row `cursor[0]`, and stops early if it `can_grow` and a table is a quarter full.
    """
    features = values.shape[1]
    rarities = out.shape[2] - features
    for i in range(cursor[0], len(values)):
        for field in range(len(tables)):
            if learn and can_grow and counts[field, USED] * 4 > tables.shape[1]:
                return
        for j in range(features):
            _measure_from_all(pooled[0, j, OVERALL:], values[i, j], out[:, i, rarities + j])
        for field in range(len(tables)):
            entry = tables[field, _place(tables[field], tags[i, field])]
            known = tags[i, field] != NO_TAG and entry[TAG] == tags[i, field]
            if field < rarities:
                out[0, i, field] = (
                    _rarity(counts[field], entry[EVENTS] * known) if tags[i, field] else math.nan
                )
            for j in range(features * known):
                own = entry[FIRST + PER_FEATURE * j :]
                _measure(own, pooled[field, j], values[i, j], out[:, i, rarities + j])
            if learn and tags[i, field] != NO_TAG:
                _count(entry, counts[field], tables[field], tags[i, field])
                for j in range(features):
                    _learn(entry[FIRST + PER_FEATURE * j :], pooled[field, j], values[i, j])
        for j in range(features * learn):
            overall = pooled[0, j, OVERALL:]
            _move(overall, values[i, j], overall[SPREAD], _POOLED_MEMORY)
        cursor[0] = i + 1


@internal
def _place(table: Floats, tag: int) -> int:
    """Where the category is, or else where it would go."""
    best = tag % len(table)
    for step in range(WAYS):
        place = (tag + step) % len(table)
        if table[place, TAG] == tag:
            return place
        best = place if table[place, EVENTS] < table[best, EVENTS] else best
    return best


@per_event
def rehash(old: Floats, new: Floats) -> None:
    for entry in old:
        if entry[TAG] != NO_TAG:
            place = _place(new, int(entry[TAG]))
            for k in range(len(entry)):
                new[place, k] = entry[k]


@internal
def _rarity(counts: Floats, events: float) -> float:
    typical = counts[SQUARES] / max(counts[TOTAL], 1.0)
    return math.log(max(typical / (tuning.RARE * (events + 1)), 1.0))


@internal
def _count(entry: Floats, counts: Floats, table: Floats, tag: int) -> None:
    if entry[TAG] != tag:
        counts[USED] += entry[TAG] == NO_TAG
        for k in range(len(entry)):
            entry[k] = 0.0
        entry[TAG] = tag
    counts[SQUARES] += 2 * entry[EVENTS] + 1
    counts[TOTAL], entry[EVENTS] = counts[TOTAL] + 1, entry[EVENTS] + 1
    if counts[TOTAL] >= _EVENTS_KEPT:
        counts[TOTAL], counts[SQUARES] = counts[TOTAL] / 2, counts[SQUARES] / 4
        for place in range(len(table)):
            table[place, EVENTS] /= 2


@internal
def _measure_from_all(overall: Floats, value: float, out: Any) -> None:
    """A new category may have any level, so only a value far beyond all others stands out."""
    spread = _floored(overall[SPREAD], overall[LEVEL])
    out[0] = math.asinh((value - overall[LEVEL]) / spread) if overall[COUNT] > 2 else math.nan
    out[1], out[2] = overall[LEVEL], -spread


@internal
def _measure(own: Floats, pooled: Floats, value: float, out: Any) -> None:
    if own[COUNT] and pooled[DEVIATIONS] > 2:
        spread = _spread(own, pooled)
        if out[2] < 0 or spread < out[2]:
            out[0], out[1], out[2] = (value - own[LEVEL]) / spread, own[LEVEL], spread


@internal
def _spread(own: Floats, pooled: Floats) -> float:
    """The mean size of the next value's distance from the level, which is itself uncertain."""
    is_relative = pooled[SHARE] * math.exp(pooled[LOG_LEVEL]) < pooled[AMOUNT] and own[LEVEL] != 0
    borrowed, weight = pooled[SHARE] * abs(own[LEVEL]) if is_relative else pooled[AMOUNT], own[COUNT] - 1
    spread = borrowed + (own[SPREAD] - borrowed) * weight / (weight + tuning.POOLED_WEIGHT)
    return _floored(spread, own[LEVEL]) * math.sqrt(1 + 1 / min(own[COUNT], tuning.CATEGORY_MEMORY))


@internal
def _floored(spread: float, level: float) -> float:
    return max(spread, 1e-9 * abs(level), 1e-30)


@internal
def _learn(own: Floats, pooled: Floats, value: float) -> None:
    spread = 0.0
    if own[COUNT] and math.isfinite(value):
        spread = _spread(own, pooled) if pooled[DEVIATIONS] > 16 else abs(value - own[LEVEL])
        size = min(abs(value - own[LEVEL]), tuning.CATEGORY_CLIP * spread) / math.sqrt(1 + 1 / own[COUNT])
        level = max(abs(own[LEVEL]), size, 1e-30)
        pooled[DEVIATIONS] += 1
        gain = 1 / min(pooled[DEVIATIONS], _POOLED_MEMORY)
        pooled[AMOUNT] += gain * (size - pooled[AMOUNT])
        pooled[SHARE] += gain * (size / level - pooled[SHARE])
        pooled[LOG_LEVEL] += gain * (math.log(level) - pooled[LOG_LEVEL])
    _move(own, value, spread, tuning.CATEGORY_MEMORY)


@internal
def _move(own: Floats, value: float, spread: float, memory: float) -> None:
    """Move a level and its spread toward a value. If far values keep coming, the level is wrong."""
    if not math.isfinite(value):
        return
    distance, limit = min(max(value, -1e37), 1e37) - own[LEVEL], tuning.CATEGORY_CLIP * spread
    side = math.copysign(1.0, distance) * (abs(distance) > limit > 0)
    own[STREAK] = own[STREAK] + side if own[STREAK] * side > 0 else side
    if not own[COUNT] or abs(own[STREAK]) > min(own[COUNT], memory / 2):
        own[COUNT], own[LEVEL], own[SPREAD], own[STREAK] = 1.0, min(max(value, -1e37), 1e37), 0.0, 0.0
        return
    distance = side * limit if side else distance
    own[SPREAD] += (abs(distance) / math.sqrt(1 + 1 / own[COUNT]) - own[SPREAD]) / min(own[COUNT], memory)
    own[COUNT] += 1
    own[LEVEL] += distance / min(own[COUNT], memory)
