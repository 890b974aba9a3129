"""A fixed-size sketch of a run of events: the sums of their Fourier features and of their probes.

The Fourier features give the joint L₂ distance. A change in one or two features is diluted there, so the
sketch also has *probes*, functions of the scaled features z, in this order:

    z, sin z, cos z, cos 2z     for each feature
    a clipped quadratic         for each watched pair
    the mean of cos z           for a change in all spreads
    the largest |z| past 2.5    for a new cluster, or heavier tails

A *sketch* is a 2-D array with the rows named below and a column per frequency or probe. A *tally* is a
sketch with four more rows, which show each probe's skew and how much it depends on earlier events.
"""

import numpy as np
from numpy import float32 as f32

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.fastmath import cos_turns
from isoline.kernels.compile.jit import inner_loop, per_event

BLOCK = 16  # Events are added in blocks of at most this many.
PROBES_PER_FEATURE = 4
OVERALL_PROBES = 2

COSINES, SINES, SUMS, SQUARES, COUNTS = range(SKETCH_ROWS := 5)
CUBES, STEPS, BLOCK_SQUARES, BLOCK_STEPS = range(SKETCH_ROWS, TALLY_ROWS := 9)
# The columns of COUNTS. A stranger is an event with a feature that the sketch does not cover.
WEIGHT, SQUARED_WEIGHT, BLOCKS, STRANGERS = range(4)

# The recent sketches fade by these factors a block, so they span about 16, 80 and 300 events.
DECAYS = np.array([0.0, 2 / 3, 0.9], f32)

_TURNS = 1 / (2 * np.pi)


@per_event
def scale_block(values: Floats, columns: Integers, scaling: Floats, z: Singles) -> tuple[int, int]:
    """Scale `columns` into the rows of `z`, a gap as the centre. Counts non-empty events, and strangers."""
    rows = strangers = 0
    for i in range(len(values)):
        others = 0
        for j in range(values.shape[1]):
            others += abs(values[i, j]) < np.inf
        if others == 0:
            continue
        for j in range(len(columns)):
            value = values[i, np.uint64(columns[j])]
            present = abs(value) < np.inf
            others -= present
            value = (value - scaling[0, j]) * scaling[1, j] if present else 0.0
            value = value if value < 1e4 else 1e4
            z[j, rows] = value if value > -1e4 else -1e4
        rows += 1
        strangers += others > 0
    return rows, strangers


@inner_loop
def add_fourier(
    z: Singles, rows: int, frequencies: Singles, sigma: float, phases: Singles, out: Singles
) -> None:
    """Add the rows' Fourier features. With frequencies from N(0, I/(2σ²)), distances are L₂ by Parseval."""
    m = frequencies.shape[1]
    for i in range(rows):
        for k in range(m):
            phases[i, k] = 0
    for quad in range(len(frequencies) // 4):  # Four features a pass, since stores bound the loop.
        j = 4 * quad
        for i in range(rows):
            a, b, c, d = z[j, i], z[j + 1, i], z[j + 2, i], z[j + 3, i]
            for k in range(m):
                first = a * frequencies[j, k] + b * frequencies[j + 1, k]
                phases[i, k] += first + c * frequencies[j + 2, k] + d * frequencies[j + 3, k]
    turns = f32(_TURNS / (2**0.5 * sigma))
    for i in range(rows):
        for k in range(m):
            phase = phases[i, k] * turns
            out[COSINES, k] += cos_turns(phase)
            out[SINES, k] += cos_turns(phase - f32(0.25))


@inner_loop
def fill_probes(z: Singles, rows: int, d: int, pairs: Integers, terms: Singles, out: Singles) -> None:
    """A row of `out` for each probe, with a column for each event."""
    spread, tail = len(out) - OVERALL_PROBES, len(out) - 1
    for i in range(rows):
        out[spread, i] = out[tail, i] = 0
    for j in range(d):
        for i in range(rows):
            turns = z[j, i] * f32(_TURNS)
            cosine = cos_turns(turns)
            out[j, i] = max(min(z[j, i], f32(100)), f32(-100))
            out[d + j, i] = cos_turns(turns - f32(0.25))
            out[2 * d + j, i] = cosine
            out[3 * d + j, i] = f32(2) * cosine * cosine - f32(1)
        for i in range(rows):
            out[spread, i] += out[2 * d + j, i] / f32(d)
            out[tail, i] = max(out[tail, i], min(abs(z[j, i]) - f32(2.5), f32(1)))
    for k in range(len(pairs)):
        first, second, product, squares = pairs[k, 0], pairs[k, 1], terms[k, 0], terms[k, 1]
        for i in range(rows):
            a, b = z[first, i], z[second, i]
            score = product * a * b - squares * (a * a + b * b)
            out[PROBES_PER_FEATURE * d + k, i] = max(min(score, f32(1)), f32(-1))


@inner_loop
def transpose(probes: Singles, rows: int, out: Singles) -> None:
    """Probes are made fastest across events, and summed fastest across probes."""
    for i in range(rows):
        for k in range(len(probes)):
            out[i, k] = probes[k, i]


@inner_loop
def add_block(
    probes: Singles, rows: int, block: Singles, last: Singles, tally: Floats, recent: Singles
) -> None:
    """Finish the tally of one block, and add it to the window's tally and to the recent sketches.

    `last` holds the probes of the event before the block.
    """
    width = len(last)
    before = recent[0, COUNTS, WEIGHT]
    if before == 0:
        for k in range(width):
            last[k] = probes[0, k]
    for i in range(rows):
        for k in range(width):
            probe = probes[i, k]
            block[SUMS, k] += probe
            block[SQUARES, k] += probe * probe
            block[CUBES, k] += probe * probe * probe
            block[STEPS, k] += (probe - last[k]) * (probe - last[k])
            last[k] = probe
    n = f32(rows)
    harmonic, share, share_before = n * before / (n + before), f32(1) / n, f32(1) / max(before, f32(1))
    for k in range(width):
        step = block[SUMS, k] * share - recent[0, SUMS, k] * share_before
        block[BLOCK_SQUARES, k] = block[SUMS, k] * block[SUMS, k] * share
        block[BLOCK_STEPS, k] = step * step * harmonic
    block[COUNTS, WEIGHT] = block[COUNTS, SQUARED_WEIGHT] = n
    block[COUNTS, BLOCKS] = 1
    for span in range(len(recent)):
        decay = DECAYS[span]
        recent[span, COUNTS, SQUARED_WEIGHT] *= decay
        for row in range(recent.shape[1]):
            for k in range(width):
                # The constant keeps a sum that is no longer fed out of the slow subnormal range.
                recent[span, row, k] = decay * recent[span, row, k] + block[row, k] + f32(1e-15)
    for row in range(len(tally)):
        for k in range(width):
            tally[row, k] += block[row, k]
            block[row, k] = 0
