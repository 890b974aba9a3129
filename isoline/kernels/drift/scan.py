"""The drift detector's loop: sketch events block by block, and look for a large change after each."""

import math

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.jit import per_event
from isoline.kernels.drift.basis import Basis
from isoline.kernels.drift.compare import joint_distance, probe_tests
from isoline.kernels.drift.null import FREEDOM, effective_count, normalised, studentise
from isoline.kernels.drift.sketch import (
    BLOCK,
    BLOCKS,
    COUNTS,
    STRANGERS,
    TALLY_ROWS,
    add_block,
    add_fourier,
    fill_probes,
    scale_block,
    transpose,
)

SCRATCH_ROWS = 2 * BLOCK + TALLY_ROWS + 1
_JOINT_EVERY = 4  # Blocks between looks at the joint distance, which is slower and needs more events.


@per_event
def scan(
    values: Floats,
    basis: Basis,
    frequencies: Singles,
    history: Floats,
    null: Singles,
    tally: Floats,
    recent: Singles,
    last: Singles,
    scratch: Singles,
    lanes: Singles,
    window: float,
    caution: float,
    limit: float,
) -> tuple[int, int, float]:
    """Add `values` to `tally`, `recent` and `last`, and stop after a block that shows a change.

    A change is a p-value of a recent sketch that is below `limit`, once multiplied by the tests made in a
    usual window of `window` events. Returns the rows used, that sketch's index (or -1), and that product.
    `scratch` is SCRATCH_ROWS rows of zeros, as wide as `tally`; `lanes` is BLOCK columns of zeros, with a row
    for each row of `frequencies` and each probe.
    """
    z, probe_lanes = lanes[: len(frequencies)], lanes[len(frequencies) :]
    phases, probes = scratch[:BLOCK], scratch[BLOCK : 2 * BLOCK]
    block, t_squared = scratch[2 * BLOCK : -1], scratch[-1, : null.shape[1]]
    d, m = len(basis.columns), frequencies.shape[1]
    usual_looks, tests = max(window / BLOCK, 1.0), probe_tests(d)
    # No probe below this can reach the limit, which spares the logarithms.
    screen = 2 * math.log(usual_looks * tests / limit) - 6 if limit > 0 else math.inf

    for start in range(0, len(values), BLOCK):
        stop = min(start + BLOCK, len(values))
        rows, strangers = scale_block(values[start:stop], basis.columns, basis.scaling, z)
        if rows == 0:
            continue
        block[COUNTS, STRANGERS] = strangers
        add_fourier(z, rows, frequencies, basis.sigma, phases, block)
        fill_probes(z, rows, d, basis.pairs, basis.pair_terms, probe_lanes)
        transpose(probe_lanes, rows, probes)
        add_block(probes, rows, block, last, tally, recent)
        if limit == 0:
            continue

        # A window of time may run longer than usual: its further looks share a bounded part of the rate.
        looks = max(usual_looks, tally[COUNTS, BLOCKS] ** 2 / usual_looks)
        smallest, best = limit, -1
        for span in range(len(recent)):
            n = min(effective_count(recent[span]), window)  # The null knows nothing of longer spans.
            if n < BLOCK - 0.5:
                continue
            p_value = 1.0
            if studentise(recent[span], null, basis, n, caution, screen, t_squared):
                for k in range(len(t_squared)):
                    tail = math.erfc(math.sqrt(normalised(t_squared[k], null[FREEDOM, k]) / 2))
                    p_value = min(p_value, tail * tests * looks)
            if span > 0 and tally[COUNTS, BLOCKS] % _JOINT_EVERY == 0:
                tail = joint_distance(recent[span], history, null, basis, m, n, caution)[2]
                p_value = min(p_value, tail * 2 * looks / _JOINT_EVERY)
            if p_value < smallest:
                smallest, best = p_value, span
        if best >= 0:
            return stop, best, smallest
    return len(values), -1, 1.0
