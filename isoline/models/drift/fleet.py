"""Many keys' drift tests in one compiled call."""

from collections.abc import Sequence

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.drift import feed as kernel
from isoline.kernels.drift.layout import HEAD, LOG_HEAD, TASK
from isoline.models.drift.estimator import L2Drift
from isoline.models.drift.feeding import as_kernel_takes
from isoline.models.drift.options import MIN_WINDOW
from isoline.models.drift.quiet import QuietWindows
from isoline.models.drift.window import Window
from isoline.models.events.rows import Rows


def update_keys(
    models: Sequence[L2Drift], rows: Rows, starts: Integers, cycles: Floats | None = None, learn: bool = True
) -> tuple[QuietWindows, list[tuple[int, int, Window]]]:
    """Give model k the rows from `starts[k]` to `starts[k + 1]`. The models have the same options.

    Returns the windows that the compiled loop found quiet, and each of the others with its model and the row
    that closed it.
    """
    first, found = models[0].feeder, []
    arrays = as_kernel_takes(rows.values, first.times_of(rows, cycles), cycles)
    keys, tasks = np.arange(len(models)), np.empty((len(models), 4), np.int64)
    tasks[:, kernel.AT], tasks[:, kernel.STOP] = starts[:-1], starts[1:]
    # A model that does not store these rows as they are is a misfit, and takes them by itself below.
    names = rows.names if first.inputs.is_plain else None
    memories = [
        each.memory if (each := model.feeder).inputs.names == names else each.memory_for(names, learn)
        for model in models
    ]
    room = len(models) + len(rows) // (first.memory.shape.events or MIN_WINDOW)
    log, logged = np.empty((room, LOG_HEAD + HEAD + len(rows.names))), 0
    while memories:
        tasks[:, kernel.ADDRESS] = [memory.address if memory is not None else 0 for memory in memories]
        if not (news := kernel.feed(tasks, *arrays, kernel.FROZEN * (not learn), log[logged:])):
            break
        stopped = tasks[:, kernel.REASON] != kernel.DONE
        if len(quiet := log[logged : logged + news - np.count_nonzero(stopped)]):
            quiet[:, TASK] = own = keys[quiet[:, TASK].astype(np.int64)]
            entries = quiet.view(f"V{quiet[0].nbytes}").ravel().tolist()
            for k, entry in zip(own.tolist(), entries, strict=True):
                models[k].feeder.last = entry
            logged += len(quiet)
        keys, tasks, memories = keys[stopped], tasks[stopped], []
        for k, (_, at, stop, reason) in zip(keys.tolist(), tasks.tolist(), strict=True):
            feeder = models[k].feeder
            if reason == kernel.MISFIT:
                part, before = slice(at, stop), at - 1 - feeder.memory.taken
                windows = feeder.run_rows(rows[part], None if cycles is None else cycles[part], learn)
                found += [(k, before + window.seen, window) for window in windows]
                continue
            if window := feeder.attend(reason):
                found.append((k, at - 1 + window.seen - window.end, window))
            memories.append(feeder.memory)
        again = tasks[:, kernel.REASON] != kernel.MISFIT
        keys, tasks = keys[again], tasks[again]
    return QuietWindows(log[:logged], rows.names), found
