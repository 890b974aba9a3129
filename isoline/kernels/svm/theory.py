"""The paper's quantities: what `fit_svm` converges to, and how good a level set is."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.random import uniforms
from isoline.kernels.svm.fit import check_loss, checked_points

_BISECTIONS = 60
_MARGIN = 0.25  # Of the sample's range, on each side of the default box.


def limit_function(rho: ArrayLike, eta: ArrayLike = 1.0, *, lam: float, loss: str = "hinge") -> Floats:
    """f₀ at points of density `rho` and P(Y = 1 | x) = `eta`: the limit of the fit as σ shrinks (Lemma 1).

    It minimises ρ [η φ(α) + (1 - η) φ(-α)] + λα² over α. The default `eta` is the one-class case.

    >>> limit_function([0.1, 0.3, 0.9], lam=0.25)  # The density, cut off at 2λ (equation 7).
    array([0.2, 0.6, 1. ])
    """
    check_loss(loss)
    density, share = np.broadcast_arrays(np.asarray(rho, float), np.asarray(eta, float))
    if not (
        0 < lam < math.inf and np.all((density >= 0) & (density < math.inf) & (share >= 0) & (share <= 1))
    ):
        raise ValueError("lam must be positive, rho finite and not negative, and eta from 0 to 1")
    if loss == "hinge":
        return np.clip((share - 0.5) * density / lam, -1, 1)  # Equation 64.
    if loss != "logistic":
        return (2 * share - 1) * density / (lam + density)  # Equation 66, and Remark 30 for least squares.
    # No closed form: bisect ρ (expit(α) - η) + 2λα, which rises with α.
    step, alpha = np.log1p(density / lam) + 1, np.zeros(density.shape)
    for _ in range(_BISECTIONS):
        step = step / 2
        alpha = alpha - step * np.sign(density * (expit(alpha) - share) + 2 * lam * alpha)
    return alpha


def excess_mass(
    region: Callable[[Floats], ArrayLike],
    sample: ArrayLike,
    level: float,
    *,
    box: tuple[ArrayLike, ArrayLike] | None = None,
    draws: int = 100_000,
    seed: int = 0,
) -> float:
    """P(C) - level · volume(C) (equation 70). Higher is better, and {ρ ≥ level} has the most.

    `region` says which of (m, d) points are in C. P(C) is counted on `sample`, which should not be the
    data that C was fitted to. The volume is counted on `draws` uniform points of `box`, a pair of lowest
    and highest corners that must hold C. By default it is the sample's range and a quarter more each side.

    >>> sample = np.random.default_rng(0).uniform(0, 2, size=(10_000, 1))
    >>> round(excess_mass(lambda points: abs(points[:, 0] - 1) < 0.5, sample, level=0.1), 1)
    0.4
    """
    points = checked_points(sample, "sample")
    if not len(points) or draws < 1 or not 0 <= level < math.inf:
        raise ValueError("excess_mass needs a sample, at least one draw, and a level that is not negative")
    if box is None:
        margin = _MARGIN * np.ptp(points, axis=0)
        box = (points.min(axis=0) - margin, points.max(axis=0) + margin)
    lowest, highest = (np.broadcast_to(np.asarray(corner, float), points.shape[1]) for corner in box)
    if not np.all((lowest < highest) & np.isfinite(highest - lowest)):
        raise ValueError("the box must be finite and have a width in every feature: drop constant features")
    probes = lowest + (highest - lowest) * uniforms(seed, 0, (draws, points.shape[1]))
    volume = _share_inside(region, probes) * float(np.prod(highest - lowest))
    return _share_inside(region, points) - level * volume


def _share_inside(region: Callable[[Floats], ArrayLike], points: Floats) -> float:
    inside = np.asarray(region(points))
    if inside.shape != (len(points),) or inside.dtype != bool:
        raise ValueError("region must return one boolean for each point: compare scores with a threshold")
    return float(inside.mean())
