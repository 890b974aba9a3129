"""From log f to a p-value, through the weighted leave-one-out values of the sample.

A value's severity is log(1 + how far its log f lies below the highest). Within the sample's reach the
p-value is the weight at or above that severity. Beyond it the tail goes on as a power law, which is right
for heavy tails and cautious for light ones.
"""

import math
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.fastmath import LN_2
from isoline.kernels.compile.jit import per_event

_KNOTS = 48
_TIE = 1e-4  # Severities this close are equal: duplicates differ by float32 rounding.
_FORGIVEN_WEIGHT = 12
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
    log2_values: Floats, weights: Floats, radii: Floats, dimension: int, contamination: float
) -> tuple[Calibration, Floats]:
    """The calibration, and for each row the share of the weight at or below its value (0 if it is gross)."""
    order = np.argsort(log2_values)
    top = float(log2_values[order[-1]])
    severity, weights = np.log1p((top - log2_values[order]) * LN_2), weights[order]
    above = np.cumsum(weights)
    total = float(above[-1])
    scale = _tail_scale(severity, above, dimension)
    gross = _count_gross(severity, above, scale, contamination)
    if contamination and gross:
        scale = _tail_scale(severity[gross:], above[gross:] - above[gross - 1], dimension)
    standing = np.zeros(len(order))
    standing[order[gross:]] = above[gross:] / total

    ranks = np.cumsum(weights[gross:]) - (weights[gross:] - 1) / 2
    ranks = np.maximum.accumulate(ranks) / (float(weights[gross:].sum()) + 1)
    scores = -math.log10(ranks[0]) * np.linspace(0, 1, _KNOTS) ** 1.5
    knots = np.array([np.interp(10.0**-scores, ranks, severity[gross:]) + _TIE, scores])
    knots[0, 0] = min(knots[0, 0], _TIE)
    # A long-tailed feature lands far past the last point as a matter of course, and must not score as if not.
    length = max(math.exp(knots[0, -1] / 2), 2 / scale * _radial_scale(radii[order[gross:]], weights[gross:]))
    return Calibration(knots, top, scale * math.log(10), length), standing


def _tail_scale(severity: Floats, above: Floats, dimension: int) -> float:
    """The rise in severity over which the tail thins by e: the most cautious of three estimates."""
    total = float(above[-1])
    near, far = np.interp([0.1 * total, 0.02 * total], above, severity)
    # With few features, severity climbs faster past the last point than between the quantiles.
    floor = 0.07 + 0.35 / dimension + 8 / total
    return max(float(far - near) / math.log(5), _mean_spacing(severity, above), floor)


def _radial_scale(radii: Floats, weights: Floats) -> float:
    """The distance over which the sample thins by e, at its edge. `radii` are stretched distances from 0."""
    outermost = np.argsort(-radii)[: _EXTREMES + 1]
    return _mean_spacing(radii[outermost] * math.sqrt(LN_2), np.cumsum(weights[outermost]))


def _mean_spacing(descending: Floats, above: Floats) -> float:
    """In an exponential tail, each gap between the highest values times its rank has this mean (Rényi)."""
    gaps = -np.diff(descending[: _EXTREMES + 1])
    # The three largest may be faults; 1.6 makes up for leaving them out.
    return 1.6 * float(np.sort(gaps * above[: len(gaps)])[:-3].sum()) / (_EXTREMES - 3)


def _count_gross(severity: Floats, above: Floats, scale: float, contamination: float) -> int:
    """How many of the most severe rows stand apart from the tail.

    They are faults, not the tail: counting them would raise the level until their repeats were silent. The
    allowance is small, and fades in a long stream, whose level lies deeper in the tail anyway.
    """
    allowance = max(min(_FORGIVEN_WEIGHT, above[-1] / 20, 2e5 / above[-1]), contamination * above[-1])
    count = min(int(np.searchsorted(above, allowance, "right")), len(above) - 1)
    gaps = severity[:count] - severity[1 : count + 1]
    scale = min(scale, 0.85)
    if contamination:  # Then the tail is no guide to its own scale.
        near, far = np.interp(np.array([1.8, 1.0]) * contamination * above[-1], above, severity)
        scale = min(scale, float(far - near) / math.log(1.8))
    apart = np.flatnonzero((gaps > max(0.3, 2 * scale)) & (gaps * above[:count] > 3.5 * scale))
    return int(apart[-1]) + 1 if len(apart) else 0


def log2_value_at(score: float, calibration: Calibration) -> float:
    """The inverse of `score_of`."""
    knots, top, decade, length = calibration
    beyond = length * math.expm1(min(max(score - knots[1, -1], 0.0) * decade / 2, 300.0))
    distance = math.exp(float(np.interp(score, knots[1], knots[0])) / 2) + beyond
    return top - (distance**2 - 1) / LN_2


@per_event
def score_of(log2_value: float, calibration: Calibration) -> float:
    """-log10 of the p-value."""
    knots, top, decade, length = calibration
    severity = math.log(1 + max(top - log2_value, 0.0) * LN_2)
    if severity <= knots[0, 0]:
        return 0.0
    if severity > knots[0, -1]:
        beyond = math.exp(severity / 2) - math.exp(knots[0, -1] / 2)
        return knots[1, -1] + 2 * math.log(1 + beyond / length) / decade
    low, span = 0, knots.shape[1] - 1
    while span > 1:
        half = span >> 1
        low += half * (knots[0, low + half] < severity)
        span -= half
    share = (severity - knots[0, low]) / (knots[0, low + 1] - knots[0, low])
    return knots[1, low] + share * (knots[1, low + 1] - knots[1, low])
