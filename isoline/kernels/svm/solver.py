"""Coordinate descent on the dual of (1/n) Σ wᵢ φ(yᵢ f(xᵢ)) + λ‖f‖², which has no offset.

With K the unnormalised kernel and t = 2λn(√(2π)σ)^d, the minimiser is f = Σ βᵢ yᵢ K(xᵢ, ·) / t, where
βᵢ = -wᵢ φ'(yᵢ f(xᵢ)). Each step solves that condition for one βᵢ. Rows of K are computed when needed, which
is about as fast as reading them from memory and keeps memory linear in n.
"""

import math
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.fastmath import exp2
from isoline.kernels.compile.jit import internal, per_event, vector_step
from isoline.kernels.svm.gaussian import aligned_zeros, as_centres, fill_exponents, mutual_sums

LOSSES = ("hinge", "squared_hinge", "least_squares", "logistic")
_HINGE, _SQUARED_HINGE, _LEAST_SQUARES, _LOGISTIC = range(4)
_MAX_SWEEPS = 20_000


class Solution(NamedTuple):
    beta: Floats
    t: float


def solve(
    points: Singles,
    weights: Floats,
    *,
    labels: Floats | None = None,
    loss: str = "hinge",
    t: float | None = None,
    nu: float | None = None,
    start: Floats | None = None,
    tolerance: float = 1e-3,
) -> Solution:
    """Solve for stretched (n, d) `points`, given `t`, or else find the t at which Σβ = ν Σw.

    `labels` are ±1, `start` is a first guess at β, and `tolerance` bounds the error in each condition.
    """
    labels = np.ones(len(points)) if labels is None else labels
    target = 0.0 if nu is None else min(nu, 1 - 1e-6) * float(weights.sum())
    if start is None:
        beta = np.zeros(len(points)) if nu is None else nu * weights
    else:
        beta = np.minimum(np.maximum(start, 0), weights) if loss in ("hinge", "logistic") else start.copy()
    centres = as_centres(points)
    sums = mutual_sums(points, centres, beta * labels, np.arange(len(points)))
    code, scratch = LOSSES.index(loss), aligned_zeros(len(sums))
    t = _descend(points, centres, labels, weights, code, t or 0.0, target, tolerance, beta, scratch, sums)
    return Solution(beta, t)


@vector_step
def _first_t(sums: Floats, weights: Floats, target: float) -> float:
    """The points with the lowest sums are at their bound, so t is near the sum where the target is met."""
    low = high = 0.0
    for i in range(len(weights)):
        high = max(high, sums[i])
    for _ in range(16):
        middle, below = (low + high) / 2, 0.0
        for i in range(len(weights)):
            below += weights[i] if sums[i] <= middle else 0.0
        low, high = (middle, high) if below < target else (low, middle)
    return high if high else 1.0


@vector_step
def _add_row(point: Singles, centres: Singles, step: float, scratch: Singles, sums: Floats) -> None:
    fill_exponents(point, centres, scratch)
    for i in range(len(sums)):
        scratch[i] = exp2(-scratch[i])
    # In one loop with the float64 sums, the exponentials would get vectors of half the length.
    for i in range(len(sums)):
        sums[i] += step * scratch[i]


@internal
def _violation(loss: int, beta: float, weight: float, margin: float) -> float:
    if loss == _HINGE:
        return max((1 - margin) * (beta < weight), (margin - 1) * (beta > 0))
    if loss == _LOGISTIC:
        return abs(beta / weight - 1 / (1 + math.exp(margin)))
    return abs(beta / weight - 2 * (1 - margin if loss == _LEAST_SQUARES else max(1 - margin, 0.0)))


@per_event
def best_beta(loss: int, beta: float, weight: float, margin: float, slope: float) -> float:
    """The β that meets its condition, when the margin rises by `slope` for each unit of β."""
    if loss == _HINGE:
        return min(max(beta + (1 - margin) / slope, 0.0), weight)
    rest = margin - slope * beta
    if loss == _LOGISTIC:
        # Newton's method on the new margin, from the side where it cannot overshoot.
        margin = min(max(rest, 0.0), rest + slope * weight)
        for _ in range(1000):
            share = 1 / (1 + math.exp(margin))
            step = (margin - rest - slope * weight * share) / (1 + slope * weight * share * (1 - share))
            margin -= step
            if abs(step) < 1e-9:
                break
        return weight / (1 + math.exp(margin))
    best = 2 * weight * (1 - rest) / (1 + 2 * weight * slope)
    return best if loss == _LEAST_SQUARES else max(best, 0.0)


@per_event
def _descend(
    points: Singles,
    centres: Singles,
    labels: Floats,
    weights: Floats,
    loss: int,
    t: float,
    target: float,
    tolerance: float,
    beta: Floats,
    scratch: Singles,
    sums: Floats,
) -> float:
    """Sweep until all conditions hold. A `target` for Σβ makes t its augmented-Lagrangian multiplier.

    At first, `sums` lack each point's own term, and t is 0 if it is to be found.
    """
    count, excess, bar = len(points), -target, 0.25
    for i in range(count):
        excess += beta[i]
        sums[i] += beta[i] * labels[i]
    t = t if t else _first_t(sums, weights, target)
    for sweep in range(_MAX_SWEEPS):
        penalty = min(2 * t / target, 1.0) if target else 0.0
        worst, inverse = 0.0, 1 / t
        # A new order each sweep: a fixed one crawls when all points are coupled.
        stride = (1_000_003 + 30_030 * sweep) % count
        while math.gcd(stride, count) != 1:
            stride += 1
        i = 0
        for _ in range(count):
            i += stride - count if i + stride >= count else stride
            margin = (labels[i] * sums[i] + penalty * excess) * inverse
            violation = _violation(loss, beta[i], weights[i], margin)
            worst = max(worst, violation)
            if violation > bar:
                best = best_beta(loss, beta[i], weights[i], margin, (1 + penalty) * inverse)
                _add_row(points[i], centres, (best - beta[i]) * labels[i], scratch, sums)
                excess += best - beta[i]
                beta[i] = best
        if worst <= tolerance and abs(excess) <= tolerance * target + (not target) * abs(excess):
            return t - penalty * excess
        t = max(t - penalty * excess, t / 2)
        # Looking costs far less than stepping, so step only where the violation is among the worst.
        bar = max(worst / 2, tolerance / 2)
    return t
