"""Turn raw features into the columns a model sees: seasonal residuals, lags and category codes."""

import math

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.compile.jit import internal, per_event
from isoline.kernels.compile.random import uniform

SLOT_MICROSECONDS = 30 * 60 * 10**6
SLOTS = {None: 0, "day": 48, "week": 7 * 48}
VISITS = 6  # The current visit to a slot, and the five whose median is its profile.
NEVER = -(2**62)  # No visit, or no time.
CATEGORY_COLUMNS = 4  # Rarity, and three hashed coordinates.
CATEGORY_BUCKETS = 1024
NO_CATEGORY = -1
_RARE = 16  # A category is rare when it is this many times less frequent than the typical one.
_CATEGORY_MEMORY = 2**17


@per_event
def expand(
    visits: Integers,
    profile: Floats,
    history: Floats,
    counts: Floats,
    scratch: Floats,
    values: Floats,
    periods: Integers,
    hashes: Integers,
    out: Floats,
    learn: bool,
) -> None:
    """Fill `out` with each categorical's columns, then each feature followed by its lags.

    `periods` numbers each row's half hour on the local clock. The state is `visits` (slots, VISITS), the
    period of each visit; `profile` (slots, VISITS, 2, features), its mean and count; `history`
    (features, lags); and `counts` (categoricals, buckets + 2).
    """
    lags, first = history.shape[1], CATEGORY_COLUMNS * len(counts)
    for i in range(len(values)):
        present = False  # An empty row is no event, and leaves no trace in the lags.
        for j in range(values.shape[1]):
            present |= math.isfinite(values[i, j])
        for field in range(len(counts)):
            present |= hashes[i, field] != NO_CATEGORY
            _encode(hashes[i, field], counts[field], out[i, CATEGORY_COLUMNS * field :], learn)
        if not present:
            for column in range(out.shape[1]):
                out[i, column] = math.nan
            continue
        slot = _nearest_known_slot(visits, periods[i]) if len(visits) else -1
        for j in range(values.shape[1]):
            value = values[i, j] if math.isfinite(values[i, j]) else math.nan
            if len(visits):
                value -= (
                    _median(visits[slot], profile[slot], j, periods[i], scratch) if slot >= 0 else math.nan
                )
            column = first + j * (lags + 1)
            out[i, column] = value
            for lag in range(lags, 0, -1):
                out[i, column + lag] = history[j, lag - 1]
                if learn:
                    history[j, lag - 1] = history[j, lag - 2] if lag > 1 else value
        if learn and len(visits) and periods[i] != NEVER:
            _record(visits, profile, values[i], periods[i])


@internal
def _nearest_known_slot(visits: Integers, period: int) -> int:
    """The slot closest to this one with a visit at least a cycle ago; -1 in the first cycle."""
    slots = len(visits)
    if period != NEVER:
        for step in range(slots):
            slot = (period + (step + 1) // 2 * (1 if step % 2 else -1)) % slots
            for k in range(VISITS):
                if NEVER < visits[slot, k] <= period - slots:
                    return slot
    return -1


@internal
def _median(visits: Integers, profile: Floats, feature: int, period: int, ordered: Floats) -> float:
    count = 0
    for k in range(VISITS):
        if visits[k] != period and profile[k, 1, feature] > 0:
            place = count
            while place > 0 and ordered[place - 1] > profile[k, 0, feature]:
                ordered[place] = ordered[place - 1]
                place -= 1
            ordered[place] = profile[k, 0, feature]
            count += 1
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else math.nan


@internal
def _record(visits: Integers, profile: Floats, row: Floats, period: int) -> None:
    slot, place = period % len(visits), 0
    for k in range(VISITS):
        if visits[slot, place] != period and (
            visits[slot, k] == period or visits[slot, k] < visits[slot, place]
        ):
            place = k
    means, counts = profile[slot, place, 0], profile[slot, place, 1]
    for j in range(len(row)):
        if visits[slot, place] != period:
            means[j] = counts[j] = 0.0
        if math.isfinite(row[j]):
            counts[j] += 1
            means[j] += (row[j] - means[j]) / counts[j]
    visits[slot, place] = period


@internal
def _encode(code: int, counts: Floats, out: Floats, learn: bool) -> None:
    """The last two of `counts` are the sum of the buckets and the sum of their squares."""
    if code == NO_CATEGORY:
        for k in range(CATEGORY_COLUMNS):
            out[k] = math.nan
        return
    bucket = code % CATEGORY_BUCKETS
    typical = counts[-1] / max(counts[-2], 1.0)
    out[0] = math.log(max(typical / (_RARE * (counts[bucket] + 1)), 1.0))
    for k in range(1, CATEGORY_COLUMNS):
        out[k] = uniform(code, k)
    if learn:
        counts[-1] += 2 * counts[bucket] + 1
        counts[-2] += 1
        counts[bucket] += 1
        if counts[-2] >= _CATEGORY_MEMORY:
            for k in range(len(counts)):
                counts[k] /= 2
            counts[-1] /= 2
