"""A bounded, weighted sample that keeps what matters most.

A row of weight w and importance a stays with probability min(1, w·a/τ), and its weight is divided by that
probability, so weighted sums over the sample estimate sums over the whole stream without bias. Time decay
is a factor on the weights. τ is whatever fills the reservoir; new events pass the same test on arrival.
"""

import math

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.compile.jit import per_event
from isoline.kernels.compile.random import uniform


@per_event
def admit(weight: float, importance: float, threshold: float, seed: int, index: int) -> float:
    """The weight with which event number `index` enters the sample, or 0 if it does not."""
    if weight * importance >= threshold:
        return weight
    return threshold / importance if uniform(seed, index) * threshold < weight * importance else 0.0


def thin(weights: Floats, importance: Floats, capacity: int, draw: float) -> tuple[Floats, float]:
    """New weights, of which at most `capacity` are not zero, and τ (0 if nothing had to go).

    Systematic sampling in order of importance, from one uniform `draw`, keeps each stratum's total weight
    almost exactly.
    """
    if np.count_nonzero(weights) <= capacity:
        return weights, 0.0
    order, (thinned, chances) = importance.argsort(kind="stable"), np.zeros((2, len(weights)))
    return thinned, _thin(weights, importance, order, draw, chances, np.empty(capacity, np.int64), thinned)


@per_event
def _thin(
    weights: Floats,
    importance: Floats,
    order: Integers,
    draw: float,
    chances: Floats,
    picks: Integers,
    thinned: Floats,
) -> float:
    # Rows that reach τ are kept for certain, and the others share the remaining places. So τ falls, and
    # more rows reach it, until it settles.
    threshold = math.inf
    while True:
        rest, places = 0.0, len(picks)
        for i in range(len(weights)):
            size = weights[i] * importance[i]
            rest += size if size < threshold else 0.0
            places -= size >= threshold
        if not 0 < rest / places < threshold:
            break
        threshold = rest / places
    for k in range(len(order)):
        chances[k] = min(weights[order[k]] * importance[order[k]] / threshold, 1.0)
    _pick_evenly(chances, draw, picks)
    for k in range(len(picks)):
        i = order[picks[k]]
        thinned[i] = max(weights[i], threshold / importance[i])
    return threshold


def representatives(weights: Floats, count: int) -> Integers:
    """`count` row numbers, each row in proportion to its weight: an unweighted view of the sample."""
    picks = np.empty(count, np.int64)
    _pick_evenly(weights, 0.5, picks)
    return picks


@per_event
def _pick_evenly(sizes: Floats, draw: float, picks: Integers) -> None:
    """Lay the sizes end to end, and pick the rows at even steps along them."""
    total = 0.0
    for i in range(len(sizes)):
        total += sizes[i]
    i, edge, step = -1, 0.0, total / len(picks)
    for k in range(len(picks)):
        while i < len(sizes) - 1 and not edge >= (k + 1 - draw) * step:
            i += 1
            edge += sizes[i]
        picks[k] = i
