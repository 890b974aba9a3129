"""Feed a value to a feature's smoothers, forecast and tails."""

import math
from typing import Any

from isoline.kernels.compile.jit import internal, subroutine
from isoline.kernels.detector import forecast, paging, tuning, views, warp
from isoline.kernels.detector.cycles import DAY, WEEK
from isoline.kernels.detector.feature import WARM_UP, fill_views
from isoline.kernels.detector.forecast import FORECASTERS
from isoline.kernels.detector.views import LIVELY, LONG, QUICK, SHORT, VALUE, VIEWS
from isoline.kernels.detector.warp import DOWN, UP


@internal
def track(feature: Any, sight: Any) -> None:
    """Move the smoothers and, unless the value is suspect, the forecast."""
    normal, smoothers, warps = feature.normal, feature.smoothers, feature.warps
    smoothers.repeats, smoothers.last = views.repeats(smoothers, sight.reading), sight.reading
    below, above = sight.leeway[VALUE, DOWN], sight.leeway[VALUE, UP]
    reading = normal.origin + warp.clipped(warps[VALUE], sight.views[VALUE], below, above)
    if abs(reading - sight.reading) > warps[VALUE].sides[UP].scale:
        fill_views(feature, sight, reading)
    else:
        reading = sight.reading
    views.keep(smoothers, sight.views)
    if not sight.suspect:
        forecast.learn(
            normal.forecast, reading, sight.quick, sight.shapes[DAY], sight.shapes[WEEK], sight.guesses
        )
        return
    # A level that lags behind its values shows a trend, which goes on through the fault.
    for k in range(FORECASTERS):
        normal.forecast.state[k] += tuning.SLOW_GAIN * warps[LONG].centre


@subroutine
def absorb(feature: Any, sight: Any, rules: Any, teach: bool) -> None:
    warps, blocks, normal = feature.warps, feature.blocks, feature.normal
    feature.seen += 1
    if teach:
        for view in range(VIEWS):
            warp.note_peak(warps[view], sight.views[view])
        blocks.filled += 1
    track(feature, sight)
    if not sight.suspect and teach:
        young = 1 / min(feature.seen, tuning.PEAK_BLOCK * blocks.count + WARM_UP)
        normal.habit += max(1 / feature.seen, tuning.HABIT_GAIN) * (feature.smoothers.repeats - normal.habit)
        for view in range(VIEWS):
            warp.note_spread(warps[view], sight.views[view], max(young, rules.warp_gain))
    if blocks.filled >= (tuning.PEAK_BLOCK if feature.seen > 2 * WARM_UP else 2):
        _close_block(feature, rules)


@subroutine
def _close_block(feature: Any, rules: Any) -> None:
    feature.blocks.count, feature.blocks.filled = feature.blocks.count + 1, 0.0
    for view in range(VIEWS):
        warp.close_block(feature.warps[view], feature.blocks.count)
    forecast.weigh(feature.normal.forecast, rules.forecasters)
    if feature.seen >= feature.warp_at and not feature.regime.run:
        fit_warps(feature, rules)


@subroutine
def fit_warps(feature: Any, rules: Any) -> None:
    warps, blocks = feature.warps, feature.blocks
    factor = 0.5 ** (min(feature.seen - feature.warped_at, tuning.WARP_INTERVAL) * rules.warp_gain)
    blocks.count *= factor
    events = blocks.count * tuning.PEAK_BLOCK
    feature.warped_at = feature.seen
    feature.warp_at = feature.seen + min(tuning.WARP_GROWTH * events, tuning.WARP_INTERVAL)
    feature.youth = paging.youth(feature.seen)
    is_forced = not rules.forecasters & 1 << forecast.LEVEL
    feature.followed = is_forced or forecast.is_useful(feature.normal.forecast, feature.followed)
    warp.fit_blocks(blocks)
    # Rounding must not look like a change, even in a constant or a cycle with no noise.
    rounding = 1e-13 * abs(feature.normal.origin) + 1e-4 * math.sqrt(warps[VALUE].variance) + 1e-30
    for view in range(VIEWS):
        warp.fade(warps[view], factor)
        wander = (warps[QUICK].variance + 1e-300) / (warps[view].variance + 1e-300)
        crossings = events * min(wander, views.gain(view) * tuning.SMOOTHED_CROSSINGS)
        floor = tuning.SPREAD_FLOOR + tuning.WANDER_FLOOR / math.sqrt(1 + crossings / 16)
        least = max(floor * math.sqrt(warps[view].variance), rounding, feature.total.resolution)
        warp.fit(
            warps[view],
            blocks.count,
            least,
            tuning.ECHO * (view != VALUE),
            feature.normal.habit > tuning.FLAT_HABIT,
        )


@internal
def calm_down(feature: Any) -> None:
    smoothers, warps = feature.smoothers, feature.warps
    smoothers.short, smoothers.long = warps[SHORT].centre, warps[LONG].centre
    smoothers.lively = warps[LIVELY].centre
