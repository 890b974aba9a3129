"""Many keys' drift tests in one compiled call."""

from collections.abc import Sequence

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.drift import feed as kernel
from isoline.models.drift.estimator import L2Drift
from isoline.models.drift.feeding import as_kernel_takes
from isoline.models.drift.window import Window
from isoline.models.events.rows import Rows


def update_keys(
    models: Sequence[L2Drift], rows: Rows, starts: Integers, cycles: Floats | None = None, learn: bool = True
) -> list[tuple[int, int, Window]]:
    """Give model k the rows from `starts[k]` to `starts[k + 1]`. The models have the same options.

    Returns each window with its model and the row that closed it, each model's in order.
    """
    if not models:
        return []
    feeders, names, found = [model.feeder for model in models], rows.names, []
    arrays = as_kernel_takes(rows.values, feeders[0].times_of(rows, cycles), cycles)
    tasks = np.empty((len(models), 4), np.int64)
    tasks[:, kernel.AT], tasks[:, kernel.STOP] = starts[:-1], starts[1:]
    # The loop refuses a negative row. Those models take their rows one by one, below.
    apart = [k for k, feeder in enumerate(feeders) if feeder.inputs.names != names]
    tasks[apart if feeders[0].inputs.is_plain else slice(None), kernel.AT] = -1

    keys, memories = np.arange(len(models)), [feeder.memory for feeder in feeders]
    while memories:
        tasks[:, kernel.ADDRESS] = [memory.address for memory in memories]
        if not kernel.feed(tasks, *arrays, kernel.FROZEN * (not learn)):
            break
        stopped = tasks[:, kernel.REASON] != kernel.DONE
        keys, tasks = keys[stopped], tasks[stopped]
        for k, (_, at, stop, reason) in zip(keys.tolist(), tasks.tolist(), strict=True):
            if reason == kernel.MISFIT:
                own, before = slice(starts[k], stop), int(starts[k]) - 1 - feeders[k].memory.taken
                windows = feeders[k].run_rows(rows[own], None if cycles is None else cycles[own], learn)
                found += [(k, before + window.seen, window) for window in windows]
            elif window := feeders[k].attend(reason):
                found.append((k, at - 1 + window.seen - window.end, window))
        again = tasks[:, kernel.REASON] != kernel.MISFIT
        keys, tasks = keys[again], tasks[again]
        memories = [feeders[k].memory for k in keys.tolist()]
    return found
