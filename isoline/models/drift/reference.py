"""A reference distribution, with the open window that is compared with it."""

import math
from typing import NamedTuple, Self

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.drift.basis import Basis, fit_basis, frequencies
from isoline.kernels.drift.compare import blame, joint_distance
from isoline.kernels.drift.null import (
    HISTORY_ROWS,
    NULL_ROWS,
    absorb,
    calibrate,
    effective_count,
    studentise,
)
from isoline.kernels.drift.scan import SCRATCH_ROWS, scan
from isoline.kernels.drift.sketch import (
    BLOCK,
    COUNTS,
    DECAYS,
    OVERALL_PROBES,
    PROBES_PER_FEATURE,
    SKETCH_ROWS,
    STRANGERS,
    TALLY_ROWS,
    WEIGHT,
)
from isoline.models.state import State

# The false-alarm rate is split evenly over three tests: the joint distance and the probes when a window is
# full, and the looks at the recent sketches before that, which overlap too much to need a share each.
_TESTS = 3
_CHANCE = 4.0  # A squared t below this matters to nothing.


class Comparison(NamedTuple):
    """`evidence` has a number for each of the reference's columns, 0 where nothing moved."""

    l2: float
    p_value: float
    evidence: Floats


class Reference:
    """Watches some columns of the feature matrix. It is empty until the first window is absorbed."""

    def __init__(self, basis: Basis, seed: int) -> None:
        self.columns = basis.columns
        self._basis = basis
        d = len(basis.columns)
        self._frequencies = frequencies(d, seed)
        probes = PROBES_PER_FEATURE * d + len(basis.pairs) + OVERALL_PROBES
        width = max(self._frequencies.shape[1], (probes // 32 + 1) * 32)  # Whole vectors, and one spare.
        self._history = np.zeros((HISTORY_ROWS, width))
        self._null = np.zeros((NULL_ROWS, probes), np.float32)
        self._tally = np.zeros((TALLY_ROWS, width))
        self._held: Floats | None = None
        self._recent = np.zeros((len(DECAYS), SKETCH_ROWS, width), np.float32)
        self._last = np.zeros(width, np.float32)

    @classmethod
    def scaled_to(cls, sample: Floats, names: list[str], seed: int) -> Self:
        """An empty reference for the columns that have a value in `sample`, in the order of their names."""
        present = np.flatnonzero(~np.isnan(sample).all(axis=0))
        columns = np.array(sorted(present, key=names.__getitem__), np.int64)
        return cls(fit_basis(sample, columns), seed)

    @property
    def open_events(self) -> int:
        """Events in the open window, without the empty ones."""
        return int(self._tally[COUNTS, WEIGHT])

    @property
    def open_strangers(self) -> int:
        """Events in the open window with a feature that this reference does not watch."""
        return int(self._tally[COUNTS, STRANGERS])

    def add(
        self, values: Floats, rate: float = 0.0, window: float = 0.0, caution: float = 1.0
    ) -> tuple[int, Comparison | None]:
        """Add rows to the open window until a change shows at the false-alarm `rate` (never, if 0).

        Returns the rows used, and the comparison of the recent events that showed it.
        """
        values = values.view()
        values.setflags(write=False)  # Numba would compile the loop twice for the two kinds of array.
        scratch = np.zeros((SCRATCH_ROWS, len(self._last)), np.float32)
        lanes = np.zeros((len(self._frequencies) + self._null.shape[1], BLOCK), np.float32)
        learned = self._basis, self._frequencies, self._history, self._null
        used, span, p_value = scan(
            values,
            *learned,
            self._tally,
            self._recent,
            self._last,
            scratch,
            lanes,
            window,
            caution,
            rate / _TESTS,
        )
        if span < 0:
            return used, None
        return used, self._compare(self._recent[span], math.inf, caution)._replace(p_value=p_value * _TESTS)

    def compare(self, rate: float, caution: float) -> Comparison:
        """The open window against the reference, with null variances multiplied by `caution`."""
        return self._compare(self._tally[:SKETCH_ROWS].astype(np.float32), rate, caution)

    def _compare(self, sketch: Singles, rate: float, caution: float) -> Comparison:
        basis, null = self._basis, self._null
        m, n = self._frequencies.shape[1], effective_count(sketch)
        l2, least_l2, joint = joint_distance(sketch, self._history, null, basis, m, n, caution)
        t_squared, evidence = np.empty(null.shape[1], np.float32), np.empty(len(self.columns))
        studentise(sketch, null, basis, n, caution, _CHANCE, t_squared)
        probe = blame(t_squared, null, basis.pairs, evidence)
        p_value = -math.expm1(-_TESTS * min(joint, probe))
        return Comparison(max(l2, least_l2) if p_value < rate else l2, p_value, evidence)

    def absorb(self, memory: float, hold: bool = False) -> None:
        """Move the open window into the reference, which remembers about `memory` events.

        With `hold`, that waits until the next window is absorbed or held.
        """
        for tally in self._held, None if hold else self._tally:
            if tally is not None:
                absorb(self._history, tally, self._null.shape[1], self._frequencies.shape[1], memory)
        self._held = self._tally.copy() if hold else None
        calibrate(self._history, self._basis.pairs, self._null)
        self.discard()

    def discard(self) -> None:
        """Empty the open window."""
        self._tally.fill(0.0)

    def forget_recent(self) -> None:
        """The next event does not follow on from the last."""
        self._recent.fill(0.0)

    def fitted_state(self) -> State:
        """What changes at most once a window."""
        return {"history": self._history.copy(), "held": self._held, **self._basis._asdict()}

    def open_state(self) -> State:
        """What changes with every block."""
        return {"tally": self._tally.copy(), "recent": self._recent.copy(), "last": self._last.copy()}

    @classmethod
    def restore(cls, fitted: State, open_window: State, seed: int) -> Self:
        """The inverse of `fitted_state` and `open_state`."""
        self = cls(Basis(*(fitted[name] for name in Basis._fields)), seed)
        self._history[:], self._held = fitted["history"], fitted["held"]
        self._tally[:], self._recent[:] = open_window["tally"], open_window["recent"]
        self._last[:] = open_window["last"]
        if self._history[COUNTS, WEIGHT] > 0:
            calibrate(self._history, self._basis.pairs, self._null)
        return self
