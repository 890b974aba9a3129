"""float32 exp2 and cosine as polynomials: Numba does not vectorise the library's versions."""

import numpy as np
from numpy import float32 as f32

from isoline.kernels.compile.jit import vectorised

LOG2_E = 1.4426950408889634
LN_2 = 0.6931471805599453


@vectorised
def exp2(x: f32) -> f32:
    """2**x for x <= 127, to a relative error of 3e-7. Below 2**-100 it gives about 2**-100.

    That floor keeps products with small weights out of the slow subnormal range.
    """
    x = max(x, f32(-100.0))
    whole = np.rint(x)
    t = x - whole
    p = f32(9.675541334e-3) + t * f32(1.327647198e-3)
    p = f32(5.550713274e-2) + t * p
    p = f32(2.402211972e-1) + t * p
    p = f32(6.931469671e-1) + t * p
    p = f32(1.0) + t * p
    return p * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@vectorised
def cos_turns(t: f32) -> f32:
    """cos(2πt), to an absolute error of 2e-6."""
    r = f32(0.25) - abs(t - np.rint(t))
    s = r * r
    return r * (f32(6.283164044) + s * (f32(-41.33714237) + s * (f32(81.34076889) + s * f32(-70.99343328))))
