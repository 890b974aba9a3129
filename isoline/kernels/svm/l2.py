"""Closed-form L₂ distances between sums of Gaussians, from ∫ k_σ(a, ·) k_τ(b, ·) = k_√(σ²+τ²)(a, b)."""

import math

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.fastmath import exp2
from isoline.kernels.compile.jit import inner_loop
from isoline.kernels.svm.fit import SvmFit, bounded_exp
from isoline.kernels.svm.gaussian import (
    LANES,
    aligned_zeros,
    as_centres,
    fill_exponents,
    gaussian_sums,
    log_volume,
)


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
    points = points * np.float32(math.sqrt(0.5))
    centres = as_centres(points)
    coefficients = aligned_zeros(3 * centres.shape[1]).reshape(3, -1)
    coefficients[0, : len(old)], coefficients[1, : len(new)] = old / old.sum(), new / new.sum()
    norms, cross = _pair_sums(points, centres, coefficients[0], coefficients[1], coefficients[2])
    return math.sqrt(max(1 - cross / norms, 0.0)) if norms > 0 else 0.0


@inner_loop
def _pair_sums(
    points: Singles, centres: Singles, old: Singles, new: Singles, scratch: Singles
) -> tuple[float, float]:
    """Over pairs j < i: Σ (oldᵢ oldⱼ + newᵢ newⱼ) Kᵢⱼ and Σ (oldᵢ newⱼ + newᵢ oldⱼ) Kᵢⱼ."""
    norms = cross = 0.0
    for i in range(len(points)):
        count = (i // LANES + 1) * LANES
        fill_exponents(points[i], centres, scratch[:count])
        with_old = with_new = np.float32(0.0)
        for j in range(count):
            kernel = exp2(-scratch[j]) if np.int32(j) < np.int32(i) else np.float32(0.0)
            with_old += old[j] * kernel
            with_new += new[j] * kernel
        norms += old[i] * with_old + new[i] * with_new
        cross += old[i] * with_new + new[i] * with_old
    return norms, cross
