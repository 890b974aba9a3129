"""The paper's estimator on a plain array (equation 1)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from isoline.kernels.arrays import Floats
from isoline.kernels.svm.gaussian import gaussian_sums, log_volume, stretch_for
from isoline.kernels.svm.solver import LOSSES, solve

_LARGEST_LOG = 600.0


@dataclass(frozen=True, eq=False)
class SvmFit:
    """f = Σ βᵢ yᵢ exp(-|xᵢ - ·|²/2σ²) / t. Call it on (m, d) points."""

    points: Floats
    labels: Floats
    beta: Floats
    t: float
    sigma: float
    lam: float

    @property
    def support(self) -> Floats:
        """The points with a coefficient other than zero."""
        return self.points[self.beta != 0]

    @property
    def coefficients(self) -> Floats:
        """The support's coefficients on the unnormalised kernel."""
        return (self.beta * self.labels / self.t)[self.beta != 0]

    def __call__(self, points: ArrayLike) -> Floats:
        array = checked_points(points, "points")
        if array.shape[1] != self.points.shape[1]:
            raise ValueError(f"points have {array.shape[1]} features, but the fit has {self.points.shape[1]}")
        return gaussian_sums(array, self.support, self.coefficients, self.sigma)


def fit_svm(
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    sigma: float,
    lam: float | None = None,
    nu: float | None = None,
    loss: str = "hinge",
    sample_weight: ArrayLike | None = None,
    warm_start: SvmFit | ArrayLike | None = None,
    tolerance: float = 6e-4,
) -> SvmFit:
    """Minimise mean φ(y f(x)) + λ‖f‖² over the space of the normalised Gaussian kernel of width `sigma`.

    `X` is (n, d) and is not rescaled. `y` holds ±1, 0/1 or booleans; without it the problem is one-class.
    Give `lam`, or for the one-class hinge loss `nu`, the share of weight at or outside the margin.
    `warm_start` is a fit of the same number of rows, or a first guess at each row's β.

    >>> f = fit_svm(np.random.default_rng(0).normal(size=(500, 2)), sigma=0.5, nu=0.5)
    >>> f([[0.0, 0.0], [5.0, 5.0]]).round(1)
    array([1., 0.])
    """
    points = checked_points(X, "X")
    count, dimension = points.shape
    _check_settings(sigma, lam, nu, loss, one_class=y is None)
    labels = np.ones(count) if y is None else _per_row(y, count, "y")
    if not (np.isin(labels, (-1, 1)).all() or np.isin(labels, (0, 1)).all()):
        raise ValueError("y must hold two classes, as ±1, 0/1 or booleans")
    labels = np.where(labels > 0, 1.0, -1.0)
    weights = np.ones(count) if sample_weight is None else _per_row(sample_weight, count, "sample_weight")
    if not count or weights.min() < 0 or not weights.any():
        raise ValueError("fit_svm needs at least one row, and weights that are not negative or all zero")
    start = warm_start.beta if isinstance(warm_start, SvmFit) else warm_start
    total = float(weights.sum())
    beta, t = solve(
        np.ascontiguousarray((points - np.median(points, axis=0)) * stretch_for(sigma), np.float32),
        np.maximum(weights, 1e-300),
        labels=labels,
        loss=loss,
        t=None if lam is None else t_for(math.log(lam), total, sigma, dimension),
        nu=nu,
        start=None if start is None else _per_row(start, count, "warm_start"),
        tolerance=tolerance * min(dimension / 4, 1),  # With few features, f strays further between points.
    )
    return SvmFit(points, labels, beta, t, sigma, lam or bounded_exp(log_lam_for(t, total, sigma, dimension)))


def t_for(log_lam: float, total_weight: float, sigma: float, dimension: int) -> float:
    """t = 2λn(√(2π)σ)^d."""
    return bounded_exp(log_lam + math.log(2 * total_weight) + log_volume(sigma, dimension))


def log_lam_for(t: float, total_weight: float, sigma: float, dimension: int) -> float:
    """The inverse of `t_for`."""
    return math.log(t / (2 * total_weight)) - log_volume(sigma, dimension)


def bounded_exp(log_value: float) -> float:
    """exp, kept positive and finite: densities in high dimension leave the range of floats."""
    return math.exp(min(max(log_value, -_LARGEST_LOG), _LARGEST_LOG))


def check_loss(loss: str) -> None:
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(LOSSES)}, not {loss!r}")


def _check_settings(sigma: float, lam: float | None, nu: float | None, loss: str, *, one_class: bool) -> None:
    check_loss(loss)
    if (lam is None) == (nu is None):
        raise ValueError("give either lam or nu")
    if not 0 < sigma < math.inf or (lam is not None and not 0 < lam < math.inf):
        raise ValueError("sigma and lam must be positive and finite")
    if nu is not None and not (0 < nu <= 1 and one_class and loss == "hinge"):
        raise ValueError("nu must be in (0, 1], and is for the one-class hinge loss: otherwise give lam")


def checked_points(points: ArrayLike, name: str) -> Floats:
    array = np.array(points, np.float64)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not np.isfinite(array).all():
        raise ValueError(f"{name} must be an (n, d) array without NaN or infinity")
    return array


def _per_row(values: ArrayLike, count: int, name: str) -> Floats:
    array = np.array(values, np.float64)
    if array.shape != (count,) or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold one finite number for each of the {count} rows")
    return array
