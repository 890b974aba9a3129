"""Counter-based random draws.

A draw depends only on (seed, counter), so there is no generator state to save, results do not depend on
how a stream is cut into blocks, and saved models do not depend on NumPy's generators staying the same.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray
from scipy.special import ndtri

from isoline.kernels.compile.jit import compiled


@compiled
def uniform(seed: int, counter: int) -> float:
    """A draw from (0, 1), by SplitMix64's mixing function."""
    z = (u64(counter) + u64(1)) * u64(0x9E3779B97F4A7C15) + u64(seed) * u64(0xD1B54A32D192ED03)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    z = z ^ (z >> u64(31))
    return (float(z >> u64(12)) + 0.5) / 2.0**52


@compiled
def _fill(out: NDArray[np.float64], seed: int, first: int) -> None:
    for i in range(len(out)):
        out[i] = uniform(seed, first + i)


def uniforms(seed: int, stream: int, shape: int | tuple[int, ...]) -> NDArray[np.float64]:
    """An array of draws from (0, 1). Streams (0 to 2**30) overlap neither each other nor `uniform`."""
    out = np.empty(shape)
    _fill(out.reshape(-1), seed, -(stream + 1) << 32)
    return out


def normals(seed: int, stream: int, shape: int | tuple[int, ...]) -> NDArray[np.float64]:
    """An array of standard normal draws."""
    return ndtri(uniforms(seed, stream, shape))
