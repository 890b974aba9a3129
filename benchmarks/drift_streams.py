"""Generated streams and closed forms for the drift benchmarks and tests."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

FEATURES = 8


def autoregressive(rng: Generator, n: int, phi: float, d: int = FEATURES) -> np.ndarray:
    """Stationary AR(1) features of unit variance."""
    noise = rng.normal(size=(n, d))
    noise[1:] *= np.sqrt(1 - phi**2)
    return np.ascontiguousarray(lfilter([1], [1, -phi], noise, axis=0))


def usual(rng: Generator, n: int, correlation: float = 0.9) -> np.ndarray:
    """Standard normal features, independent but for the first two."""
    rows = rng.normal(size=(n, FEATURES))
    rows[:, 1] = correlation * rows[:, 0] + np.sqrt(1 - correlation**2) * rows[:, 1]
    return rows


def _with_cluster(rng: Generator, n: int) -> np.ndarray:
    rows = usual(rng, n)
    new = rng.random(n) < 0.1
    rows[new] = 0.5 * rows[new] + 4 / np.sqrt(FEATURES)  # 4 standard deviations from the centre
    return rows


def _with_parity(rng: Generator, n: int) -> np.ndarray:
    rows = usual(rng, n)
    rows[:, 7] = np.abs(rows[:, 7]) * np.sign(rows[:, 5] * rows[:, 6])
    return rows


# What follows `usual` rows, and the features that moved if only some did.
CHANGES: dict[str, tuple[Callable[[Generator, int], np.ndarray], set[int] | None]] = {
    "one mean moves 0.4": (lambda rng, n: usual(rng, n) + 0.4 * np.eye(FEATURES)[4], {4}),
    "all spreads grow 20%": (lambda rng, n: 1.2 * usual(rng, n), None),
    "a correlation flips": (lambda rng, n: usual(rng, n, -0.9), {0, 1}),
    "10% from a new cluster": (_with_cluster, None),
    "one mean jumps 3": (lambda rng, n: usual(rng, n) + 3 * np.eye(FEATURES)[4], {4}),
    "one mean moves 1": (lambda rng, n: usual(rng, n) + np.eye(FEATURES)[4], {4}),
    "a correlation fades to 0.5": (lambda rng, n: usual(rng, n, 0.5), {0, 1}),
    "three signs become tied": (_with_parity, {5, 6, 7}),
}


def gaussian_l2(before: np.ndarray, after: np.ndarray, shift: np.ndarray) -> float:
    """The exact `l2` between N(0, before), of unit variances, and N(shift, after)."""
    d = len(shift)

    def product(gap: np.ndarray, covariance: np.ndarray) -> float:
        total = covariance + 2 * (1.25 * d - 1) * np.eye(d)
        return float(np.exp(-gap @ np.linalg.solve(total, gap) / 2) / np.sqrt(np.linalg.det(total / d / 2.5)))

    norms = product(0 * shift, 2 * before) + product(0 * shift, 2 * after)
    return float(np.sqrt(1 - 2 * product(shift, before + after) / norms))
