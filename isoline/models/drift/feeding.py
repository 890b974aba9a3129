"""Run the compiled loop for one model, and do what it cannot: make other buffers, and build windows."""

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.drift import feed as kernel
from isoline.kernels.drift.basis import fit_step
from isoline.kernels.drift.layout import BLOCK, LARGEST, NEVER
from isoline.kernels.drift.verdict import report_size
from isoline.models.drift.inputs import Inputs
from isoline.models.drift.memory import Memory, Shape
from isoline.models.drift.window import Window, read_report

LEAST_REFERENCE = 200
NO_TIMES, NO_CYCLES = np.empty(0, np.int64), np.empty((0, 0))
_PINNED_SAMPLE = 32768


def as_kernel_takes(values: Floats, times: Integers | None, cycles: Floats | None) -> tuple[np.ndarray, ...]:
    """Numba would compile the loop again for each other kind of array."""
    return (
        np.require(values, np.float64, "CAWE"),
        NO_TIMES if times is None else np.require(times, np.int64, "CAWE"),
        NO_CYCLES if times is None or cycles is None else np.require(cycles, np.float64, "CAWE"),
    )


def new_reports(shape: Shape, count: int) -> Floats:
    return np.empty((count, report_size.py_func(shape.width, shape.fields)))  # type: ignore[attr-defined]


class Feeder:
    """A model's inputs and its current buffer."""

    __slots__ = ("inputs", "last_window", "memory")

    def __init__(self, inputs: Inputs, memory: Memory) -> None:
        self.inputs, self.memory = inputs, memory
        self.last_window: Window | None = None

    def run(self, arrays: tuple[np.ndarray, ...], start: int, stop: int, mode: int) -> list[Window]:
        """Feed rows `start` to `stop` of the `arrays` from `as_kernel_takes`."""
        self.fit_width(arrays[0].shape[1] - self.memory.shape.fields)
        task, reports = np.array([[0, start, stop, 0]], np.int64), new_reports(self.memory.shape, 1)
        windows = []
        while True:
            memory = self.memory
            task[0, kernel.ADDRESS] = memory.address
            if not kernel.feed(task, *arrays, reports, mode):  # type: ignore[call-arg]
                return windows
            windows += self.attend(task[0, kernel.REASON], reports[0])

    def attend(self, reason: int, report: Floats) -> list[Window]:
        """Do what the loop stopped for."""
        shape = self.memory.shape
        if reason == kernel.REPORTED:
            self.last_window = read_report(report.tolist(), self.inputs, shape.width, shape.rate)
            return [self.last_window]
        if reason == kernel.MISFIT:
            raise ValueError("these rows' values, times and cycles do not fit each other, or the drift model")
        columns = self.memory.sampled_columns() or [0]
        memory = self.memory.watching(self.inputs.by_name(columns), shape.width)
        memory.header["sampling"] = False
        self.memory = memory
        return []

    def fit_width(self, width: int) -> None:
        shape = self.memory.shape
        if width > shape.width and shape.width:
            self.memory = self.memory.widened(width)
        elif width > shape.width:
            self.memory = self.memory.watching(self.inputs.by_name(range(width)), width)

    def pin(self, values: Floats, windows: Integers, timed: bool) -> None:
        """Make `values` the reference for good. `windows` numbers each row's window."""
        old, width = self.memory, values.shape[1] - self.memory.shape.fields
        present = np.isfinite(values[:, :width])
        usable = present.any(axis=1)
        if usable.sum() < LEAST_REFERENCE:
            raise ValueError(f"a reference needs {LEAST_REFERENCE} rows with a value, not {usable.sum()}")
        values, ends = values[usable], np.flatnonzero(np.diff(windows[usable])) + 1
        ends = np.append(ends[ends <= len(values) - BLOCK], len(values))
        sample = values[:: len(values) // _PINNED_SAMPLE + 1]
        sample = np.ascontiguousarray(np.where(np.isfinite(sample), sample.clip(-LARGEST, LARGEST), np.nan))
        columns = self.inputs.by_name(np.flatnonzero(present.any(axis=0)).tolist())

        # It learns in a buffer that has no windows of its own, so that each task is one window.
        learner = Memory(old.shape._replace(width=width, watched=len(columns), events=0, duration=0))
        header, learner["columns"][0] = learner.header, columns
        header["sampling"], header["pinned"], header["unlearned"] = False, True, len(ends) + 1
        while header["unfitted"]:
            fit_step(header, sample, np.empty(len(sample)), np.empty((len(columns), len(sample)), np.float32))
        starts = np.append(0, ends[:-1])
        tasks = np.column_stack([np.full(len(ends), learner.address), starts, ends, ends])
        kernel.feed(
            tasks, *as_kernel_takes(values, None, None), new_reports(learner.shape, len(ends)), kernel.LAST
        )  # type: ignore[call-arg]

        state, taken = learner.get_state(), old.header["taken"]
        state["header"] |= {"start": taken, "taken": taken, "boundary": NEVER, "unlearned": 0}
        state["header"] |= {"revision": old.header["revision"] + 1, "untimed": not timed, "previous_rows": 0}
        state["header"] |= {
            "stored": 0,
            "usual": old.shape.events or max(np.diff(ends, prepend=0).max(), BLOCK),
        }
        state["open"] |= {"ring": state["open"]["ring"][:0], "clock": old["clock"]}
        self.memory, self.last_window = Memory.from_state(old.shape._replace(width=width), state), None
