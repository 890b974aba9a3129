"""A bounded, weighted sample that keeps what matters most.

A row of weight w and importance a stays with probability min(1, w·a/τ), and its weight is divided by that
probability, so weighted sums over the sample estimate sums over the whole stream without bias. Time decay
is a factor on the weights. τ is whatever fills the reservoir; new events pass the same test on arrival.
"""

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
    sizes = weights * importance
    if np.count_nonzero(sizes) <= capacity:
        return weights, 0.0
    ascending = np.sort(sizes)
    # With the k largest kept for certain, the others share the remaining places.
    thresholds = np.cumsum(ascending)[-capacity:] / np.arange(1, capacity + 1)
    threshold = float(thresholds.min())
    order = np.argsort(importance, kind="stable")
    chances = np.minimum(sizes[order] / threshold, 1.0)
    kept = order[_systematic(chances, capacity, draw) > 0]
    thinned = np.zeros(len(weights))
    thinned[kept] = np.maximum(weights[kept], threshold / importance[kept])
    return thinned, threshold


def representatives(weights: Floats, count: int) -> Integers:
    """`count` row numbers, each row in proportion to its weight: an unweighted view of the sample."""
    return np.repeat(np.arange(len(weights)), _systematic(weights, count, 0.5))


def _systematic(sizes: Floats, count: int, draw: float) -> Integers:
    edges = np.cumsum(sizes)
    picks = (edges * (count / edges[-1]) + draw).astype(np.int64)
    picks[1:] -= picks[:-1].copy()
    return picks
