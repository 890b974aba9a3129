"""Sums of Gaussian kernels, in float32 and in the log domain.

Coordinates are stretched so that the kernel is 2**-(squared distance), and centres are stored feature by
feature, so that every inner loop runs over contiguous memory.
"""

import math
from ctypes import addressof, c_char

import numpy as np
from numpy import float32 as f32

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.fastmath import LOG2_E, exp2
from isoline.kernels.compile.jit import inner_loop, per_event, vector_step

FAR = f32(1e36)  # A squared distance that takes a centre out of a sum.
LEAST_SUM = 2.0**-60  # A smaller sum of kernels is precise only in the log domain.
LANES = 64  # Padding to whole vectors saves each loop its scalar remainder.


def stretch_for(sigma: float) -> float:
    """The factor on coordinates that turns exp(-r²/2σ²) into 2**-r²."""
    return math.sqrt(LOG2_E / 2) / sigma


def log_volume(sigma: float, dimension: int) -> float:
    """log (√(2π)σ)^d: the integral of the unnormalised kernel."""
    return dimension * math.log(math.sqrt(2 * math.pi) * sigma)


def aligned_zeros(count: int) -> Singles:
    """Zeros that start on a cache line: vector loads that straddle two take twice as long."""
    memory = np.zeros(count + 16, f32)
    start = -addressof(c_char.from_buffer(memory.data)) % 64 // 4
    return memory[start : start + count]


def as_centres(points: Singles, coefficients: Floats | None = None) -> Singles:
    """Lay out (n, d) stretched points as (d + 1, padded n). The last row is -log2 of coefficients <= 1."""
    count, dimension = points.shape
    padded = max(-(-count // LANES), 1) * LANES
    centres = aligned_zeros((dimension + 1) * padded).reshape(dimension + 1, padded)
    centres[:-1, :count] = points.T
    centres[-1, count:] = FAR
    if coefficients is not None:
        centres[-1, :count] = np.abs(np.log2(coefficients))
    return centres


@inner_loop
def fill_exponents(point: Singles, centres: Singles, out: Singles) -> None:
    """out[i] = |point - centre i|² - log2(coefficient i), for as many centres as `out` has room for."""
    dimension, count = centres.shape[0] - 1, min(centres.shape[1], len(out))
    for i in range(count):
        out[i] = centres[dimension, i]
    # Four features a pass cut the traffic to `out`.
    for j in range(0, dimension - 3, 4):
        a, b, c, d = point[j], point[j + 1], point[j + 2], point[j + 3]
        first, second, third, fourth = centres[j], centres[j + 1], centres[j + 2], centres[j + 3]
        for i in range(count):
            p, q, r, s = first[i] - a, second[i] - b, third[i] - c, fourth[i] - d
            out[i] += p * p + q * q + r * r + s * s
    for j in range(dimension - dimension % 4, dimension):
        add_feature(point[j], centres[j, :count], out)


@vector_step
def add_feature(value: f32, coordinates: Singles, out: Singles) -> None:
    """Add one feature's share to the squared distances in `out`."""
    for i in range(len(coordinates)):
        difference = coordinates[i] - value
        out[i] += difference * difference


@vector_step
def smallest(exponents: Singles, count: int) -> f32:
    # Floats that are not negative sort as their bits do, and only the integer minimum vectorises.
    least = np.int32(0x7F000000)
    for i in range(count):
        least = min(least, f32(exponents[i]).view(np.int32))
    return np.int32(least).view(np.float32)


@vector_step
def _shifted_sum(exponents: Singles, count: int, shift: f32) -> f32:
    total = f32(0.0)
    for i in range(count):
        total += exp2(shift - exponents[i])
    return total


@per_event
def log2_sum(exponents: Singles, count: int) -> float:
    """log2 Σ 2**-exponents[i], however small. Coefficients must be at most 1."""
    total = _shifted_sum(exponents, count, f32(0.0))
    if total > LEAST_SUM:
        return math.log2(total)
    shift = smallest(exponents, count)
    return math.log2(_shifted_sum(exponents, count, shift)) - np.float64(shift)


def mutual_sums(points: Singles, centres: Singles, coefficients: Floats, ends: Integers) -> Floats:
    """At each point, the sum over the others; `centres` are the same points. It is padded as they are.

    Points i and j < i count for each other only if j < `ends[i]`. Each pair's kernel is computed once.
    """
    sums = np.zeros(centres.shape[1])
    _fill_mutual_sums(points, centres, coefficients, ends, aligned_zeros(3 * len(sums)), sums)
    return sums


@inner_loop
def _fill_mutual_sums(
    points: Singles, centres: Singles, coefficients: Floats, ends: Integers, room: Singles, sums: Floats
) -> None:
    size, largest = len(sums), 0.0
    shares, parts, scratch = room[:size], room[size : 2 * size], room[2 * size :]
    for i in range(len(points)):
        largest = max(largest, abs(coefficients[i]))
    for i in range(len(points) if largest else 0):
        shares[i] = coefficients[i] / largest
        own, end, total = shares[i], np.int32(ends[i]), f32(0.0)
        exponents = scratch[: (ends[i] + 31) // 32 * 32]
        fill_exponents(points[i], centres, exponents)
        for j in range(len(exponents)):
            kernel = exp2(-exponents[j]) if np.int32(j) < end else f32(0.0)
            total += shares[j] * kernel
            parts[j] += own * kernel
        parts[i] = total
        if (len(points) - 1 - i) % 128 == 0:  # Longer sums in float32 would tell equal points apart.
            for j in range(i + 1):
                sums[j], parts[j] = sums[j] + parts[j] * largest, 0.0


def signed_sums(points: Singles, centres: Singles, coefficients: Floats) -> Floats:
    """Σᵢ coefficients[i] · 2**-|x - centre i|² at each stretched point x, for coefficients of either sign."""
    out, size = np.zeros(len(points)), np.abs(coefficients).max(initial=0.0)
    if size > 0:
        padded, scratch = aligned_zeros(2 * centres.shape[1]).reshape(2, -1)
        padded[: len(coefficients)] = coefficients / size
        _fill_sums(points, centres, padded, scratch, out)
    return out * size


@inner_loop
def weighted_sum(exponents: Singles, coefficients: Singles) -> float:
    """Σ coefficients[i] · 2**-exponents[i], for coefficients of either sign."""
    total = f32(0.0)
    for i in range(len(coefficients)):
        total += coefficients[i] * exp2(-exponents[i])
    return np.float64(total)


@per_event
def _fill_sums(
    points: Singles, centres: Singles, coefficients: Singles, scratch: Singles, out: Floats
) -> None:
    for i in range(len(points)):
        fill_exponents(points[i], centres, scratch)
        out[i] = weighted_sum(scratch, coefficients)


def gaussian_sums(points: Floats, centres: Floats, coefficients: Floats, sigma: float) -> Floats:
    """Σᵢ coefficients[i] · exp(-|x - centres[i]|²/2σ²) at each of the (n, d) points x."""
    origin, stretch = np.median(centres, axis=0) if len(centres) else 0.0, stretch_for(sigma)
    stretched = np.ascontiguousarray(np.clip((points - origin) * stretch, -1e15, 1e15), f32)
    return signed_sums(stretched, as_centres(((centres - origin) * stretch).astype(f32)), coefficients)
