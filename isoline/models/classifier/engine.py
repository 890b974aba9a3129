"""The classifier's running state: when it refits, and what the reservoir keeps."""

import weakref
from collections.abc import Callable
from functools import cached_property

import numpy as np

from isoline.kernels.classifier import classifying
from isoline.kernels.classifier.classifying import (
    BETA,
    CALM_AT,
    EXCESS,
    FACTOR,
    INDEX,
    NO_BOUNDARY,
    SIGN,
    SURPRISE,
    VALUES,
    WEIGHT,
    Learner,
    Room,
)
from isoline.kernels.classifier.platt import follow_refit, new_platt
from isoline.kernels.classifier.relevance import tamed_rows
from isoline.kernels.compile.handle import new_handle
from isoline.kernels.compile.jit import bind
from isoline.kernels.compile.random import uniform
from isoline.kernels.svm.gaussian import LANES, aligned_zeros
from isoline.kernels.svm.solver import LOSSES
from isoline.models.classifier.fit import ClassifierFit
from isoline.models.classifier.options import ClassifierOptions
from isoline.models.classifier.refit import refit
from isoline.models.core.features import Features
from isoline.models.core.sample import Columns, Sample
from isoline.models.state import State

_FIRST_FIT = 8
_GROWTH = 4  # Refit each time the count of labels has grown by this factor, or a reservoir was admitted.
_HALF_LIFE = 20_000
_LARGEST_VALUE = 1e37  # The sample is float32.


class ClassifierEngine:
    """Owns the arrays that compiled code reaches through the handle."""

    def __init__(self, options: ClassifierOptions, features: Features, state: State | None = None) -> None:
        self._options, self._features = options, features
        self._half_life = options.half_life or _HALF_LIFE
        self._counters = np.zeros(1, classifying.COUNTERS)
        self._now, self._handle = self._counters[0], new_handle()
        self._now["refit_at"] = _FIRST_FIT
        self.fit: ClassifierFit | None = None
        self.revision = 0
        self._born = self._merged_at = 0  # The counts at the last change of rule and the last refit.
        self._classes, self._platt, self._inbox = (
            np.zeros((2, CALM_AT + 1)),
            new_platt(),
            np.zeros((0, VALUES)),
        )
        if state is not None:
            self.fit = state["fitted"] and ClassifierFit.from_state(state["fitted"], options.seed)
            self._counters[0] = tuple(state["counters"][name] for name in classifying.COUNTERS.names or ())
            self.revision, self._born, self._merged_at = state["marks"]
            self._classes, self._platt = state["classes"].copy(), state["platt"].copy()
            self._inbox = state["inbox"].T
        self.prepare()
        features.on_widen = weakref.WeakMethod(self.prepare)

    def get_state(self) -> State:
        return {
            "fitted": self.fit and self.fit.get_state(),
            "counters": dict(zip(classifying.COUNTERS.names or (), self._now.tolist(), strict=True)),
            "marks": [self.revision, self._born, self._merged_at],
            "classes": self._classes.copy(),
            "platt": self._platt.copy(),
            "inbox": self._inbox[: self._now["inbox"]].T.copy(),  # Column by column compresses better.
        }

    def prepare(self) -> None:
        """Lay out the buffers for the features' width and the current fit, with room until the next."""
        now, options, width = self._now, self._options, self._features.width
        boundary = self.fit.boundary if self.fit else NO_BOUNDARY
        entries = self._inbox[: now["inbox"]]
        rows = min(len(entries) + int(now["refit_at"] - now["seen"]), options.reservoir_size)
        self._inbox = np.full((rows, VALUES + width), np.nan)
        self._inbox[: len(entries), : entries.shape[1]] = entries
        places, used = -(-rows // LANES) * LANES, int(now["recent"])
        centres = aligned_zeros(len(boundary.centres) * places).reshape(-1, places)
        coefficients = aligned_zeros(places)
        if used:
            recent = entries[entries[:, BETA] != 0]
            centres[:-1, :used] = (
                tamed_rows(recent[:, VALUES:].copy(), boundary.geometry) * boundary.gains
            ).T
            coefficients[:used] = recent[:, SIGN] * recent[:, BETA] / boundary.t
        memory = (self._counters, self._classes, self._platt, self._inbox, centres, coefficients)
        learner = Learner(*memory, LOSSES.index(options.loss), options.seed)
        scratch = aligned_zeros(max(len(boundary.coefficients), places))
        room = Room(scratch, np.zeros((2, width), np.float32), self._features.row, np.zeros(width + 2))
        self._parts = (boundary, learner, room)
        bind(classifying.attach, self._handle, self._parts, rest=())()

    # Bound, and so compiled, when first used.
    @cached_property
    def one(self) -> Callable[[int], float]:
        """`step_one`, on the event that the features hold."""
        return bind(classifying.step_one, self._handle, rest=(1,))

    @cached_property
    def many(self) -> Callable[..., tuple[int, bool]]:
        """`step_many`."""
        rows, signs, flags = np.empty((0, 0)), np.empty(0, np.int8), np.empty(0, bool)
        return bind(classifying.step_many, self._handle, rest=(rows, signs, 0, rows, flags))

    def refit(self) -> bool:
        """Merge the inbox into the reservoir and fit it. Returns False if the inbox was empty."""
        now, options, seen = self._now, self._options, int(self._now["seen"])
        waiting = int(now["inbox"])
        if waiting:
            fade = 0.5 ** ((seen - self._merged_at) / self._half_life)
            if classifying.rule_changed(self._classes):
                fade *= self._forget()
            sample = self._merged(fade)
            order = np.array(
                sorted(range(self._features.width), key=self._features.columns.__getitem__), np.int64
            )
            self.fit = refit(sample, order, options, seen - self._born, self.fit)
            self._merged_at, self.revision = seen, self.revision + 1
            follow_refit(self._platt, self.fit.height, min(waiting / len(sample), 1.0))
            now["inbox"] = now["recent"] = 0
        interval = min((_GROWTH - 1) * (seen - self._born), int(self._half_life / 2))
        now["refit_at"] = seen + (options.refit_every or interval)
        self.prepare()
        return waiting > 0

    def _forget(self) -> float:
        """Let the labels since the loss began to rise outweigh all before. Returns the factor on those."""
        entries, self._born = self._inbox[: self._now["inbox"]], int(self._classes[:, CALM_AT].max())
        old = entries[:, INDEX] <= self._born
        history = float(entries[old, WEIGHT].sum() + (self.fit.sample["weight"].sum() if self.fit else 0))
        factor = min((int(self._now["seen"]) - self._born) / (4 * history + 1), 1.0)
        entries[old, WEIGHT] *= factor
        self._classes[:, EXCESS], self._classes[:, CALM_AT] = 0.0, self._now["seen"]
        self._platt[:] = new_platt()
        return factor

    def _merged(self, fade: float) -> Sample:
        """Each class has the same claim on the reservoir, shared among its rows by weight and surprise."""
        seen, entries = int(self._now["seen"]), self._inbox[: self._now["inbox"]]
        new: Columns = {
            "weight": entries[:, WEIGHT] * 0.5 ** ((seen - entries[:, INDEX]) / self._half_life),
            "sign": entries[:, SIGN].astype(np.int8),
            "surprise": entries[:, SURPRISE].astype(np.float32),
            "beta": entries[:, BETA].astype(np.float32),
            "values": entries[:, VALUES:].clip(-_LARGEST_VALUE, _LARGEST_VALUE),
        }
        old = self.fit.sample if self.fit else Sample.empty()
        parts = [(new, 1.0), (old.columns, fade)] if self.fit else [(new, 1.0)]
        claims = np.ones(2)
        for rows, factor in parts:
            claims += factor * np.bincount(rows["sign"] > 0, rows["weight"] * rows["surprise"], 2)
        self._classes[:, FACTOR] = factors = (claims.sum() / claims).astype(np.float32)
        importances = [rows["surprise"] * factors[(rows["sign"] + 1) // 2] for rows, _ in parts]
        new["importance"] = importances[0]
        if self.fit:
            old = old.with_columns(importance=importances[1])
        draw = uniform(self._options.seed ^ 2, seen)
        merged, self._now["threshold"] = old.merged(new, fade, self._options.reservoir_size, draw)
        return merged.kept()
