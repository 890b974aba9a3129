"""A random Fourier stand-in for a sum of Gaussians, with an error bound.

The sum is the mean over random frequencies ω of Σᵢ cᵢ cos(ω·(x - xᵢ)). Three bells around the origin are
fitted to its spectrum first and added back in closed form, so that only the remainder is sampled: the
estimate stays unbiased, and on bell-shaped data its error falls severalfold.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.fastmath import LN_2, cos_turns, exp2
from isoline.kernels.compile.jit import inner_loop, vector_step
from isoline.kernels.compile.random import normals
from isoline.kernels.svm.gaussian import aligned_zeros

_FREQUENCY_STREAM = 7
_FREQUENCY_VARIANCE = 2 * LN_2  # Of the spectrum of 2**-r².
_BELL_VARIANCES = np.array([0.3, 0.8, 1.6])  # As multiples of the points' own.
_STANDARD_ERRORS = 4.0
# With few features the kernel is narrow and the sum's spectrum lies low, so half the draws are spent there.
_FEW_FEATURES, _LOW_BAND = 3, 0.42


class Series(NamedTuple):
    """`waves` is (phase in turns, amplitude) by frequency, `bells` is (height, decay) by bell."""

    frequencies: Singles
    waves: Singles
    bells: Singles


@lru_cache(maxsize=32)
def frequencies_for(seed: int, dimension: int, count: int) -> Singles:
    """(dimension, count) frequencies in turns, for stretched coordinates. Models share them."""
    frequencies = aligned_zeros(dimension * count).reshape(dimension, count)
    draws = normals(seed, _FREQUENCY_STREAM, (dimension, count))
    if dimension <= _FEW_FEATURES:
        draws[:, count // 2 :] *= _LOW_BAND
    frequencies[:] = draws * (math.sqrt(_FREQUENCY_VARIANCE) / (2 * math.pi))
    return frequencies


@lru_cache
def no_series() -> Series:
    return Series(np.empty((0, 0), f32), np.empty((2, 0), f32), np.empty((2, 0), f32))


def checked_series(seed: int, dimension: int, waves: Singles, bells: Singles, most: int) -> Series:
    """A saved series of at `most` so many waves. Raises `ValueError` if its parts have other shapes."""
    count, bell_count = np.shape(waves)[1], np.shape(bells)[1]
    if count > most:
        raise ValueError(f"a fit has {count} frequencies")
    if not count:
        return no_series()
    waves, bells = np.array(waves, f32, order="C").reshape(2, count), np.array(bells, f32, order="C")
    return Series(frequencies_for(seed, dimension, count), waves, bells.reshape(2, bell_count))


def fit_series(points: Singles, coefficients: Floats, frequencies: Singles) -> tuple[Series, float]:
    """The series for Σ coefficients[i] · 2**-|x - points[i]|², and a bound on its error at any one x."""
    dimension, count = frequencies.shape
    spectrum = aligned_zeros(3 * count).reshape(3, count)
    _add_spectrum(points, coefficients.astype(f32), frequencies, spectrum[0], spectrum[1], spectrum[2])
    cosines, sines = spectrum[0].astype(float), spectrum[1].astype(float)

    radii = np.sort(np.einsum("ij,ij->i", points, points))
    variances = _BELL_VARIANCES * float(radii[len(radii) // 2]) / dimension
    squares = np.einsum("ij,ij->j", frequencies, frequencies) * (2 * math.pi) ** 2
    shapes = np.exp(-0.5 * variances[:, None] * squares)
    # The ridge keeps a bell small when no sampled frequency is low enough to see it.
    ridge = float(coefficients @ coefficients) / float(np.abs(coefficients).sum()) ** 2
    weights = _sampling_weights(squares, dimension)
    weighted = shapes * weights**2
    masses = np.linalg.solve(weighted @ shapes.T + ridge * np.eye(len(shapes)), weighted @ cosines)
    cosines -= masses @ shapes
    widening = 1 + _FREQUENCY_VARIANCE * variances
    bells = np.array([masses * widening ** (-dimension / 2), 1 / widening], f32)

    amplitudes = np.hypot(cosines, sines) * weights / count
    waves = np.array([np.arctan2(sines, cosines) / (2 * math.pi), amplitudes], f32)
    return Series(frequencies, waves, bells), _STANDARD_ERRORS * math.sqrt(amplitudes @ amplitudes / 2)


def _sampling_weights(squares: Floats, dimension: int) -> Floats:
    """The kernel's spectrum over the density that frequencies with these squared norms were drawn from."""
    if dimension > _FEW_FEATURES:
        return np.ones(len(squares))
    low = np.exp(-squares / (2 * _FREQUENCY_VARIANCE) * (_LOW_BAND**-2 - 1)) / _LOW_BAND**dimension
    return 2 / (1 + low)


@inner_loop
def estimate(point: Singles, series: Series, scratch: Singles) -> float:
    """The series at one stretched point."""
    _fill_turns(point, series.frequencies, scratch)
    phases, amplitudes = series.waves[0], series.waves[1]
    total, radius = f32(0.0), f32(0.0)
    for k in range(len(phases)):
        total += amplitudes[k] * cos_turns(scratch[k] - phases[k])
    for j in range(len(series.frequencies)):
        radius += point[j] * point[j]
    for k in range(series.bells.shape[1]):
        total += series.bells[0, k] * exp2(-radius * series.bells[1, k])
    # Far out, float32 cannot resolve the phases.
    return np.float64(total) if radius < 1e8 else 0.0


@vector_step
def _fill_turns(point: Singles, frequencies: Singles, out: Singles) -> None:
    dimension, count = frequencies.shape
    for k in range(count):
        out[k] = 0.0
    for j in range(0, dimension - 3, 4):
        a, b, c, d = point[j], point[j + 1], point[j + 2], point[j + 3]
        first, second, third, fourth = (
            frequencies[j],
            frequencies[j + 1],
            frequencies[j + 2],
            frequencies[j + 3],
        )
        for k in range(count):
            out[k] += a * first[k] + b * second[k] + c * third[k] + d * fourth[k]
    for j in range(dimension - dimension % 4, dimension):
        a, first = point[j], frequencies[j]
        for k in range(count):
            out[k] += a * first[k]


@inner_loop
def _add_spectrum(
    points: Singles,
    coefficients: Singles,
    frequencies: Singles,
    cosines: Singles,
    sines: Singles,
    turns: Singles,
) -> None:
    for i in range(len(points)):
        _fill_turns(points[i], frequencies, turns)
        coefficient = coefficients[i]
        for k in range(len(turns)):
            cosines[k] += coefficient * cos_turns(turns[k])
            sines[k] += coefficient * cos_turns(turns[k] - f32(0.25))
