"""Fit what a tally measures to a sample: a scaling, the pairs of features to watch, and the smoothing."""

from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.drift.layout import LARGEST, pair_count
from isoline.kernels.drift.probes import STEADY_LIMIT, WIDEST_LIMIT
from isoline.kernels.drift.sketch import FARTHEST
from isoline.kernels.sampling.scaling import centre_and_scale

_SPECTRUM_ROWS = 64


class Basis(NamedTuple):
    """Fitted once for a reference, so that both sides of every comparison are scaled alike."""

    scaling: Floats  # (3, d): each feature's centre, 1 / standard deviation, and the limit of its probe z
    pairs: Integers  # (k, 2)
    pair_terms: Floats  # (k, 3): the weights of a·b and of a² + b² in a pair's probe, and its correlation
    sigma: float  # the smoothing, in standard deviations
    norm2: float  # Schatten 2- and 3-norms of the Fourier features' covariance, over its trace
    norm3: float


def smoothing(features: int) -> float:
    """σ, chosen so that a shift of δ in every feature has l2² = 1 − exp(−δ²/5) in any dimension."""
    return float(np.sqrt(1.25 * features - 1))


def fit_basis(sample: Floats) -> Basis:
    """`sample` is (n, d), in its order in time, with NaN for gaps."""
    sample = sample.clip(-LARGEST, LARGEST)
    present = np.maximum((sample == sample).sum(axis=0), 1)
    centre, scale = centre_and_scale(_without_glitches(sample, present))
    z = (sample - centre) / scale
    z = np.where(z == z, z, 0.0).clip(-FARTHEST, FARTHEST)

    # Quartiles waste data, and an error in the scale is an error in l2. Clip at their scale and use all rows.
    near = z.clip(-STEADY_LIMIT, STEADY_LIMIT)
    squares = np.maximum((near * near).sum(axis=0) - near.sum(axis=0) ** 2 / present, 0.0)
    deviation = np.maximum(np.sqrt(squares / present), 0.5)
    z /= deviation

    # A tight limit keeps a glitch out of the reference. A feature that wanders needs room.
    memory = 4 * squares / (((near[1:] - near[:-1]) ** 2).sum(axis=0) + 1e-9) - 1  # As for an AR(1) process.
    limit = np.minimum(STEADY_LIMIT * np.sqrt(np.where(memory > 3, memory, 1.0)), WIDEST_LIMIT)
    sigma = smoothing(max(int((squares > 1e-6).sum()), 1))
    return Basis(np.array([centre, 1 / (scale * deviation), limit]), *_pairs(z), sigma, *_spectrum(z, sigma))


def _without_glitches(sample: Floats, present: Integers) -> Floats:
    """Clip 1% at each end, since a flag's or a constant's scale comes from its few departures."""
    ordered, each = np.sort(sample, axis=0), np.arange(sample.shape[1])
    return sample.clip(ordered[present // 100, each], ordered[present - 1 - present // 100, each])


def _pairs(z: Floats) -> tuple[Integers, Floats]:
    """The most correlated pairs, each with the Gaussian score function for a change in its correlation."""
    d = z.shape[1]
    if d == 1:
        return np.empty((0, 2), np.int64), np.empty((0, 3))
    z = z.clip(-STEADY_LIMIT, STEADY_LIMIT)
    z -= z.mean(axis=0)
    z /= np.sqrt((z * z).sum(axis=0)) + 1e-9
    first, second = np.nonzero(np.arange(d)[:, None] < np.arange(d))
    correlation = (z.T @ z)[first, second]
    kept = np.sort(np.argsort(-np.abs(correlation).round(6), kind="stable")[: pair_count(d)])
    rho = correlation[kept].clip(-0.999, 0.999)
    # The probe is clipped to ±1, which this puts at 2.5 of its standard deviations.
    gain = np.sqrt(1 + rho**2) / (2.5 * (1 - rho**2))
    return np.array([first[kept], second[kept]]).T, np.array([gain, gain * rho / (1 + rho**2), rho]).T


def _spectrum(z: Floats, sigma: float) -> tuple[float, float]:
    """The shape of the squared distance's null, from a centred Gram matrix, which has the same spectrum."""
    z = z[:: len(z) // _SPECTRUM_ROWS] / (2 * sigma)
    squares = (z * z).sum(axis=1)
    gram = np.exp(np.maximum(2 * z @ z.T - squares[:, None] - squares, -30))
    means = gram.mean(axis=0)
    gram -= means[:, None] + means - means.mean()
    trace = gram.trace()
    if trace < 1e-3:
        return 1.0, 1.0
    gram /= trace
    # Even a diagonal of equal entries adds 1/n to the sum of squares, which is bias.
    second = max(np.vdot(gram, gram) - 1 / len(z), 4e-4)
    third = np.vdot(gram @ gram, gram) - 3 * second / len(z) - 1 / len(z) ** 2
    return float(np.sqrt(second)), float(np.cbrt(min(max(third, second**2), second**1.5)))
