"""A tally against the reference: how far apart they are, how surely, and in which features."""

import math

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import subroutine
from isoline.kernels.drift.layout import (
    COLUMNS,
    COUNTS,
    DEVIANCES,
    DIRECTION,
    HISTORY,
    MOMENTS,
    NULL,
    PAIRS,
    PROBE_RULES,
    SQUARES,
    SUMS,
    WAVE_STEPS,
    WAVES,
    WEIGHT,
    WINDOWS,
    Model,
    doubles,
    integers,
    singles,
)
from isoline.kernels.drift.null import (
    CEILING,
    ERROR,
    FREEDOM,
    LONG_RUN,
    MEAN,
    VARIANCE,
    deviance,
    weight_column,
)
from isoline.kernels.drift.probes import CLUSTER, HANDICAP, OVERALL, PER_FEATURE, SHAPE, SHARE, SINE, SPREADS
from isoline.kernels.drift.tails import (
    chi_squared_deviate,
    chi_squared_ratio,
    deviance_of,
    normalised,
    takeover,
    two_sided,
)


@subroutine
def _wave_norms(model: Model, tally: int) -> tuple[float, float, float]:
    """‖q − p‖², ‖q‖² and ‖p‖², for the mean Fourier features q of the tally and p of the reference."""
    waves, known = doubles(model, tally + WAVES), singles(model, HISTORY + WAVES)
    own, usual = (
        1 / doubles(model, tally + COUNTS)[0, WEIGHT],
        1 / singles(model, HISTORY + COUNTS)[0, WEIGHT],
    )
    m, squared, window_norm, reference_norm = waves.shape[1], 0.0, 0.0, 0.0
    for row in range(2):
        for k in range(m):
            q, p = waves[row, k] * own, known[row, k] * usual
            squared += (q - p) * (q - p)
            window_norm += q * q
            reference_norm += p * p
    return squared / m, window_norm / m, reference_norm / m


@subroutine
def joint_distance(model: Model, tally: int, rate: float) -> tuple[float, float, float, float]:
    """The debiased ‖p − q‖ / √(‖p‖² + ‖q‖²), its least value after a verdict, its p-value, and the value
    at which that would be `rate`.

    The bias from wandering features is a cautious guess, and must not cancel a change that is proven.
    """
    null, counts, d = (
        singles(model, NULL),
        singles(model, HISTORY + COUNTS)[0],
        len(integers(model, COLUMNS)[0]),
    )
    n, known, norm2 = doubles(model, tally + COUNTS)[0, WEIGHT], counts[WEIGHT], model.norm2
    squared, window_norm, reference_norm = _wave_norms(model, tally)
    # An event's Fourier features have norm 1, so these are their total variances.
    own, usual = max(1 - window_norm, 0.0) * n / (n - 1), max(1 - reference_norm, 1e-4)
    chance = 1 / n + 1 / known

    # Dependence inflates the distance as it does the sin z and cos z probes, or as past windows showed.
    total = plain = doubt = 0.0
    for k in range(SINE * d, SHAPE * d):
        variance = min(null[LONG_RUN, k] / n, null[CEILING, k]) + null[ERROR, k]
        total += variance
        plain += null[VARIANCE, k] * chance
        doubt += variance / null[FREEDOM, k]
    inflation, freedom = max(total / plain, 1.0), total / doubt
    seen = 0.0 if model.disordered else counts[WAVE_STEPS] / (max(counts[WINDOWS], 1.0) * usual)
    inflation += takeover(seen / inflation, counts[WINDOWS] / (norm2 * norm2)) * (seen - inflation)
    excess = (inflation - 1) * usual

    # The null is a weighted sum of χ²; match one χ² to its three moments. The excess is taken to lie in one
    # direction, which is the worst case.
    variance = max(own, usual)
    second, third = variance * norm2 + excess, variance * model.norm3 + excess
    shape = (second / third) ** 6.0
    mean, unit = chance * model.caution * (variance + excess), chance * model.caution * second * shape**0.5
    p_value, ratio = 1.0, 1 + (squared - mean) / unit
    if ratio > 1:
        p_value = two_sided(normalised(chi_squared_deviate(ratio, shape) ** 2.0, freedom)) / 2
    needed = freedom * math.expm1(min(deviance_of(2 * rate) / (freedom - 0.5), 50.0))
    bar = mean + unit * (chi_squared_ratio(math.sqrt(needed), shape) - 1)

    bias, overlap = own / n + usual / known, max(window_norm + reference_norm - squared, 1e-12)
    l2, least = _l2(squared - bias - excess * chance, overlap), _l2((squared - bias) / 2, overlap)
    return l2, least, p_value, _l2(bar - bias - excess * chance, overlap)


@subroutine
def _l2(squared: float, overlap: float) -> float:
    return math.sqrt(squared / (squared + overlap)) if squared > 0 else 0.0


@subroutine
def test_probes(model: Model, tally: int) -> float:
    """Put each probe's evidence in DEVIANCES. Returns their smallest p-value, corrected for their number."""
    moments, counts = doubles(model, tally + MOMENTS), doubles(model, tally + COUNTS)[0]
    means, rules, found = (
        singles(model, NULL)[MEAN],
        singles(model, PROBE_RULES),
        singles(model, DEVIANCES)[0],
    )
    pairs, first_pair, best = integers(model, PAIRS), PER_FEATURE * len(integers(model, COLUMNS)[0]), 0
    for k in range(first_pair + len(pairs) + OVERALL):
        n, away = max(counts[weight_column(model, k)], 1.0), 0.0
        if 0 <= k - first_pair < len(pairs):
            for j in pairs[k - first_pair]:
                away += (moments[SUMS, j] / n - means[j]) ** 2.0
        gap = moments[SUMS, k] / n - means[k]
        squares = moments[SQUARES, k] / n - means[k] * (means[k] + 2 * gap)
        found[k] = deviance(model, k, n, gap, max(squares, gap * gap), away)
        if found[k] - rules[HANDICAP, k] > found[best] - rules[HANDICAP, best]:
            best = k
    return two_sided(found[best]) / rules[SHARE, best]


@subroutine
def blame(model: Model, evidence: Floats) -> None:
    """From DEVIANCES, put each column's evidence of change in `evidence`."""
    for column in range(len(evidence)):
        evidence[column] = 0
    found, columns, pairs = singles(model, DEVIANCES)[0], integers(model, COLUMNS)[0], integers(model, PAIRS)
    d = len(columns)
    overall, floor, strongest = PER_FEATURE * d + len(pairs), 0.0, 0.0
    for j in range(d):
        for kind in range(1, PER_FEATURE):
            found[j] = max(found[j], found[kind * d + j])
        floor, strongest = max(floor, min(found[j] / 2.0, 6.0)), max(strongest, found[j])  # Often by chance.
    if found[overall + SPREADS] >= strongest:  # All spreads changed, each a little.
        floor = 0.0
    for j in range(d):
        evidence[columns[j]] += max(found[j] - floor, 0.0)
    # A pair, or a cluster, is to blame only for what a change in one feature does not explain.
    for k in range(len(pairs)):
        a, b = pairs[k, 0], pairs[k, 1]
        unexplained = max(found[PER_FEATURE * d + k] - max(found[a], found[b]) - 8.0, 0.0)
        evidence[columns[a]] += unexplained / 2
        evidence[columns[b]] += unexplained / 2
    direction, length = singles(model, DIRECTION)[0], 1e-9
    for j in range(d):
        length += direction[j] ** 2.0
    for j in range(d):
        evidence[columns[j]] += (
            max(found[overall + CLUSTER] - strongest - 8.0, 0.0) * direction[j] ** 2.0 / length
        )
