"""Closed-form L₂ distances between sums of Gaussians, from ∫ k_σ(a, ·) k_τ(b, ·) = k_√(σ²+τ²)(a, b)."""

import math

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.svm.fit import SvmFit, bounded_exp
from isoline.kernels.svm.gaussian import as_centres, gaussian_sums, log_volume, mutual_sums


def l2_distance(f: SvmFit, g: SvmFit) -> float:
    """‖f - g‖ in L₂, for fits of any two bandwidths."""
    return math.sqrt(max(_inner_product(f, f) - 2 * _inner_product(f, g) + _inner_product(g, g), 0.0))


def _inner_product(f: SvmFit, g: SvmFit) -> float:
    dimension, joint = f.points.shape[1], math.hypot(f.sigma, g.sigma)
    log_factor = (
        log_volume(f.sigma, dimension) + log_volume(g.sigma, dimension) - log_volume(joint, dimension)
    )
    sums = gaussian_sums(f.support, g.support, g.coefficients, joint)
    return bounded_exp(log_factor) * float(f.coefficients @ sums)


def relative_change(points: Singles, old: Floats, new: Floats) -> float:
    """‖f - g‖ / √(‖f‖² + ‖g‖²) for two sets of coefficients on the same stretched points, from 0 to 1.

    Both are smoothed by the same kernel and normalised to mass 1, so neither σ nor the scaling counts as a
    change. Self-pairs are left out: they would measure the turnover of the sample.
    """
    points, old, new = points * np.float32(math.sqrt(0.5)), old / old.sum(), new / new.sum()
    centres, ends = as_centres(points), np.arange(len(points))
    apart, together = (
        float(each @ mutual_sums(points, centres, each, ends)[: len(ends)]) for each in (old - new, old + new)
    )
    return math.sqrt(min(2 * apart / (apart + together), 1.0)) if apart > 0 and together > 0 else 0.0
