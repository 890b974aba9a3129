"""A feature that no forecast can predict rests: most of its values are only checked against fixed gates.

Its tails and its forecasters go on learning in short spells between rests.
"""

from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import forecast, paging, tuning, views, warp
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.forecast import FAR_DAY, LEVEL
from isoline.kernels.detector.views import QUICK, VALUE, VIEWS
from isoline.kernels.detector.warp import DOWN, UP

REST = np.dtype(
    [
        ("left", "f8"),  # Events; 0 or less while awake.
        ("awake", "f8"),  # Events since the last rest.
        ("is_roused", "i8"),  # Whether the current run broke a rest. To learn from it would bias the tails.
        ("level", "f8"),
        ("origin", "f8"),
        ("most_repeats", "f8"),
        ("low", "f8", VIEWS),
        ("high", "f8", VIEWS),
    ]
)


@internal
def is_due(feature: Any) -> bool:
    is_plain = not (feature.followed or feature.total.is_total or feature.regime.run)
    is_time = feature.seen >= tuning.REST_FROM and feature.rest.awake >= tuning.WAKING_EVENTS
    return is_plain and is_time and not feature.blocks.filled


@subroutine
def begin(feature: Any) -> None:
    rest = feature.rest
    rest.left, rest.awake = tuning.RESTING_EVENTS, 0.0
    rest.level, rest.origin = feature.normal.forecast.state[LEVEL], feature.normal.origin
    rest.most_repeats = tuning.REST_GATE / views.stuck(1.0, feature.normal.habit)
    scales = tuning.REST_GATE - feature.blocks.at_edge
    for view in range(VIEWS):
        each = feature.warps[view]
        rest.low[view] = each.centre - warp.reach(each, DOWN, scales)
        rest.high[view] = each.centre + warp.reach(each, UP, scales)
    # The quick forecasters will miss the values to come, so they are put where the slow ones are.
    forecast.resume(feature.normal.forecast, rest.level)


@internal
def is_quiet(feature: Any, value: float, sight: Any) -> bool:
    """Whether the value passes every gate. If so, `sight` holds all that is needed of it."""
    rest, distance = feature.rest, value - feature.rest.level
    views.fill(feature.smoothers, value - rest.origin, distance, distance, np.inf, sight.views)
    quiet = views.repeats(feature.smoothers, value) <= rest.most_repeats
    for view in range(VIEWS):
        if view != QUICK:
            quiet &= (rest.low[view] <= sight.views[view]) & (sight.views[view] <= rest.high[view])
    sight.ready, sight.suspect, sight.value, sight.reading = 1, 0, value, value
    sight.quick = sight.slow = rest.level
    sight.leeway[VALUE, UP] = sight.leeway[VALUE, DOWN] = sight.surprise = sight.urgency = 0.0
    return quiet


@internal
def learn(feature: Any, sight: Any, timed: bool) -> None:
    """Count a value that is not suspect."""
    smoothers, reading = feature.smoothers, sight.reading
    views.keep(smoothers, sight.views)
    smoothers.repeats, smoothers.last = views.repeats(smoothers, reading), reading
    feature.seen, feature.total.last, feature.rest.left = feature.seen + 1, reading, feature.rest.left - 1
    feature.warped_at, feature.warp_at = feature.warped_at + 1, feature.warp_at + 1
    if sight.surprise:
        feature.rest.left -= tuning.STIR
    paging.learn(feature.routine, sight.plain_urgency if sight.surprise else 0.0)
    if timed:
        for cycle in (DAY, WEEK):
            visit = feature.visits[cycle]
            visit.sum += reading - feature.normal.forecast.state[FAR_DAY + cycle]
            visit.count += 1
