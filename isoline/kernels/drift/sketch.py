"""Sum events into a tally of fixed size: their Fourier features, their probes, and their histograms."""

import numpy as np
from numpy import float32 as f32

from isoline.kernels.compile.fastmath import cos_turns
from isoline.kernels.compile.jit import inner_loop, internal, subroutine, vector_step
from isoline.kernels.drift.layout import (
    BIN_COUNT,
    BINS,
    BLOCK,
    BLOCK_SQUARES,
    BLOCK_STEPS,
    BLOCKS,
    CARRY,
    COLUMNS,
    COUNTS,
    CUBES,
    FREQUENCIES,
    FULL_WEIGHT,
    MOMENTS,
    NO_CATEGORY,
    OPEN,
    PHASES,
    PROBES,
    RING,
    SCALING,
    SECTIONS,
    SLOT_COUNT,
    SLOTS,
    SQUARES,
    STEPS,
    STRANGERS,
    STRIDE,
    SUMS,
    SWITCHES,
    WAVES,
    WEIGHT,
    Model,
    Z,
    clear,
    doubles,
    integers,
    singles,
)
from isoline.kernels.drift.probes import CENTRE, INVERSE_SCALE, MISSING, TURNS, fill_probes, follow_outliers

# The rows of CARRY: the last event's probes, the sums of the open block, and the means of the one before.
LAST_EVENT, BLOCK_SUMS, PREVIOUS_MEANS = range(3)
FARTHEST = 1e4  # Scaled values stop here, where float32 still has a phase.
BIN_REACH = 4.0  # Half of the bins lie within this many standard deviations, and the rest cover all beyond.


@inner_loop
def add_rows(model: Model, tally: int, back: int, count: int) -> None:
    """Add `count` rows of the ring, from the one stored `back` rows ago. PROBES keeps the last stride's."""
    counts, start = doubles(model, tally + COUNTS)[0], model.stored - back
    for first in range(start, start + count, STRIDE):
        rows = min(start + count - first, STRIDE)
        _scale(model, tally, first, rows)
        _add_waves(model, tally, rows)
        fill_probes(model, rows)
        follow_outliers(model, rows, tally == OPEN)
        _add_moments(model, tally, rows)
        counts[WEIGHT] += rows
        counts[FULL_WEIGHT] += rows
        model.block_rows += rows * (tally == OPEN)
        if model.block_rows >= BLOCK:
            end_block(model)


@internal
def ring_place(model: Model, row_number: int) -> np.uint64:
    return np.uint64(row_number) % np.uint64(len(doubles(model, RING)))


@internal
def scaled(value: float, centre: float, inverse_scale: float) -> float:
    """The value in standard deviations from the centre. A gap is at the centre."""
    z = (value - centre) * inverse_scale
    return max(min(z, FARTHEST), -FARTHEST) if z == z else 0.0


@internal
def bin_of(z: float) -> int:
    return max(min(int((z / (BIN_REACH + abs(z)) + 1) * (BIN_COUNT / 2)), BIN_COUNT - 1), 0)


@internal
def _scale(model: Model, tally: int, first: int, rows: int) -> None:
    """Fill Z and the probes for missing values, and count the bins, categories and strangers."""
    columns, scaling, bins = (
        integers(model, COLUMNS)[0],
        doubles(model, SCALING),
        doubles(model, tally + BINS),
    )
    ring, z, probes, d = doubles(model, RING), singles(model, Z), singles(model, PROBES), len(columns)
    for i in range(rows):
        row, missing, watched = ring[ring_place(model, first + i)], probes[i, MISSING * d :], 0
        for j in range(d):
            value = row[np.uint64(columns[j])]
            z[i, j] = distance = scaled(value, scaling[CENTRE, j], scaling[INVERSE_SCALE, j])
            missing[j] = value != value
            watched += value == value
            bins[j, np.uint64(bin_of(distance) if value == value else BIN_COUNT)] += 1
        for field in range(model.fields):
            slot, slots = row[model.width + field], doubles(model, tally + SLOTS)[field]
            slots[int(slot) if 0 <= slot < SLOT_COUNT else NO_CATEGORY] += 1
            slots[SWITCHES] += (
                slot != ring[ring_place(model, first + i - 1), model.width + field] or first + i == 0
            )
        if d < model.width:
            for j in range(model.width):
                watched -= row[j] == row[j]
            doubles(model, tally + COUNTS)[0, STRANGERS] += (
                watched < -model.fields
            )  # Rarities are never watched.


@vector_step
def _add_waves(model: Model, tally: int, rows: int) -> None:
    """Add the rows' Fourier features. With frequencies from N(0, I/(2σ²)), distances are L₂ by Parseval."""
    z, frequencies, phases = singles(model, Z), singles(model, FREQUENCIES), singles(model, PHASES)
    waves, m = doubles(model, tally + WAVES), frequencies.shape[1]
    clear(phases)
    for quad in range(len(frequencies) // 4):  # Four features a pass, since stores bound the loop.
        j = 4 * quad
        for i in range(rows):
            a, b, c, d = z[i, j], z[i, j + 1], z[i, j + 2], z[i, j + 3]
            for k in range(m):
                first = a * frequencies[j, k] + b * frequencies[j + 1, k]
                phases[i, k] += first + c * frequencies[j + 2, k] + d * frequencies[j + 3, k]
    turns = f32(TURNS / (2**0.5 * model.sigma))
    for part in range(2):  # Cosines, then sines. The unused rows have phase 0.
        shift, unused = f32(0.25 * part), f32((STRIDE - rows) * (1 - part))
        for k in range(m):
            total = -unused
            for i in range(STRIDE):
                total += cos_turns(phases[i, k] * turns - shift)
            waves[part, k] += total


@vector_step
def _add_moments(model: Model, tally: int, rows: int) -> None:
    probes, moments, carry = singles(model, PROBES), doubles(model, tally + MOMENTS), singles(model, CARRY)
    count = probes.shape[1]
    for i in range(rows, STRIDE):
        for k in range(count):
            probes[i, k] = 0
    for k in range(count):
        a, b, c, d = probes[0, k], probes[1, k], probes[2, k], probes[3, k]
        moments[SUMS, k] += a + b + c + d
        moments[SQUARES, k] += a * a + b * b + c * c + d * d
        moments[CUBES, k] += a * a * a + b * b * b + c * c * c + d * d * d
    if tally != OPEN:
        return
    first = f32(model.block_rows + model.previous_rows > 0)  # A new start has no step into it.
    second, third, fourth = f32(rows > 1), f32(rows > 2), f32(rows > 3)
    last, sums, steps = carry[LAST_EVENT], carry[BLOCK_SUMS], moments[STEPS]
    for k in range(count):
        a, b, c, d = probes[0, k], probes[1, k], probes[2, k], probes[3, k]
        early = first * (a - last[k]) * (a - last[k]) + second * (b - a) * (b - a)
        steps[k] += early + third * (c - b) * (c - b) + fourth * (d - c) * (d - c)
    for k in range(count):
        sums[k] += probes[0, k] + probes[1, k] + probes[2, k] + probes[3, k]
    for k in range(count):
        last[k] = probes[rows - 1, k]


@subroutine
def end_block(model: Model) -> None:
    """Add the open block's mean, and its step from the block before, to the open window."""
    n, before = f32(model.block_rows), f32(model.previous_rows)
    if n == 0:
        return
    carry, moments = singles(model, CARRY), doubles(model, OPEN + MOMENTS)
    sums, means = carry[BLOCK_SUMS], carry[PREVIOUS_MEANS]
    harmonic, share = n * before / (n + before), f32(1) / n
    for k in range(len(sums)):
        step = sums[k] * share - means[k]
        moments[BLOCK_SQUARES, k] += sums[k] * sums[k] * share
        moments[BLOCK_STEPS, k] += step * step * harmonic
    for k in range(len(sums)):
        means[k] = sums[k] * share
    for k in range(len(sums)):
        sums[k] = 0
    doubles(model, OPEN + COUNTS)[0, BLOCKS] += 1
    model.previous_rows, model.block_rows = n, 0


@subroutine
def empty(model: Model, tally: int) -> None:
    """Empty OPEN or LATEST."""
    for section in range(SECTIONS):
        clear(doubles(model, tally + section))
