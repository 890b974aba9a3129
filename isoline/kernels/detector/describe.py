"""What is told about an event besides its score: normal bands, cycles, and an alarm's note."""

import math
from typing import Any

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import feature, forecast, warp
from isoline.kernels.detector.layout import EXPECTED, HIGH, LOW
from isoline.kernels.detector.views import QUICK, VALUE
from isoline.kernels.detector.warp import DOWN, UP


@subroutine
def fill_bands(features: Any, sights: Any, alarm_score: float, bands: Floats, row: int) -> None:
    """The values between which one feature alone would stay, but for about the alarm rate."""
    for j in range(len(features)):
        own, sight = features[j], sights[j]
        low = usual = high = math.nan
        if sight.ready:
            # A peak is the highest of a block, and each side has half of the rate.
            scales = max(alarm_score * math.log(10) - math.log(4) - own.blocks.at_edge, 0.0)
            usual = feature.expected(own, sight)
            low, high = _band(own, sight, VALUE, own.normal.origin + own.warps[VALUE].centre, scales)
            if own.followed:
                near_low, near_high = _band(own, sight, QUICK, usual, scales)
                low, high = (
                    (max(low, near_low), min(high, near_high))
                    if low < usual < high
                    else (near_low, near_high)
                )
            low, high = min(low, usual), max(high, usual)
        bands[LOW, row, j], bands[HIGH, row, j] = (
            feature.as_value(own, sight, low),
            feature.as_value(own, sight, high),
        )
        bands[EXPECTED, row, j] = feature.as_value(own, sight, usual)


@internal
def _band(own: Any, sight: Any, view: int, centre: float, scales: float) -> tuple[float, float]:
    below, above = warp.reach(own.warps[view], DOWN, scales), warp.reach(own.warps[view], UP, scales)
    return centre - below - sight.leeway[view, DOWN], centre + above + sight.leeway[view, UP]


@internal
def cycle_of(own: Any, sight: Any) -> float:
    """The periodic part of the value, or NaN if the feature has no cycle that has proved itself."""
    if not (own.cycle and sight.ready and own.followed) or own.total.is_total:
        return math.nan
    return sight.shapes[1 if own.cycle == forecast.FAR_WEEK else 0] - own.cycle_middle


@subroutine
def fill_note(features: Any, sights: Any, columns: Floats, row: int, note: Floats) -> None:
    count = len(features)
    note[0] = row
    for j in range(count):
        own, sight = features[j], sights[j]
        note[1 + j] = note[1 + count + j] = math.nan
        note[1 + 2 * count + len(columns) + j] = sight.value
        if sight.ready:
            note[1 + j] = feature.as_value(own, sight, feature.expected(own, sight))
            surprise = max(sight.surprise, own.run_urgency * sight.suspect)
            note[1 + count + j] = -1.0 if feature.is_negligible(own, sight) else surprise
    for k in range(len(columns)):
        note[1 + 2 * count + k] = columns[k]
