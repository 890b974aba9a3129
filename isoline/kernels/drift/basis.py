"""What a drift sketch measures: a scaling, Fourier frequencies, and the pairs of features to watch."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.random import normals
from isoline.kernels.detector.baseline import LARGEST
from isoline.kernels.sampling.scaling import centre_and_scale

FEW_FEATURES = 16  # Up to here every pair is watched, and 64 frequencies can be spread evenly.
_FREQUENCY_STREAM = 4004
_SPECTRUM_ROWS = 96


class Basis(NamedTuple):
    """Fitted once per reference, so that both sides of every comparison are scaled alike."""

    columns: Integers  # (d,): those of the data that are watched
    scaling: Floats  # (2, d): each feature's centre and 1 / standard deviation
    pairs: Integers  # (k, 2)
    pair_terms: Singles  # (k, 2): the weights of a·b and of a² + b² in a pair's probe
    sigma: float  # the smoothing, in standard deviations
    norm2: float  # Schatten 2- and 3-norms of the Fourier features' covariance, over its trace
    norm3: float


def smoothing(features: int) -> float:
    """σ, chosen so that a shift of δ in every feature has l2² = 1 − exp(−δ²/5) in any dimension."""
    return float(np.sqrt(1.25 * features - 1))


def fit_basis(sample: Floats, columns: Integers) -> Basis:
    """Fit to `columns` of rows with NaN for gaps. Each of them must have a value."""
    sample = np.ascontiguousarray(sample[:, columns]).clip(-LARGEST, LARGEST)
    centre, scale = centre_and_scale(sample)
    scale = _refined(sample, centre, scale)
    z = np.clip((sample - centre) / scale, -1e4, 1e4)
    z[np.isnan(z)] = 0.0
    sigma = smoothing(max(1, int((np.abs(z) > 1e-3).any(axis=0).sum())))
    return Basis(columns, np.stack([centre, 1 / scale]), *_pairs(z), sigma, *_spectrum(z, sigma))


def _refined(sample: Floats, centre: Floats, scale: Floats) -> Floats:
    # Quartiles waste data, and an error in the scale is an error in l2. Clip at their scale and use all rows.
    z = np.clip((sample - centre) / scale, -4.0, 4.0)
    deviation = np.nanstd(z, axis=0)
    return scale * np.maximum(deviation, 0.5)


def _pairs(z: Floats) -> tuple[Integers, Singles]:
    """The most correlated pairs, each with the Gaussian score function for a change in its correlation."""
    z = np.clip(z, -4.0, 4.0)
    z -= z.mean(axis=0)
    z /= np.sqrt((z * z).sum(axis=0)) + 1e-9
    d = z.shape[1]
    first, second = np.nonzero(np.arange(d)[:, None] < np.arange(d))
    correlation = (z.T @ z)[first, second]
    most = len(correlation) if d <= FEW_FEATURES else 2 * d
    kept = np.sort(np.argsort(-np.abs(correlation).round(6), kind="stable")[:most])
    rho = np.clip(correlation[kept], -0.999, 0.999)
    # The probe is clipped to ±1, which this puts at 2.5 of its standard deviations.
    gain = np.sqrt(1 + rho**2) / (2.5 * (1 - rho**2))
    terms = np.stack([gain, gain * rho / (1 + rho**2)], axis=1)
    return np.stack([first[kept], second[kept]], axis=1), terms.astype(np.float32)


def _spectrum(z: Floats, sigma: float) -> tuple[float, float]:
    """The shape of the squared distance's null, from a centred Gram matrix, which has the same spectrum."""
    z = z[:: -(-len(z) // _SPECTRUM_ROWS)] / (2 * sigma)
    squares = (z * z).sum(axis=1)
    gram = np.exp(2 * z @ z.T - squares[:, None] - squares)
    means = gram.mean(axis=0)
    gram -= means[:, None] + means - means.mean()
    trace = gram.trace()
    if trace < 1e-6:
        return 1.0, 1.0
    gram /= trace
    return float(np.sqrt((gram * gram).sum())), float(np.cbrt((gram @ gram * gram).sum()))


@lru_cache(maxsize=64)
def frequencies(features: int, seed: int) -> Singles:
    """(features rounded up to 4, m) points that stand in for N(0, I). Models share them: do not write.

    Independent draws would put errors of 15 to 30% into the distance. These have exact second moments and,
    with few features, nearly exact higher ones.
    """
    few = features <= FEW_FEATURES
    points = normals(seed, _FREQUENCY_STREAM, (64 if few else 128, features))
    left, _, right = np.linalg.svd(_spread(points) if few else points, full_matrices=False)
    padded = np.zeros((-(-features // 4) * 4, len(points)), np.float32)
    padded[:features] = (left @ right).T * np.sqrt(max(points.shape))
    return padded


def _spread(points: Floats) -> Floats:
    """Descend the kernel discrepancy between the points, with their mirror images, and N(0, I)."""
    count, d = points.shape
    width = 0.4 * d
    for _ in range(200):
        both = np.concatenate([points, -points])
        squares = (both * both).sum(axis=1) / 2
        kernel = np.exp((points @ both.T - squares[:count, None] - squares) / width)
        crowding = kernel.mean(axis=1, keepdims=True)
        pull = (width / (width + 1)) ** (d / 2 + 1) * np.exp(-squares[:count, None] / (width + 1))
        points = points + ((crowding - pull) * points - kernel @ both / (2 * count)) / crowding
    return points
