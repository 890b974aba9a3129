"""The Fourier frequencies at which two densities are compared."""

from functools import lru_cache

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.random import normals
from isoline.kernels.drift.layout import FEW_FEATURES

_FREQUENCY_STREAM = 4004


@lru_cache(maxsize=64)
def frequencies(features: int, seed: int, count: int) -> Singles:
    """(features rounded up to 4, count) points that stand in for N(0, I). Models share them: do not write.

    Independent draws would put errors of 15 to 30% into the distance. These have exact second moments and,
    with few features, nearly exact higher ones.
    """
    few = features <= FEW_FEATURES
    points = normals(seed, _FREQUENCY_STREAM, (count, features))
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
