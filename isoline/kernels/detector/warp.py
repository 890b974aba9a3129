"""Put each side of a view on one scale, the surprise −ln p, through that side's own tail.

The tail is that of the peaks of short blocks. Its edge and scale come from quantiles of the highest tenth of
them, so a few past incidents do not move it. The peaks are kept as a short sorted list with weights.
"""

import math
from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import tuning

UP, DOWN = range(2)
KEPT = 24

SIDE = np.dtype(
    [
        ("peak", "f8"),  # Of the open block. The lower side holds negated values.
        ("edge", "f8"),  # From the centre.
        ("scale", "f8"),
        ("kept", "f8"),  # The sum of `weights`.
        ("peaks", "f4", KEPT),  # Falling. A place that is not in use has no weight.
        ("weights", "f4", KEPT),
    ]
)
WARP = np.dtype([("centre", "f8"), ("mean", "f8"), ("variance", "f8"), ("width", "f8"), ("sides", SIDE, 2)])
# `width` is about how far a view usually strays. BLOCKS is what all the views of a feature share.
BLOCKS = np.dtype([("count", "f8"), ("filled", "f8"), ("at_edge", "f8"), ("power", "f8")])


@internal
def clear(warp: Any) -> None:
    warp.centre = warp.mean = warp.variance = 0.0
    for side in (warp.sides[UP], warp.sides[DOWN]):
        side.peak, side.kept, side.edge, side.scale = -math.inf, 0.0, math.inf, 0.0
        for k in range(KEPT):
            side.weights[k] = 0.0


@internal
def surprise(warp: Any, blocks: Any, distance: float) -> float:
    """For a signed distance from the centre. It is quadratic up to the edge, and a power law beyond."""
    side, size = warp.sides[1 if distance < 0 else 0], abs(distance)
    if size <= side.edge:
        return blocks.at_edge * (size / side.edge) ** 2
    return blocks.at_edge + blocks.power * math.log(1 + (size - side.edge) / (blocks.power * side.scale))


@internal
def reach(warp: Any, side: int, scales: float) -> float:
    """The distance from the centre that lies so many scales past the edge."""
    return warp.sides[side].edge + scales * warp.sides[side].scale


@internal
def clipped(warp: Any, value: float, below: float, above: float) -> float:
    """To the range that is learned, with this much more room on each side."""
    low, high = reach(warp, DOWN, tuning.CLIP_SCALES), reach(warp, UP, tuning.CLIP_SCALES)
    return min(max(value, warp.centre - low - below), warp.centre + high + above)


@internal
def note_peak(warp: Any, value: float) -> None:
    warp.sides[UP].peak = max(warp.sides[UP].peak, value)
    warp.sides[DOWN].peak = max(warp.sides[DOWN].peak, -value)


@internal
def note_spread(warp: Any, value: float, gain: float) -> None:
    distance = value - warp.mean
    warp.mean += gain * distance
    warp.variance += gain * (distance * (value - warp.mean) - warp.variance)


@internal
def close_block(warp: Any, count: float) -> None:
    """Keep the block's two peaks, if they are high enough to matter among `count` blocks."""
    for side in (warp.sides[UP], warp.sides[DOWN]):
        needed = 1.5 * tail_size(count)
        if side.peak > side.peaks[KEPT - 1] or side.kept < needed or not side.weights[KEPT - 1]:
            _insert(side, needed)
        side.peak = -math.inf


@subroutine
def _insert(side: Any, needed: float) -> None:
    peaks, weights, peak = side.peaks, side.weights, np.float32(side.peak)
    side.kept += 1
    place = 0
    while place < KEPT and weights[place] and peaks[place] > peak:
        place += 1
    if place < KEPT and (peaks[place] == peak or not weights[place]):
        peaks[place], weights[place] = peak, weights[place] + 1
        return
    weight = np.float32(1)
    for k in range(place, KEPT):
        peaks[k], weights[k], peak, weight = peak, weight, peaks[k], weights[k]
    # The list is one too long. Drop its last entry, or else merge the two neighbours that matter least.
    if not weight or side.kept - weight >= needed:
        side.kept -= weight
        return
    best, least, above = KEPT - 1, (weights[KEPT - 1] + weight) ** 2 / side.kept, np.float32(0)
    for k in range(KEPT - 1):
        above += weights[k]
        if (weights[k] + weights[k + 1]) ** 2 < least * above:
            best, least = k, (weights[k] + weights[k + 1]) ** 2 / above
    for k in range(KEPT - 1, best, -1):
        peaks[k], weights[k], peak, weight = peak, weight, peaks[k], weights[k]
    weights[best] += weight
    peaks[best] += (peak - peaks[best]) * (weight / weights[best])


@internal
def tail_size(count: float) -> float:
    """How many of `count` peaks make the tail."""
    return min(max(tuning.FEWEST_PEAKS, tuning.TAIL_SHARE * count), 0.75 * count)


@internal
def fade(warp: Any, factor: float) -> None:
    for side in (warp.sides[UP], warp.sides[DOWN]):
        side.kept *= factor
        for k in range(KEPT):
            side.weights[k] *= factor


@internal
def fit_blocks(blocks: Any) -> None:
    size = tail_size(blocks.count)
    blocks.at_edge, blocks.power = math.log((blocks.count + 1) / (size + 1)), tuning.CERTAINTY * size


@subroutine
def fit(warp: Any, count: float, least_scale: float, echo: float, is_flat: bool) -> None:
    """Set the centre, and each side's edge and scale. A side has at least `echo` of the other's scale."""
    size, warp.centre = tail_size(count), warp.mean
    for side, centre in ((warp.sides[UP], warp.mean), (warp.sides[DOWN], -warp.mean)):
        farthest = centre + tuning.FARTHEST * math.sqrt(warp.variance)
        if is_flat and count > tuning.YOUNG_BLOCKS:
            # Its variance says nothing, so it goes by the blips that have recurred.
            farthest = max(farthest, centre + tuning.FARTHEST_BLIPS * (_recurring(side) - centre))
        elif warp.variance <= 0:
            farthest = math.inf
        edge, excess = min(max(_quantile(side, size), centre), farthest), 0.0
        for k in range(KEPT):
            excess += (
                side.weights[k] * max(min(side.peaks[k], farthest) - edge, 0.0) if side.weights[k] else 0.0
            )
        # An exponential tail halves in ln 2 scales.
        half = max(min(_quantile(side, size / 2), farthest) - edge, 0.0)
        quarter = max(min(_quantile(side, size / 4), farthest) - edge, 0.0)
        robust = (half / math.log(2) + quarter / math.log(4)) / 2
        side.scale = max(robust + tuning.MEAN_EXCESS * (excess / size - robust), least_scale)
        side.edge = max(edge - centre, least_scale / 10)
    up, down = warp.sides[UP], warp.sides[DOWN]
    up.scale, down.scale = max(up.scale, echo * down.scale), max(down.scale, echo * up.scale)
    warp.width = max((up.edge + down.edge) / 2, math.sqrt(warp.variance), least_scale)


@internal
def _recurring(side: Any) -> float:
    """The highest value that more peaks have reached than one fault gives."""
    above = 0.0
    for k in range(KEPT):
        above += side.weights[k]
        if above > 3:
            return np.float64(side.peaks[k])
    return -math.inf


@subroutine
def _quantile(side: Any, rank: float) -> float:
    """The value that `rank` peaks lie above."""
    above, last_rank, last_peak = 0.0, -0.5, np.float64(side.peaks[0])
    for k in range(KEPT):
        if not side.weights[k]:
            break
        middle = above + side.weights[k] / 2 - 0.5
        if middle >= rank:
            return last_peak + (side.peaks[k] - last_peak) * (rank - last_rank) / (middle - last_rank)
        above, last_rank, last_peak = above + side.weights[k], middle, np.float64(side.peaks[k])
    return last_peak
