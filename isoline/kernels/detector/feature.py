"""One feature's state, and what it has seen of the value in hand."""

import math
from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import cycles, forecast, leeway, paging, regime, rest, totals, views, warp
from isoline.kernels.detector.forecast import FORECASTERS
from isoline.kernels.detector.views import LONG, QUICK, SHORT, VALUE, VIEWS
from isoline.kernels.detector.warp import DOWN, UP

WARM_UP = 16
LARGEST = 1e37  # Peaks and samples are float32.

# A normal: the forecast, the level that the VALUE view is measured from, and the usual count of repeats.
# `pending` is how far recent acceptances moved each cycle's offset.
NORMAL = np.dtype([("forecast", forecast.FORECAST), ("origin", "f8"), ("habit", "f8"), ("pending", "f8", 2)])
FEATURE = np.dtype(
    [
        ("rest", rest.REST),
        ("smoothers", views.SMOOTHERS),
        ("seen", "f8"),  # Values since the feature began, or began again.
        ("warp_at", "f8"),  # The count at which the warps are next fitted, and at which they last were.
        ("warped_at", "f8"),
        ("youth", "f8"),
        ("hushed", "f8"),  # Events in a row with far less noise than usual.
        ("moved_at", "f8"),  # The stream's elapsed seconds when it last took up another normal.
        ("followed", "i8"),  # Whether its forecast beats the plain level.
        ("cycle", "i8"),  # 1 + the cycle that has proved itself, or 0; and the mean of its shape.
        ("best_cycle", "i8"),  # The longest that ever has.
        ("cycle_middle", "f8"),
        ("run_urgency", "f8"),  # The highest in the current run.
        ("is_new_table", "i8"),  # Whether the next value may come from anywhere in the known range.
        ("is_restarting", "i8"),  # Whether the user has asked it to forget the old regime.
        ("side", "f8"),  # +1 if only a rise matters, −1 if only a fall.
        ("least_change", "f8"),
        ("least_share", "f8"),
        ("recent", "f8", WARM_UP),  # The first values, and later the last ones of a run.
        ("total", totals.TOTAL),
        ("normal", NORMAL),
        ("former", NORMAL),
        ("visits", cycles.VISIT, 2),
        ("blocks", warp.BLOCKS),
        ("warps", warp.WARP, VIEWS),
        ("regime", regime.REGIME),
        ("routine", paging.ROUTINE),
    ]
)
# What `look` found. Learning and explaining start from it.
SIGHT = np.dtype(
    [
        ("ready", "i8"),
        ("suspect", "i8"),
        ("fits_former", "i8"),
        ("is_idle_time", "i8"),  # Whether the reading is always this at this time. Then it is not stuck.
        ("value", "f8"),  # As given; NaN for a gap.
        ("steps", "f8"),
        ("reading", "f8"),  # The value, or a total's rate.
        ("shapes", "f8", 2),
        ("tilts", "f8", 2),
        ("guesses", "f8", FORECASTERS),
        ("quick", "f8"),
        ("slow", "f8"),
        ("leeway", "f8", (3, 2)),  # For each side of the first three views.
        ("views", "f8", VIEWS),
        ("surprises", "f8", VIEWS),
        ("surprise", "f8"),
        ("spare", NORMAL),  # Room for a swap.
        ("plain_urgency", "f8"),  # Before routine is allowed for.
        ("urgency", "f8"),
    ]
)


@internal
def fill_views(feature: Any, sight: Any, reading: float) -> None:
    bias = feature.warps[SHORT].centre
    quick = leeway.beyond(feature.warps, sight, QUICK, reading - sight.quick)
    slow = leeway.beyond(feature.warps, sight, SHORT, reading - sight.slow - bias) + bias
    views.fill(feature.smoothers, reading - feature.normal.origin, quick, slow, feature.seen, sight.views)


@internal
def expected(feature: Any, sight: Any) -> float:
    """The reading's forecast: the quick one, unless that has already followed most of the change."""
    if not feature.followed:
        return sight.slow
    is_sudden = abs(sight.reading - sight.quick) >= abs(sight.reading - sight.slow) / 2
    return sight.quick + feature.warps[QUICK].centre if is_sudden else sight.slow + feature.warps[LONG].centre


@internal
def is_negligible(feature: Any, sight: Any) -> bool:
    """Whether the reading is within the user's `min_change` of what was expected."""
    usual = expected(feature, sight)
    return abs(sight.reading - usual) < max(feature.least_change, feature.least_share * abs(usual))


@internal
def fill_columns(feature: Any, sight: Any, columns: Any, first: int) -> None:
    """The two coordinates that the level set may use: the value, and its distance from the forecast."""
    if not sight.ready:
        columns[first] = columns[first + 1] = math.nan
        return
    columns[first], columns[first + 1] = sight.views[VALUE], sight.views[QUICK]
    if sight.leeway[VALUE, UP] or sight.leeway[VALUE, DOWN]:
        centre = feature.warps[VALUE].centre
        columns[first] = centre + leeway.beyond(feature.warps, sight, VALUE, sight.views[VALUE] - centre)


@internal
def is_out(feature: Any) -> bool:
    """Whether its new normal is an outage: one value, over and over, where that was not its habit."""
    return feature.regime.former == regime.LEFT and feature.smoothers.repeats > 8 + 4 * feature.former.habit


@internal
def as_value(feature: Any, sight: Any, reading: float) -> float:
    """The value that would have given this reading."""
    return feature.total.last + reading * sight.steps if feature.total.is_total else reading
