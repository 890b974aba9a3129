"""Fit what a tally measures to a sample: a scaling, the pairs of features to watch, and the smoothing.

The fit is cut into short steps. A stream takes one step for each event, so that the keys of a fleet that
start together do not all spend a long time on the same tick.
"""

import math

import numpy as np
from numpy import float32 as f32

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.fastmath import LOG2_E, exp2
from isoline.kernels.compile.jit import inner_loop, subroutine, vector_step
from isoline.kernels.drift.layout import (
    COLUMNS,
    CORRELATIONS,
    GRAM,
    PAIR_TERMS,
    PAIRS,
    SCALING,
    SPECTRUM_Z,
    Model,
    doubles,
    integers,
    singles,
)
from isoline.kernels.drift.probes import CENTRE, INVERSE_SCALE, LIMIT, STEADY_LIMIT
from isoline.kernels.drift.sketch import scaled

JOINT_STEPS = 2  # After one step for each feature: the pairs, and the spectrum.
_NORMAL_IQR, _NORMAL_DECILE_RANGE = 1.349, 2.563
_ROUNDING = 1e-14  # Relative differences below this come from arithmetic, not from the data.
_STORAGE_ROUNDING = 1e-5  # And below this share of the decile range, from keeping values as float32.
_WIDEST_LIMIT = 100.0


@inner_loop
def fit_step(model: Model, sample: Floats, values: Floats, z: Singles) -> None:
    """Take the next of the `model.unfitted` steps.

    `sample` is n rows with NaN for gaps. `values` (n,) and `z` (features, n) are scratch space.
    """
    model.unfitted -= 1
    model.revision += 1
    if model.unfitted >= JOINT_STEPS:
        _fit_feature(model, sample, len(z) + JOINT_STEPS - 1 - model.unfitted, values)
    elif model.unfitted:
        _fill_scaled(model, sample, z)
        _fit_pairs(model, z, singles(model, CORRELATIONS)[0])
    else:
        _fill_scaled(model, sample, singles(model, SPECTRUM_Z))
        _fit_spectrum(model, singles(model, SPECTRUM_Z), singles(model, GRAM))


@subroutine
def limit_for(memory: float) -> float:
    """Where to clip the probe z of a feature whose values depend on each other over `memory` events.

    A tight limit keeps a glitch out of the reference. A feature that wanders needs room.
    """
    return min(STEADY_LIMIT * math.sqrt(memory), _WIDEST_LIMIT) if memory > 3 else STEADY_LIMIT


@subroutine
def _fit_feature(model: Model, sample: Floats, j: int, values: Floats) -> None:
    column, n = integers(model, COLUMNS)[0, j], 0
    for i in range(len(sample)):
        values[n] = sample[i, column]
        n += sample[i, column] == sample[i, column]
    centre, scale = _centre_and_scale(values[:n]) if n else (0.0, 1.0)

    # Quartiles waste data, and an error in the scale is an error in l2. Clip at their scale and use all rows.
    total = squares = steps = last = 0.0
    for i in range(len(sample)):
        z = max(min(scaled(sample[i, column], centre, 1 / scale), STEADY_LIMIT), -STEADY_LIMIT)
        total, squares, steps, last = total + z, squares + z * z, steps + (z - last) ** 2, z
    variance = max(squares - total * total / max(n, 1), 0.0) / max(n, 1)
    scaling = doubles(model, SCALING)
    scaling[CENTRE, j], scaling[INVERSE_SCALE, j] = centre, 1 / (scale * max(math.sqrt(variance), 0.5))
    scaling[LIMIT, j] = limit_for(4 * n * variance / max(steps, 1e-9) - 1)  # That of an AR(1) process.


@subroutine
def _centre_and_scale(values: Floats) -> tuple[float, float]:
    """The median and a robust standard deviation. It reorders `values`."""
    n = len(values)
    middle, quarter, tenth = n // 2, n // 4, n // 10
    centre = select(values, middle)
    lower, low = select(values[: middle + 1], quarter), select(values[: quarter + 1], tenth)
    upper = select(values[middle:], n - 1 - quarter - middle)
    high = select(values[n - 1 - quarter :], quarter - tenth)
    rounding = max(_ROUNDING * abs(centre), _STORAGE_ROUNDING * (high - low))
    scale = max((upper - lower) / _NORMAL_IQR, 0.5 * (high - low) / _NORMAL_DECILE_RANGE)
    if upper - lower <= rounding:  # Flags and rare counts: put the usual departure 2 deviations out.
        departures = 0
        for i in range(n):
            values[departures] = distance = abs(values[i] - centre)
            departures += distance > rounding
        if departures > n // 100:
            scale = select(values[:departures], departures // 2) / 2
        else:  # A constant, glitches apart. With a tiny scale any real change stands out.
            scale = min(1e-4 * abs(centre), max(1e-4, 1e-12 * abs(centre))) or 1e-6
    return centre, min(max(scale, 1e-30), 1e300)


@subroutine
def select(values: Floats, rank: int) -> float:
    """The value of this rank from 0, moved to that place with the smaller ones before it (quickselect)."""
    low, high = 0, len(values)
    while high - low > 1:
        pivot = values[(low + high) // 2]
        below = _move_forward(values, low, high, pivot, False)
        if rank < below:
            high = below
            continue
        low = _move_forward(values, below, high, pivot, True)
        if rank < low:
            break
    return values[rank]


@subroutine
def _move_forward(values: Floats, low: int, high: int, pivot: float, ties: bool) -> int:
    """Move the values below the pivot to the front of the range, with no branch to mispredict."""
    for i in range(low, high):
        value = values[np.uint64(i)]
        values[np.uint64(i)], values[np.uint64(low)] = values[np.uint64(low)], value
        low += not value > pivot if ties else value < pivot
    return low


@subroutine
def _fill_scaled(model: Model, sample: Floats, z: Singles) -> None:
    """Fill `z`, which is (d, n), from n evenly spaced rows."""
    columns, scaling, every = integers(model, COLUMNS)[0], doubles(model, SCALING), len(sample) // z.shape[1]
    for j in range(len(z)):
        for i in range(z.shape[1]):
            z[j, i] = scaled(sample[i * every, columns[j]], scaling[CENTRE, j], scaling[INVERSE_SCALE, j])


@vector_step
def _fit_pairs(model: Model, z: Singles, correlations: Singles) -> None:
    """Pick the most correlated pairs, each with the Gaussian score function for a change in correlation."""
    (d, n), varying = z.shape, 0
    for j in range(d):
        total = squares = f32(0)
        for i in range(n):
            z[j, i] = max(min(z[j, i], f32(STEADY_LIMIT)), f32(-STEADY_LIMIT))
            total, squares = total + z[j, i], squares + z[j, i] * z[j, i]
        varying += squares > 1e-6
        inverse = f32(1 / math.sqrt(max(squares - total * total / n, 1e-6)))
        for i in range(n):
            z[j, i] = (z[j, i] - total / f32(n)) * inverse
    # With this σ a shift of δ in every feature has l2² = 1 − exp(−δ²/5) in any dimension.
    model.sigma = math.sqrt(1.25 * max(varying, 1) - 1)

    pairs, terms, kept = integers(model, PAIRS), singles(model, PAIR_TERMS), 0
    for a in range(d):
        for b in range(a + 1, d):
            rho = f32(0)
            for i in range(n):
                rho += z[a, i] * z[b, i]
            place, kept = kept, min(kept + 1, len(pairs))
            while place > 0 and abs(rho) > abs(correlations[place - 1]):  # An insertion sort of the best.
                place -= 1
                if place + 1 < kept:
                    correlations[place + 1] = correlations[place]
                    pairs[place + 1, 0], pairs[place + 1, 1] = pairs[place, 0], pairs[place, 1]
            if place < kept:
                correlations[place], pairs[place, 0], pairs[place, 1] = rho, a, b
    for k in range(len(pairs)):
        clipped = max(min(correlations[k], 0.999), -0.999)
        # The probe is clipped to ±1, which this puts at 2.5 of its standard deviations.
        terms[k, 0] = math.sqrt(1 + clipped**2) / (2.5 * (1 - clipped**2))
        terms[k, 1] = terms[k, 0] * clipped / (1 + clipped**2)


@vector_step
def _fit_spectrum(model: Model, z: Singles, gram: Singles) -> None:
    """The shape of the squared distance's null, from a centred Gram matrix, which has the same spectrum."""
    n, factor = len(gram), f32(-LOG2_E / (4 * model.sigma**2))
    for a in range(n):
        for b in range(n):
            gram[a, b] = 0
        for j in range(len(z)):
            own = z[j, a]
            for b in range(n):
                gram[a, b] += (own - z[j, b]) * (own - z[j, b])
        for b in range(n):
            gram[a, b] = exp2(factor * gram[a, b])
    means, mean = z[0], f32(0)
    for a in range(n):
        total = f32(0)
        for b in range(n):
            total += gram[a, b]
        means[a] = total / f32(n)
        mean += means[a] / f32(n)
    trace = second = third = f32(0)
    for a in range(n):
        for b in range(n):
            gram[a, b] += mean - means[b] - means[a]
        trace += gram[a, a]
        gram[a, a] = 0  # The diagonal would bias the powers of the eigenvalues upwards.
    for a in range(n):
        for b in range(a):
            product = f32(0)
            for c in range(n):
                product += gram[a, c] * gram[b, c]
            second, third = second + f32(2) * gram[a, b] ** 2, third + f32(2) * gram[a, b] * product
    model.norm2 = model.norm3 = 1.0
    if trace > 1e-3 and second > 0:
        model.norm2 = max(min(math.sqrt(second * n / (n - 1)) / trace, 1.0), 0.02)
        cubed = max(third * n * n / ((n - 1) * (n - 2)) / trace**3, model.norm2**4)
        model.norm3 = min(cubed ** (1 / 3), model.norm2)
