"""The classifier's running state: when it refits, and what the reservoir keeps."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from isoline.kernels.arrays import Flags, Floats
from isoline.kernels.classifier import classifying
from isoline.kernels.classifier.classifying import (
    BETA,
    CALM_AT,
    EXCESS,
    FACTOR,
    LEARNER,
    NO_BOUNDARY,
    SIGN,
    SURPRISE,
    VALUES,
    Learner,
)
from isoline.kernels.classifier.platt import follow_refit, new_platt
from isoline.kernels.compile.handle import Handle
from isoline.kernels.compile.jit import entry_point
from isoline.kernels.sampling.geometry import place_rows
from isoline.kernels.svm.gaussian import LANES, aligned_zeros
from isoline.kernels.svm.solver import LOSSES
from isoline.models.classifier.fit import NOTED, ClassifierFit
from isoline.models.classifier.options import ClassifierOptions
from isoline.models.classifier.refit import refit
from isoline.models.core.engine import SCRATCH, KernelEngine, with_room
from isoline.models.core.features import Features
from isoline.models.core.sample import Notes, Sample
from isoline.models.state import State, saved_array

_FIRST_FIT = 8
_GROWTH = 4  # Refit each time the count of labels has grown by this factor, or a reservoir was admitted.
_HALF_LIFE = 20_000
_SAVED_COUNTERS = ("seen", "refit_at", "threshold")


class ClassifierEngine(KernelEngine[ClassifierFit, Learner]):
    __slots__ = ("_features", "_options", "_ready_row", "_step_one")
    _ready_row: Floats | None  # The features' buffer, if the handle reads it.

    def __init__(self, options: ClassifierOptions, features: Features, state: State | None = None) -> None:
        super().__init__(options.half_life or _HALF_LIFE)
        self._options, self._features = options, features
        counters, classes, platt = np.zeros(1, classifying.COUNTERS), np.zeros((2, CALM_AT + 1)), new_platt()
        counters["inbox"]["refit_at"], entries = _FIRST_FIT, np.zeros((0, VALUES))
        if state is not None:
            if state["fitted"]:
                self.fit = ClassifierFit.from_state(state["fitted"], options.seed, features.width)
            for name in _SAVED_COUNTERS:
                counters["inbox"][name] = state["counters"][name]
            self._set_marks(*state["marks"])
            classes, platt = saved_array(state["classes"], classes), saved_array(state["platt"], platt)
            entries = self._saved_entries(state, len(state["inbox"]))[: options.reservoir_size]
        self.inbox = counters[0]["inbox"]
        self._lay_out(counters, classes, platt, entries, np.zeros(features.width))

    def get_state(self) -> State:
        learner, counters = self.handle.parts, {name: self.inbox[name].item() for name in _SAVED_COUNTERS}
        return self._state() | {
            "fitted": self.fit and self.fit.get_state(),
            "counters": counters,
            "classes": learner.classes.copy(),
            "platt": learner.platt.copy(),
        }

    def one(self, row: Floats, task: int) -> float:
        """`step_one`, on the buffer that the features have just filled."""
        if row is not self._ready_row:
            if row is not self.handle.parts.row:
                self._prepare(row)
            self._step_one, self._ready_row = entry_point(classifying.step_one, (numba.int64,) * 2), row
        return self._step_one(self.handle.address, task)

    def many(
        self, rows: Floats, signs: NDArray[np.int8], start: int, answers: Floats, ready: Flags
    ) -> tuple[int, bool]:
        """`step_many`."""
        if rows.shape[1] != len(self.handle.parts.row):
            self._prepare(np.zeros(rows.shape[1]))
        handle = self.handle
        return classifying.step_many(
            handle.address, np.require(rows, requirements="W"), signs, start, answers, ready
        )

    def refit(self) -> bool:
        """Merge the inbox into the reservoir and fit it. Returns False if the inbox was empty."""
        learner, options, seen = self.handle.parts, self._options, int(self.inbox["seen"])
        if waiting := len(self.waiting):
            if classifying.rule_changed(learner.classes):
                self._forget()
            (sample, threshold), columns = self._with_inbox(), self._features.columns[: len(learner.row)]
            order = np.array(sorted(range(len(columns)), key=columns.__getitem__), np.int64)
            fit = refit(sample, order, options, seen - self._born, self.fit)
            self._adopt(fit, threshold)
            follow_refit(learner.platt, fit.height, min(waiting / len(sample), 1.0))
        interval = min((_GROWTH - 1) * (seen - self._born), int(self._half_life / 2))
        self.inbox["refit_at"] = seen + (options.refit_every or interval)
        self._prepare(learner.row)
        return waiting > 0

    def _prepare(self, row: Floats) -> None:
        self._lay_out(*self.handle.parts[:3], self.waiting, row)

    def _lay_out(self, counters: Any, classes: Floats, platt: Floats, waiting: Floats, row: Floats) -> None:
        """Lay out the buffers for the row's width and the current fit, with room until the next."""
        options, width, inbox = self._options, len(row), self.inbox
        boundary = self.fit.boundary if self.fit else NO_BOUNDARY
        if boundary.geometry.columns.max(initial=-1) >= width:
            raise RuntimeError("this classifier's features changed while it was in use")
        rows = max(
            min(len(waiting) + int(inbox["refit_at"] - inbox["seen"]), options.reservoir_size),
            len(waiting),
            1,
        )
        entries, places = with_room(waiting, rows, VALUES + width)[:rows], -(-rows // LANES) * LANES
        centres, coefficients = (
            aligned_zeros(len(boundary.centres) * places).reshape(-1, places),
            aligned_zeros(places),
        )
        recent = entries[: len(waiting)][waiting[:, BETA] != 0]
        if len(recent):
            centres[:-1, : len(recent)] = (
                place_rows(recent[:, VALUES:].copy(), boundary.geometry, 1.0) * boundary.gains
            ).T
            coefficients[: len(recent)] = recent[:, SIGN] * recent[:, BETA] / boundary.t
        inbox["waiting"], counters["recent"] = len(waiting), len(recent)
        memory = (
            counters,
            classes,
            platt,
            entries,
            centres,
            coefficients,
            LOSSES.index(options.loss),
            options.seed,
            self._merged_at,
        )
        room = (SCRATCH, np.zeros((2, width), np.float32), row, np.zeros(width + 2))
        self._ready_row, self.handle = None, Handle(Learner(*memory, boundary, *room), LEARNER)

    def _forget(self) -> None:
        """Let the labels since the loss began to rise outweigh all before."""
        learner, seen = self.handle.parts, int(self.inbox["seen"])
        self._born = int(learner.classes[:, CALM_AT].max())
        self.cap_history(max(seen - self._born, 1) / 4, self._born)
        learner.classes[:, EXCESS], learner.classes[:, CALM_AT] = 0.0, seen
        learner.platt[:] = new_platt()

    def _with_inbox(self) -> tuple[Sample, float]:
        """Each class has the same claim on the reservoir, shared among its rows by weight and surprise."""
        entries = self.waiting
        old, weights = self._faded(NOTED, entries)
        new: Notes = {
            "weight": weights,
            "sign": entries[:, SIGN],
            "surprise": entries[:, SURPRISE].astype(np.float32),
            "beta": entries[:, BETA],
            "importance": np.empty(len(entries)),
        }
        claims = np.ones(2) + sum(
            np.bincount(rows["sign"] > 0, rows["weight"] * rows["surprise"], 2) for rows in (new, old)
        )
        self.handle.parts.classes[:, FACTOR] = factors = (claims.sum() / claims).astype(np.float32)
        for rows in new, old:
            rows["importance"][:] = rows["surprise"] * factors.take(rows["sign"] > 0)
        merged, threshold = self._merged(
            old, new, entries[:, VALUES:], self._options, self._options.reservoir_size
        )
        return merged.kept(), threshold
