"""How much a sum of Gaussians depends on each feature."""

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.fastmath import exp2
from isoline.kernels.gaussian import aligned_zeros, fill_exponents
from isoline.kernels.jit import inner_loop


def squared_slopes(points: Singles, centres: Singles, coefficients: Singles) -> Floats:
    """Σ (∂f/∂xⱼ)² over the stretched `points`, for each feature j, up to a common factor."""
    totals = np.zeros(points.shape[1])
    _add_squared_slopes(points, centres, coefficients, aligned_zeros(len(coefficients)), totals)
    return totals


@inner_loop
def _add_squared_slopes(
    points: Singles, centres: Singles, coefficients: Singles, terms: Singles, totals: Floats
) -> None:
    for k in range(len(points)):
        fill_exponents(points[k], centres, terms)
        for i in range(len(terms)):
            terms[i] = coefficients[i] * exp2(-terms[i])
        for j in range(len(totals)):
            slope, coordinate, coordinates = np.float32(0.0), points[k, j], centres[j]
            for i in range(len(terms)):
                slope += terms[i] * (coordinates[i] - coordinate)
            totals[j] += np.float64(slope) ** 2
