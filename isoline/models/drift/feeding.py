"""Run the compiled loop, and do the rare work that it stops for."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.drift import feed as kernel
from isoline.kernels.drift.layout import FIT_ROWS
from isoline.models.drift.inputs import Inputs
from isoline.models.drift.memory import DriftMemory, Shape
from isoline.models.drift.options import DriftArguments
from isoline.models.drift.quiet import QuietWindows
from isoline.models.drift.verdict import read_window
from isoline.models.drift.window import Window
from isoline.models.events.rows import Rows
from isoline.models.events.times import NO_TIME

Arrays = tuple[Floats, Integers, Floats]  # values, times and cycles
_PLAIN: Any = ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE", "ENSUREARRAY"]
_NO_TIMES, _NO_CYCLES = np.empty(0, np.int64), np.empty((0, 0))


def as_kernel_takes(values: Floats, times: Integers | None, cycles: Floats | None) -> Arrays:
    """Numba would compile the loop again for each other kind of array."""
    return (
        np.require(values, np.float64, _PLAIN),
        _NO_TIMES if times is None else np.require(times, np.int64, _PLAIN),
        _NO_CYCLES if times is None or cycles is None else np.require(cycles, np.float64, _PLAIN),
    )


class Feeder:
    """A model's inputs and its current buffer."""

    __slots__ = ("_single", "inputs", "is_timed", "last", "memory")

    def __init__(self, options: DriftArguments) -> None:
        events, duration = (options.window, 0) if isinstance(options.window, int) else (0, options.duration)
        shape = Shape(
            0, 0, len(options.categorical), events, duration or 0, options.false_alarm_rate, options.seed
        )
        self.inputs, self.memory, self.is_timed = Inputs(options), DriftMemory(shape), not events
        self.last: Window | bytes | None = None  # As bytes, it is a row of the log of quiet windows.
        self._single: tuple[Floats, DriftMemory, Integers, Arrays] | None = None

    @property
    def last_window(self) -> Window | None:
        if isinstance(last := self.last, bytes):
            return QuietWindows(np.frombuffer(last)[None], self.inputs.names).window(0)
        return last

    def run_rows(self, rows: Rows, cycles: Any, learn: bool) -> list[Window]:
        times, values = self.times_of(rows, cycles), self.inputs.stored_rows(rows, learn)
        cycles = None if cycles is None else self.inputs.cycles(rows, np.asarray(cycles))
        return self.run(as_kernel_takes(values, times, cycles), kernel.FROZEN * (not learn))

    def times_of(self, rows: Rows, cycles: Any) -> Integers | None:
        """The rows' times, if the windows or the cycles need them."""
        if cycles is not None and (rows.times is None or np.shape(cycles) != rows.values.shape):
            raise ValueError(f"cycles need rows with times, and the values' shape, {rows.values.shape}")
        if self.is_timed and len(rows) and (rows.times is None or rows.times.min() == NO_TIME):
            raise ValueError("a window of time needs a time in every row: name its column with time=")
        return rows.times if self.is_timed or cycles is not None else None

    def finish(self, learn: bool) -> list[Window]:
        if self.memory.header["unlearned"]:
            return []
        nothing = np.empty((0, self.memory.shape.width + self.memory.shape.fields))
        return self.run(as_kernel_takes(nothing, None, None), kernel.LAST | kernel.FROZEN * (not learn))

    def run(self, arrays: Arrays, mode: int = 0) -> list[Window]:
        """Feed all rows of `arrays`, which come from `as_kernel_takes`."""
        self.widen(arrays[0].shape[1] - self.memory.shape.fields)
        return self._resume(np.array([[0, 0, len(arrays[0]), kernel.DONE]], np.int64), arrays, mode)

    def run_one(self, row: Floats, time: int) -> list[Window]:
        """Like `run`, but quick while `row` is the same buffer as the last time."""
        single = self._single
        if single is None or single[0] is not row or single[1] is not self.memory:
            self.widen(len(row) - self.memory.shape.fields)
            memory = self.memory
            task = np.array([[memory.address, 0, 1, kernel.DONE]], np.int64)
            single = self._single = row, memory, task, as_kernel_takes(row[None], np.zeros(1, np.int64), None)
        _, _, task, arrays = single
        task[0, kernel.AT], arrays[1][0] = 0, time
        return self._resume(task.copy(), arrays, 0) if kernel.feed(task, *arrays, 0, kernel.NO_LOG) else []

    def _resume(self, task: Integers, arrays: Arrays, mode: int) -> list[Window]:
        windows = []
        while True:
            if task[0, kernel.REASON] and (window := self.attend(task[0, kernel.REASON])):
                windows.append(window)
            memory = self.memory
            task[0, kernel.ADDRESS] = memory.address
            if not kernel.feed(task, *arrays, mode, kernel.NO_LOG):
                return windows

    def attend(self, reason: int) -> Window | None:
        """Do what the loop stopped for. It must then be run again, even if it has no rows left."""
        if reason == kernel.JUDGED:
            self.last = window = read_window(self.memory, self.inputs)
            return window
        if reason == kernel.MISFIT:
            raise ValueError("these rows' values, times and cycles do not fit each other, or the drift model")
        if reason == kernel.OTHER_RING:
            self.memory = self.memory.with_other_ring()
        else:
            self.memory = self.memory.fitted(self.memory["ring"][:FIT_ROWS], self.inputs.worth_watching)
        return None

    def memory_for(self, names: tuple[Hashable, ...] | None, learn: bool) -> DriftMemory | None:
        """Take up these features. Returns the buffer, if it then stores rows of them as they are."""
        if names is None or not learn:
            return None
        self.inputs.register(names)
        self.widen(self.inputs.width)
        return self.memory if self.inputs.names == names else None

    def widen(self, width: int) -> None:
        if width > self.memory.shape.width:
            self.memory = self.memory.widened(width)
