"""From log f to a p-value, through the weighted leave-one-out values of the sample.

A value's severity is log(1 + how far its log f lies below the highest). Within the sample's reach the
p-value is the weight at or above that severity. Beyond it the tail goes on as a power law, which is right
for heavy tails and cautious for light ones.
"""

import math
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.fastmath import LN_2
from isoline.kernels.compile.jit import internal, per_event, subroutine

_KNOTS = 48
_TIE = 1e-4  # Severities this close are equal: duplicates differ by float32 rounding.
_FORGIVEN_WEIGHT = 12.0
_EXTREMES = 16


class Calibration(NamedTuple):
    """`knots` holds rising severities and their scores.

    At a distance g past the last knot, the score has risen by 2 ln(1 + g/`length`)/`decade`.
    """

    knots: Floats
    top: float
    decade: float
    length: float


def calibrate(
    log2_values: Floats, weights: Floats, points: Singles, contamination: float
) -> tuple[Calibration, Floats]:
    """The calibration, and for each row the share of the weight at or below its value (0 if it is gross)."""
    knots, standing, room = np.empty((2, _KNOTS)), np.zeros(len(weights)), np.empty((4, len(weights)))
    order = log2_values.argsort()
    numbers = _calibrate(log2_values, weights, points, order, float(contamination), room, knots, standing)
    return Calibration(knots, *numbers), standing


@per_event
def _calibrate(
    log2_values: Floats,
    weights: Floats,
    points: Singles,
    order: Integers,
    contamination: float,
    room: Floats,
    knots: Floats,
    standing: Floats,
) -> tuple[float, float, float]:
    severity, above, top, total = room[0], room[1], log2_values[order[-1]], 0.0
    for k in range(len(order)):
        total += weights[order[k]]
        severity[k], above[k] = _severity(log2_values[order[k]], top), total
    scale = _tail_scale(severity, above, points.shape[1])
    gross = _count_gross(severity, above, scale, contamination)
    forgiven, ranks = above[gross - 1] if gross else 0.0, room[2]
    for k in range(gross, len(order)):
        standing[order[k]] = above[k] / total
        above[k] -= forgiven
        ranks[k] = (above[k] - (weights[order[k]] - 1) / 2) / (total - forgiven + 1)
    severity, above, ranks = severity[gross:], above[gross:], ranks[gross:]
    if contamination:
        scale = _tail_scale(severity, above, points.shape[1])
    for k in range(_KNOTS):
        knots[1, k] = -math.log10(ranks[0]) * math.pow(k / (_KNOTS - 1), 1.5)
        knots[0, k] = _interpolate(math.pow(10.0, -knots[1, k]), ranks, severity) + _TIE
    knots[0, 0] = min(knots[0, 0], _TIE)
    # A long-tailed feature lands far past the last point as a matter of course, and must not score as if not.
    radial = _radial_scale(points, weights, order[gross:], room[2], room[3])
    return top, scale * math.log(10.0), max(math.exp(knots[0, -1] / 2), 2 / scale * radial)


@internal
def _severity(log2_value: float, top: float) -> float:
    return math.log(1 + max(top - log2_value, 0.0) * LN_2)


@subroutine
def _interpolate(x: float, xs: Floats, ys: Floats) -> float:
    """As `np.interp`, which is slow to compile."""
    low, span = 0, len(xs) - 1
    if not xs[0] < x <= xs[span]:
        return ys[span] if x > xs[0] else ys[0]
    while span > 1:
        half = span >> 1
        low += half * (xs[low + half] < x)
        span -= half
    return ys[low] + (x - xs[low]) / (xs[low + 1] - xs[low]) * (ys[low + 1] - ys[low])


@subroutine
def _slope(severity: Floats, above: Floats, near: float, far: float) -> float:
    """The rise in severity over which the tail thins by e, between two shares of the weight."""
    rise = _interpolate(far * above[-1], above, severity) - _interpolate(near * above[-1], above, severity)
    return rise / math.log(near / far)


@subroutine
def _tail_scale(severity: Floats, above: Floats, dimension: int) -> float:
    """The rise in severity over which the tail thins by e: the most cautious of three estimates."""
    # With few features, severity climbs faster past the last point than between the quantiles.
    floor = 0.07 + 0.35 / dimension + 8 / above[-1]
    return max(max(_slope(severity, above, 0.1, 0.02), _mean_spacing(severity, above)), floor)


@internal
def _radial_scale(points: Singles, weights: Floats, rows: Integers, radii: Floats, above: Floats) -> float:
    """The distance from 0 over which these rows thin by e, at their edge."""
    count = min(len(rows), _EXTREMES + 1)
    for i in range(len(rows)):
        radius, weight = 0.0, weights[rows[i]]
        for a in range(points.shape[1]):
            radius += LN_2 * points[rows[i], a] * points[rows[i], a]
        radius, k = math.sqrt(radius), min(i, count)
        while k and radii[k - 1] < radius:  # Insert it among the outermost.
            radii[k], above[k] = radii[k - 1], above[k - 1]
            k -= 1
        radii[k], above[k] = radius, weight
    for k in range(1, count):
        above[k] += above[k - 1]
    return _mean_spacing(radii[:count], above)


@subroutine
def _mean_spacing(descending: Floats, above: Floats) -> float:
    """In an exponential tail, each gap between the highest values times its rank has this mean (Rényi)."""
    # The three largest may be faults; 1.6 makes up for leaving them out.
    first = second = third = rest = 0.0
    for k in range(min(_EXTREMES, len(descending) - 1)):
        gap = (descending[k] - descending[k + 1]) * above[k]
        first, gap = max(first, gap), min(first, gap)
        second, gap = max(second, gap), min(second, gap)
        third, rest = max(third, gap), rest + min(third, gap)
    return 1.6 * rest / (_EXTREMES - 3)


@internal
def _count_gross(severity: Floats, above: Floats, scale: float, contamination: float) -> int:
    """How many of the most severe rows stand apart from the tail.

    They are faults, not the tail: counting them would raise the level until their repeats were silent. The
    allowance is small, and fades in a long stream, whose level lies deeper in the tail anyway.
    """
    total, scale, gross = above[-1], min(scale, 0.85), 0
    share = min(1.5 * contamination, 0.5)  # By chance, a sample may hold more than the stream.
    allowance = max(min(_FORGIVEN_WEIGHT, min(total / 20, 2e5 / total)), share * total)
    if contamination:  # Then the tail is no guide to its own scale.
        scale = min(scale, _slope(severity, above, 1.8 * share, share))
    for k in range(len(above) - 1):
        gap = severity[k] - severity[k + 1]
        # In an exponential tail, gaps narrow as 1/rank. So a narrow gap can set many outliers apart.
        is_among_many = share > 0 and gap * (k + 1) > 10 * scale
        is_apart = gap * above[k] > 3.5 * scale if gap > 2 * scale else is_among_many
        if above[k] <= allowance and gap > 0.3 and is_apart:
            gross = k + 1
    return gross


def log2_value_at(score: float, calibration: Calibration) -> float:
    """The inverse of `score_of`."""
    knots, top, decade, length = calibration
    beyond = length * math.expm1(min(max(score - knots.item(-1), 0.0) * decade / 2, 300.0))
    distance = math.exp(np.interp(score, knots[1], knots[0]) / 2) + beyond
    return top - (distance**2 - 1) / LN_2


@per_event
def score_of(log2_value: float, calibration: Calibration) -> float:
    """-log10 of the p-value."""
    knots, top, decade, length = calibration
    severity = _severity(log2_value, top)
    if severity > knots[0, -1]:
        beyond = math.exp(severity / 2) - math.exp(knots[0, -1] / 2)
        return knots[1, -1] + 2 * math.log(1 + beyond / length) / decade
    return _interpolate(severity, knots[0], knots[1])
