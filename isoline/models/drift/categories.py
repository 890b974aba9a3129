"""Test the shares of a categorical field, which may have hundreds of categories.

`counts` and `known` are a field's rows of SLOTS: the window's, and the reference's.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, xlogy

from isoline.kernels.arrays import Floats
from isoline.kernels.drift.layout import DISPERSED_WINDOWS, DISPERSIONS, SLOT_COUNT, SWITCHES


class SharesTest(NamedTuple):
    p_value: float
    l2: float
    dispersion: float  # the χ² statistic over its expected value
    surprises: Floats  # each slot's deviance, with the sign of its change


def tally_of(slots: Floats) -> Floats:
    """The row of SLOTS for events with these slots."""
    counts = np.bincount(np.nan_to_num(slots).clip(0, SLOT_COUNT - 1).astype(int), minlength=SLOT_COUNT + 3)
    counts[SWITCHES] = 1 + np.count_nonzero(np.diff(slots))
    return counts.astype(float)


def compare_shares(counts: Floats, known: Floats, caution: float, disordered: bool) -> SharesTest | None:
    """Look for a change in many shares, and for one in a single share. None if a side has no events.

    With `disordered`, the reference's order says nothing of how events depend on each other.
    """
    now, before = counts[:SLOT_COUNT].clip(0), known[:SLOT_COUNT].astype(float).clip(0)
    n, total = now.sum(), before.sum()
    if min(n, total) < 2:
        return None
    burst = _burst(now, counts[SWITCHES]) if disordered else _burst(before, known[SWITCHES])
    statistic, mean, second, third = _pearson(now / burst, before / burst)
    windows = 0.0 if disordered else float(known[DISPERSED_WINDOWS])
    if windows > 0:  # Shares that wander from window to window widen the null, once that is significant.
        seen = max(known[DISPERSIONS] / windows, 1.0)
        errors = (seen - 1) * mean * math.sqrt(windows / second)
        caution *= 1 + min(max(errors / 2 - 1, 0.0), 1.0) * (seen - 1)
    freedom = 8 * second**3 / third**2  # of the χ² variable with the same three cumulants
    many = chdtrc(freedom, max(freedom + (statistic / caution - mean) * math.sqrt(2 * freedom / second), 0.0))

    # The G-test of each count against its part of both sides together.
    pooled = np.maximum(now + before, 1e-9) / (n + total)
    deviances = 2 * (xlogy(now, now / (n * pooled)) + xlogy(before, before / (total * pooled)))
    deviances = deviances.clip(0) / (burst * caution)
    one = chdtrc(1, deviances.max()) * np.count_nonzero(now + before)

    q, p = now / n, before / total
    squared = ((q - p) ** 2 - q * (1 - q) / (n - 1) - p * (1 - p) / (total - 1)).sum()
    l2 = math.sqrt(min(max(squared, 0.0) / (q @ q + p @ p), 1.0))
    return SharesTest(
        min(2 * float(min(many, one)), 1.0), l2, statistic / mean, np.copysign(deviances, q - p)
    )


def _burst(counts: Floats, switches: float) -> float:
    """By how much repeats of one category inflate the variance of a count."""
    total = counts.sum()
    switches = min(max(switches, 0.0), total)
    most = switches + 2 * math.sqrt(switches * (1 - switches / total) + 1)
    return float(max(2 * (total - counts @ counts / total) / most - 1, 1.0))


def _pearson(now: Floats, before: Floats) -> tuple[float, float, float, float]:
    """Pearson's statistic with the rarest slots damped, and its first three cumulants.

    Given a slot's count on both sides together, the part in the window is binomial.
    """
    used = now + before > 0
    now, both = now[used], (now + before)[used]
    share = now.sum() / both.sum()
    q = share * (1 - share)
    v = both * q
    weight, fourth, sixth = 1 / (v + 0.5), v * (1 - 6 * q), v * (1 - 30 * q + 120 * q * q)
    mean = weight @ v
    # The window's size is fixed, which takes away the variance that goes with it.
    second = weight**2 @ (fourth + 2 * v * v) - (mean * (1 - 2 * share)) ** 2 / max(v.sum(), 1e-9)
    third = weight**3 @ (sixth + 12 * fourth * v + 10 * v * v * (1 - 4 * q) + 8 * v**3)
    return weight @ (now - both * share) ** 2, max(mean, 1e-9), max(second, 1e-9), max(third, 1e-9)
