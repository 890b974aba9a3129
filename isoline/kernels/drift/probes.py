"""Probes: functions of an event whose means show a change in one or two features.

The joint L₂ distance dilutes such a change, and cannot name the features. With z the scaled features, the
probes are, in this order:

    z, sin z, cos z, cos 2z, and whether it is missing      for each feature
    a clipped quadratic                                     for each watched pair's correlation
    the mean of cos z                                       for a change in all spreads
    the largest |z| past 2.5                                for heavier tails
    how far z reaches towards the recent outliers           for a new cluster, or a shift of many features
"""

import numpy as np
from numpy import float32 as f32

from isoline.kernels.arrays import Singles
from isoline.kernels.compile.fastmath import cos_turns
from isoline.kernels.compile.jit import vector_step
from isoline.kernels.drift.layout import (
    DIRECTION,
    PAIR_TERMS,
    PAIRS,
    PROBES,
    SCALING,
    Model,
    Z,
    doubles,
    integers,
    pair_count,
    singles,
)

LOCATION, SINE, COSINE, SHAPE, MISSING = range(PER_FEATURE := 5)
SPREADS, TAILS, CLUSTER = range(OVERALL := 3)
CENTRE, INVERSE_SCALE, LIMIT = range(3)  # The rows of SCALING. The probe z is clipped to ±LIMIT.
STEADY_LIMIT, WIDEST_LIMIT = 4.0, 100.0
TURNS = 1 / (2 * np.pi)

# The rows of PROBE_RULES: a probe's share of the false alarms, the same as a handicap in deviance, and the
# most deviance that one event can give it, which keeps a few wild values from being drift.
SHARE, HANDICAP, MOST_PER_EVENT = range(3)
_FEATURE_SHARES = (0.46, 0.02, 0.12, 0.05, 0.02)
_PAIR_SHARE = 0.14
_OVERALL_SHARES = (0.07, 0.02, 0.1)
_DIRECTION_FADE = f32(0.94)  # A stride, so the direction remembers about 64 events.


def probe_rules(d: int) -> Singles:
    """PROBE_RULES for `d` features, padded to whole vectors with probes that are always 0."""
    # Pairs that are not watched count too, since the watched ones were picked as extreme.
    pairs = np.full(pair_count(d), _PAIR_SHARE / max(d * (d - 1) // 2, 1))
    shares = np.concatenate([np.repeat(_FEATURE_SHARES, d) / max(d, 1), pairs, _OVERALL_SHARES])
    most = np.full(len(shares), 2.0)
    most[:d], most[-OVERALL + CLUSTER] = 4.0, 5.0
    padding = (0, -len(shares) % 8)
    shares = np.pad(shares / (1 - _PAIR_SHARE * (d < 2)), padding, constant_values=1e-30)
    return np.array([shares, -2 * np.log(shares), np.pad(most, padding)], f32)


@vector_step
def fill_probes(model: Model, rows: int) -> None:
    """Make PROBES from Z, for the first `rows` rows. The probes for missing values are already there."""
    z, out, scaling = singles(model, Z), singles(model, PROBES), doubles(model, SCALING)
    pairs, terms = integers(model, PAIRS), singles(model, PAIR_TERMS)
    d = scaling.shape[1]
    for i in range(rows):
        location, sines, cosines = out[i], out[i, SINE * d :], out[i, COSINE * d :]
        shapes, paired = out[i, SHAPE * d :], out[i, PER_FEATURE * d :]
        for j in range(d):
            sines[j] = cos_turns(z[i, j] * f32(TURNS) - f32(0.25))
        for j in range(d):
            cosines[j] = cos_turns(z[i, j] * f32(TURNS))
        total = farthest = f32(0)
        for j in range(d):
            limit = f32(scaling[LIMIT, j])
            location[j] = max(min(z[i, j], limit), -limit)
            shapes[j] = f32(2) * cosines[j] * cosines[j] - f32(1)
            total += cosines[j]
            farthest = max(farthest, abs(z[i, j]))
        for k in range(len(pairs)):
            a, b = z[i, np.uint64(pairs[k, 0])], z[i, np.uint64(pairs[k, 1])]
            paired[k] = max(min(terms[k, 0] * a * b - terms[k, 1] * (a * a + b * b), f32(1)), f32(-1))
        paired[len(pairs) + SPREADS] = total / f32(d)
        paired[len(pairs) + TAILS] = _ramp(farthest - f32(2.5))


@vector_step
def follow_outliers(model: Model, rows: int, learn: bool) -> None:
    """Fill the CLUSTER probe, and then turn DIRECTION towards the rows that lie far out.

    Outliers that come by chance lie in all directions. Those of a new cluster lie in one, and repeat.
    """
    z, out, direction = singles(model, Z), singles(model, PROBES), singles(model, DIRECTION)[0]
    d = len(direction)
    probe = PER_FEATURE * d + len(integers(model, PAIRS)) + OVERALL - 1
    varying = f32((model.sigma * model.sigma + 1) / 1.25)
    length = f32(1e-6)
    for j in range(d):
        length += direction[j] * direction[j]
    pairs, terms, variance = integers(model, PAIRS), singles(model, PAIR_TERMS), length
    for k in range(len(pairs)):  # Correlated features reach further along some directions.
        variance += (
            f32(2) * terms[k, 2] * direction[np.uint64(pairs[k, 0])] * direction[np.uint64(pairs[k, 1])]
        )
    inverse, deviation = f32(1) / np.sqrt(max(variance, length)), np.sqrt(f32(2) * varying)
    for i in range(rows):
        reach = f32(0)
        for j in range(d):
            reach += _clipped(z[i, j]) * direction[j]
        out[i, probe] = _ramp((reach * inverse - f32(2)) / f32(1.5))
    if not learn:
        return
    for j in range(d):
        direction[j] = _DIRECTION_FADE * direction[j] + f32(1e-15)  # Never in the slow subnormal range.
    for i in range(rows):
        squares = f32(0)
        for j in range(d):
            squares += _clipped(z[i, j]) * _clipped(z[i, j])
        weight = _ramp(((squares - varying) / deviation - f32(0.9)) / f32(1.5))
        for j in range(d):
            direction[j] += weight * _clipped(z[i, j])


@vector_step
def _ramp(x: f32) -> f32:
    return max(min(x, f32(1)), f32(0))


@vector_step
def _clipped(z: f32) -> f32:
    return max(min(z, f32(STEADY_LIMIT)), f32(-STEADY_LIMIT))
