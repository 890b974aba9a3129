"""A sketch against the reference: how far apart they are, how surely, and in which features."""

import math

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.jit import inner_loop
from isoline.kernels.drift.basis import Basis
from isoline.kernels.drift.null import (
    CEILING,
    ERROR,
    FREEDOM,
    LONG_RUN,
    VARIANCE,
    WINDOW_STEPS,
    WINDOWS,
    normalised,
    takeover,
)
from isoline.kernels.drift.sketch import COSINES, COUNTS, OVERALL_PROBES, PROBES_PER_FEATURE, SINES, WEIGHT


@inner_loop
def probe_tests(d: int) -> int:
    """The probes to correct for. Pairs that are not watched count too: the rest were picked as extreme."""
    return PROBES_PER_FEATURE * d + d * (d - 1) // 2 + OVERALL_PROBES


@inner_loop
def joint_distance(
    sketch: Singles,
    history: Floats,
    null: Singles,
    basis: Basis,
    m: int,
    n: float,
    caution: float,
) -> tuple[float, float, float]:
    """The debiased ‖p − q‖ / √(‖p‖² + ‖q‖²), its least value after a verdict, and its one-sided p-value.

    The sketch is worth `n` events. The bias from wandering features is a cautious guess, and must
    not cancel a change that is proven.
    """
    d, norm2, norm3, known = len(basis.columns), basis.norm2, basis.norm3, history[COUNTS, WEIGHT]
    squared = window_norm = reference_norm = 0.0
    for row in range(COSINES, SINES + 1):
        for k in range(m):
            q, p = sketch[row, k] / sketch[COUNTS, WEIGHT], history[row, k] / known
            squared += (q - p) * (q - p) / m
            window_norm += q * q / m
            reference_norm += p * p / m
    # An event's Fourier features have norm 1, so these are their total variances.
    own, usual = max(1 - window_norm, 0.0) * n / (n - 1), max(1 - reference_norm, 1e-4)
    chance = 1 / n + 1 / known

    # Dependence inflates the distance as it does the sin z and cos z probes, or as past windows showed.
    total = plain = doubt = 0.0
    for k in range(d, 3 * d):
        variance = min(null[LONG_RUN, k] / n, null[CEILING, k]) + null[ERROR, k]
        total += variance
        plain += null[VARIANCE, k] * chance
        doubt += variance / null[FREEDOM, k]
    inflation = max(total / plain, 1.0)
    windows = history[COUNTS, WINDOWS]
    seen = history[WINDOW_STEPS, null.shape[1]] / (max(windows, 1.0) * usual)
    inflation += takeover(seen / inflation, windows / (norm2 * norm2)) * (seen - inflation)
    excess = (inflation - 1) * usual

    bias, overlap = own / n + usual / known, max(window_norm + reference_norm - squared, 1e-12)
    debiased, least = max(squared - bias - excess * chance, 0.0), max(squared - bias, 0.0) / 2
    l2, least_l2 = math.sqrt(debiased / (debiased + overlap)), math.sqrt(least / (least + overlap))

    # The null is a weighted sum of χ²; match one χ² to its three moments. The excess is taken to lie in one
    # direction, which is the worst case.
    variance = max(own, usual)
    second, third = variance * norm2 + excess, variance * norm3 + excess
    shape = (second / third) ** 6.0
    ratio = 1 + (squared / (chance * caution) - variance - excess) / (second * math.sqrt(shape))
    if ratio <= 1:
        return l2, least_l2, 1.0
    deviate = math.sqrt(shape * (ratio - 1 - math.log(ratio))) + math.sqrt(2 / shape) / 3
    return l2, least_l2, math.erfc(math.sqrt(normalised(deviate * deviate, total / doubt) / 2)) / 2


@inner_loop
def blame(t_squared: Singles, null: Singles, pairs: Integers, evidence: Floats) -> float:
    """Put each feature's evidence of change in `evidence`. Returns the probes' corrected p-value."""
    d = len(evidence)
    strongest = 0.0
    for k in range(len(t_squared)):
        t_squared[k] = normalised(t_squared[k], null[FREEDOM, k])
        strongest = max(strongest, t_squared[k])
    floor = 0.0
    for j in range(d):
        for kind in range(1, PROBES_PER_FEATURE):
            t_squared[j] = max(t_squared[j], t_squared[kind * d + j])
        floor = max(floor, min(t_squared[j] / 2.0, 6.0))  # What chance often gives.
    if t_squared[len(t_squared) - OVERALL_PROBES] >= strongest:  # All spreads changed, each a little.
        floor = 0.0
    for j in range(d):
        evidence[j] = max(t_squared[j] - floor, 0.0)
    for k in range(len(pairs)):
        a, b = pairs[k, 0], pairs[k, 1]
        # A pair is to blame only for what a change in one of its features does not explain.
        unexplained = max(t_squared[PROBES_PER_FEATURE * d + k] - max(t_squared[a], t_squared[b]) - 8.0, 0.0)
        evidence[a] += unexplained / 2
        evidence[b] += unexplained / 2
    return math.erfc(math.sqrt(strongest / 2)) * probe_tests(d)
