"""What a feature was and what it is: its median, its spread and its share of missing values."""

import math
from typing import Any

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import subroutine
from isoline.kernels.drift.basis import select
from isoline.kernels.drift.layout import (
    BIN_COUNT,
    BINS,
    COLUMNS,
    COUNTS,
    HISTORY,
    LATEST_ROWS,
    RING,
    RING_ROWS,
    SCALING,
    VALUES,
    WEIGHT,
    Model,
    doubles,
    integers,
    singles,
)
from isoline.kernels.drift.probes import CENTRE, INVERSE_SCALE
from isoline.kernels.drift.sketch import BIN_REACH, bin_of, scaled

MEDIANS, SPREADS, GAPS = 0, 2, 4  # In a description, each before and then after.
_NARROW_BINS = 8  # On each side of the centre: up to about 2 standard deviations.


@subroutine
def describe(model: Model, tally: int, j: int, out: Floats) -> None:
    """Write the six numbers of watched feature `j`. NaN stands for what is not known."""
    rows = min(model.stored, LATEST_ROWS)
    _describe_side(model, singles(model, HISTORY + BINS)[j], j, rows, out)
    if math.isnan(out[GAPS]):  # Saved format 1 kept no histograms.
        scaling = doubles(model, SCALING)
        out[MEDIANS], out[SPREADS] = scaling[CENTRE, j], 1 / scaling[INVERSE_SCALE, j]
    rows = min(rows, int(doubles(model, tally + COUNTS)[0, WEIGHT]))
    _describe_side(model, doubles(model, tally + BINS)[j], j, rows, out[1:])


@subroutine
def _describe_side(model: Model, bins: Any, j: int, rows: int, out: Floats) -> None:
    present = 0.0
    for k in range(BIN_COUNT):
        present += bins[k]
    out[MEDIANS] = _quantile(model, bins, j, rows, present / 2)
    lower, upper = (
        _quantile(model, bins, j, rows, present / 4),
        _quantile(model, bins, j, rows, 0.75 * present),
    )
    out[SPREADS], out[GAPS] = (upper - lower) / 1.349, bins[BIN_COUNT] / (present + bins[BIN_COUNT])


@subroutine
def _quantile(model: Model, bins: Any, j: int, rows: int, rank: float) -> float:
    """The value that has `rank` events below it.

    The histogram gives its bin. Where values tie or the bin is wide, the last `rows` events give the rest.
    """
    if not rank > 0:
        return math.nan
    k = 0
    while k < BIN_COUNT - 1 and rank > bins[k]:
        rank, k = rank - bins[k], k + 1
    scaling, column = doubles(model, SCALING), integers(model, COLUMNS)[0, j]
    centre, inverse, share = scaling[CENTRE, j], scaling[INVERSE_SCALE, j], min(rank / bins[k], 0.999)
    values, count, tied = doubles(model, VALUES)[0], 0, True
    for back in range(1, rows + 1):
        value = doubles(model, RING)[(model.stored - back) % RING_ROWS, column]
        if value == value and bin_of(scaled(value, centre, inverse)) == k:
            values[count] = value
            count, tied = count + 1, tied and value == values[0]
    offset = k - BIN_COUNT // 2
    if (count > 1 and tied) or (count and abs(offset) > _NARROW_BINS):
        return select(values[:count], max(min(int(share * count), count - 1), 0))
    if offset == 0 and bins[k] > 4 * (bins[k - 1] + bins[k + 1]):  # A spike at the centre, as of a constant.
        return centre
    position = 2 * (k + share) / BIN_COUNT - 1
    return centre + BIN_REACH * position / (1 - abs(position)) / inverse
