"""Generated streams that several test files use."""

import numpy as np
from scipy.signal import lfilter

MIXTURE = [(0.6, (0.0, 0.0), 1.0), (0.37, (4.0, 3.0), 0.7), (0.03, (-4.0, 6.0), 0.5)]  # Share, mean, spread.


def normal(rows, features=8, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, features))


def autoregressive(phi, rows, features=8, seed=0):
    """A stationary AR(1) process with unit variance."""
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], normal(rows + 1000, features, seed), axis=0)[1000:]


def mixture(rows, seed=0):
    shares, means, spreads = map(np.array, zip(*MIXTURE, strict=True))
    modes = np.random.default_rng(seed + 1000).choice(len(shares), rows, p=shares)
    return means[modes] + normal(rows, 2, seed) * spreads[modes, None]


def mixture_density(points):
    return sum(
        share * np.exp(-((points - mean) ** 2).sum(axis=1) / (2 * spread**2)) / (2 * np.pi * spread**2)
        for share, mean, spread in MIXTURE
    )


def level_set_error(detector):
    """The symmetric difference between a detector's 99% region and the mixture's, over the latter's area."""
    grid = np.stack(np.meshgrid(np.linspace(-8, 8, 200), np.linspace(-6, 10, 200)), axis=-1).reshape(-1, 2)
    inside = mixture_density(grid) > np.quantile(mixture_density(mixture(500_000)), 0.01)
    return ((detector.score_many(grid) < 2) ^ inside).sum() / inside.sum()


def as_dicts(rows):
    return [{f"x{j}": value for j, value in enumerate(row)} for row in np.asarray(rows).tolist()]
