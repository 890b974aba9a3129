"""Learn a pinned reference from a whole table at once."""

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.drift import feed as kernel
from isoline.kernels.drift.layout import BLOCK, DISPERSIONS, FIT_ROWS, LONG_RING, NEVER
from isoline.kernels.drift.reference import USUAL_WINDOW
from isoline.models.drift.categories import compare_shares, tally_of
from isoline.models.drift.feeding import as_kernel_takes
from isoline.models.drift.inputs import Inputs
from isoline.models.drift.memory import DriftMemory
from isoline.models.events.rows import Rows
from isoline.models.events.times import NO_TIME

_SAMPLE_ROWS = 32768
_SAMPLE_WINDOWS = 32


def pinned(old: DriftMemory, inputs: Inputs, rows: Rows) -> DriftMemory:
    """A buffer at the same point of the stream as `old`, whose reference is `rows` for good."""
    shape, times = old.shape, None if rows.times is None or NO_TIME in rows.times else rows.times
    windows = np.arange(len(rows)) // (shape.events or int(USUAL_WINDOW))
    if times is not None:
        rows, times = _in_order(rows, np.argsort(times, kind="stable")), np.sort(times)
        windows = times // shape.duration if shape.duration else windows
    values = inputs.stored_rows(rows, True)
    shape = shape._replace(width=values.shape[1] - shape.fields)
    usable = np.isfinite(values[:, : shape.width]).any(axis=1)
    if usable.sum() < FIT_ROWS:
        raise ValueError(f"a reference needs {FIT_ROWS} rows with a value, not {usable.sum()}")
    values, ends = values[usable], np.flatnonzero(np.diff(windows[usable])) + 1
    ends = np.append(ends[ends <= len(values) - BLOCK], len(values))
    starts = np.append(0, ends[:-1])

    # It learns in a buffer that has no windows of its own, so that each task is one window.
    learner = DriftMemory(shape._replace(watched=shape.width, events=0, duration=0, ring=LONG_RING))
    learner = learner.fitted(
        values[:: len(values) // _SAMPLE_ROWS + 1], inputs.worth_watching
    ).with_other_ring()
    learner.header["pinned"], learner.header["unlearned"] = True, len(ends) + 1
    tasks = np.column_stack([np.full(len(ends), learner.address), starts, ends, ends])
    kernel.feed(tasks, *as_kernel_takes(values, None, None), kernel.LAST, kernel.NO_LOG)
    for known, slots in zip(learner["history_slots"], values[:, shape.width :].T, strict=True):
        known[DISPERSIONS:] = _dispersions(known.astype(float), np.split(slots, ends[:-1]))

    state = learner.get_state()
    state["open"] |= {"ring": state["open"]["ring"][:0], "clock": old["clock"]}
    state["header"] |= {
        "start": old.taken,
        "taken": old.taken,
        "stored": 0,
        "previous_rows": 0,
        "boundary": NEVER,
        "unlearned": 0,
        "revision": old.header["revision"] + 1,
        "usual": shape.events or max((ends - starts).max(), BLOCK),
        # Rows that share a date may be in any order among themselves.
        "untimed": times is None or np.count_nonzero(np.diff(times)) < len(times) / BLOCK,
    }
    return DriftMemory.from_state(shape, state)


def _in_order(rows: Rows, order: Integers) -> Rows:
    categories = {name: [cells[i] for i in order.tolist()] for name, cells in rows.categories.items()}
    return Rows(rows.names, rows.values[order], None if rows.times is None else rows.times[order], categories)


def _dispersions(known: Floats, windows: list[Floats]) -> tuple[float, int]:
    """How far the shares of some of a field's windows lie from those of the rest: a sum, and its count."""
    tallies = map(tally_of, windows[:: len(windows) // _SAMPLE_WINDOWS + 1])
    tests = [test for counts in tallies if (test := compare_shares(counts, known - counts, 1.0, False))]
    return sum(test.dispersion for test in tests), len(tests)
