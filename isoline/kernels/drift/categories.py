"""Test the shares of a categorical field, which may have hundreds of categories.

Each category has a slot, whose number is in the ring after the features. A tally counts the slots.
"""

import math
from typing import Any

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import subroutine
from isoline.kernels.drift.layout import (
    HELD,
    HISTORY,
    RING,
    RING_ROWS,
    SLOT_COUNT,
    SLOTS,
    Model,
    doubles,
    singles,
)
from isoline.kernels.drift.tails import chi_squared_deviate, skew_factor, takeover, two_sided

NO_CATEGORY, OTHER_CATEGORIES, FIRST_CATEGORY = range(3)
# After the slots: events whose category differs from the last event's, and in the history the sum of past
# windows' statistics over their expected values, and the number of those windows.
_SWITCHES, _DISPERSIONS, _WINDOWS = range(SLOT_COUNT, SLOT_COUNT + 3)
NAMED = 3  # Categories that a verdict names as having gained, and as having lost.


@subroutine
def count_categories(model: Model, tally: int, first: int, rows: int) -> None:
    counts, ring = doubles(model, tally + SLOTS), doubles(model, RING)
    for number in range(first, first + rows):
        for field in range(len(counts)):
            slot, previous = (
                ring[number % RING_ROWS, model.width + field],
                ring[(number - 1) % RING_ROWS, model.width + field],
            )
            counts[field, int(slot) if 0 <= slot < SLOT_COUNT else NO_CATEGORY] += 1
            counts[field, _SWITCHES] += slot != previous or number == 0


@subroutine
def _total(counts: Any) -> float:
    total = 0.0
    for slot in range(SLOT_COUNT):
        total += counts[slot]
    return total


@subroutine
def _burst(known: Any) -> float:
    """By how much repeats of one category inflate the variance of a count."""
    total, same = _total(known), 0.0
    for slot in range(SLOT_COUNT):
        same += (known[slot] / total) ** 2
    switches = known[_SWITCHES] + 2 * math.sqrt(known[_SWITCHES] * (1 - known[_SWITCHES] / total) + 1)
    return max(2 * (1 - same) * total / switches - 1, 1.0)


@subroutine
def _pearson(counts: Any, known: Any, burst: float) -> tuple[float, float, float, float]:
    """Pearson's statistic with the rarest slots damped, and its first three cumulants.

    Given a slot's count on both sides together, the part in the window is binomial.
    """
    n = _total(counts)
    share = n / (n + _total(known))
    q = share * (1 - share)
    statistic = mean = second = third = linear = variances = 0.0
    for slot in range(SLOT_COUNT):
        both = (counts[slot] + known[slot]) / burst
        v = both * q
        weight, fourth = 1 / (v + 0.5), v * (1 - 6 * q)
        statistic += weight * (counts[slot] / burst - both * share) ** 2
        mean += weight * v
        second += weight**2 * (fourth + 2 * v * v)
        sixth = v * (1 - 30 * q + 120 * q * q)
        third += weight**3 * (sixth + 12 * fourth * v + 10 * v * v * (1 - 4 * q) + 8 * v**3)
        linear, variances = linear + weight * v * (1 - 2 * share), variances + v
    # The window's size is fixed, which takes away the variance that goes with it.
    return statistic, mean, max(second - linear * linear / variances, 1e-9), max(third, 1e-9)


@subroutine
def note_dispersion(model: Model) -> None:
    """Record how far the held window's shares lie from the reference's, before it joins them."""
    held, history = singles(model, HELD + SLOTS), singles(model, HISTORY + SLOTS)
    for field in range(len(held)):
        if _total(held[field]) > 0 and _total(history[field]) > 0:
            statistic, mean, _, _ = _pearson(held[field], history[field], _burst(history[field]))
            history[field, _DISPERSIONS] += statistic / mean
            history[field, _WINDOWS] += 1


@subroutine
def compare_shares(model: Model, tally: int, field: int) -> tuple[float, float]:
    """The p-value for a change in many shares or in one, and `l2` between the two sets of shares."""
    counts, known = doubles(model, tally + SLOTS)[field], singles(model, HISTORY + SLOTS)[field]
    n, total = _total(counts), _total(known)
    if not (n > 1 and total > 1):
        return 1.0, 0.0
    burst = _burst(counts) if model.disordered else _burst(known)
    statistic, mean, second, third = _pearson(counts, known, burst)
    seen = 0.0 if model.disordered else known[_DISPERSIONS] / max(known[_WINDOWS], 1.0)
    inflation = model.caution * (1 + takeover(seen, known[_WINDOWS] * 2 * mean * mean / second) * (seen - 1))
    freedom = 8 * second**3 / third**2
    ratio = 1 + (statistic / inflation - mean) / math.sqrt(second * freedom / 2)
    many = two_sided(chi_squared_deviate(ratio, freedom) ** 2) / 2 if ratio > 1 else 1.0

    strongest = squared = norms = tests = 0.0
    for slot in range(SLOT_COUNT):
        now, before = counts[slot] / n, known[slot] / total
        squared += (now - before) ** 2 - now * (1 - now) / (n - 1) - before * (1 - before) / (total - 1)
        norms += now * now + before * before
        tests += now + before > 0
        strongest = max(strongest, abs(_surprise(counts[slot], n, known[slot], total)))
    one = two_sided(strongest / (burst * inflation)) * tests
    return min(2 * min(many, one), 1.0), math.sqrt(min(max(squared, 0.0) / norms, 1.0))


@subroutine
def _surprise(count: float, n: float, known: float, total: float) -> float:
    """The deviance of one slot's count, with the sign of its change."""
    if count + known == 0:
        return 0.0
    before = (known + 0.5) / total
    growth, share = max(count / n / before - 1, -0.999), n / (n + total)
    return growth * abs(growth) * before * total * share * skew_factor(growth, share)


@subroutine
def describe_shares(model: Model, tally: int, field: int, out: Floats) -> None:
    """Write the slot and its two shares for no category, then for NAMED that gained and NAMED that lost.

    A slot of -1 is unused.
    """
    counts, known = doubles(model, tally + SLOTS)[field], singles(model, HISTORY + SLOTS)[field]
    n, total = _total(counts), _total(known)
    for place in range(1 + 2 * NAMED):
        best, most = (-1, 1.0) if place else (NO_CATEGORY, math.inf)
        for slot in range(OTHER_CATEGORIES, SLOT_COUNT):
            surprise = _surprise(counts[slot], n, known[slot], total) * (1 if place <= NAMED else -1)
            for earlier in range(place):
                surprise *= out[3 * earlier] != slot
            if surprise > most:
                best, most = slot, surprise
        out[3 * place], out[3 * place + 1], out[3 * place + 2] = best, known[best] / total, counts[best] / n
