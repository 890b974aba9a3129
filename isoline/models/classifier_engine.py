"""The classifier's running state, and when it refits."""

import math
from collections.abc import Callable

import numpy as np

from isoline.kernels import classifying
from isoline.kernels.arrays import Floats
from isoline.kernels.classifying import BETA, INDEX, PAGE, SIGN, SURPRISE, VALUES, WEIGHT, Learner, Room
from isoline.kernels.gaussian import aligned_zeros
from isoline.kernels.geometry import place_rows
from isoline.kernels.jit import bind
from isoline.kernels.platt import loosen, new_platt
from isoline.kernels.random import uniform
from isoline.kernels.solver import LOSSES
from isoline.models.classifier_fit import NO_BOUNDARY, ClassifierFit
from isoline.models.classifier_options import ClassifierOptions
from isoline.models.classifier_refit import refit
from isoline.models.features import Features
from isoline.models.sample import Sample
from isoline.models.state import State

_FIRST_FIT = 8
_GROWTH = 4  # Refit each time the count of labels has grown by this factor,
_TURNOVER = 1.0  # or when this share of a reservoir has been admitted.
_HALF_LIFE = 20_000


class ClassifierEngine:
    """`one` and `many` are the compiled entry points. They change at a refit and with the width."""

    one: Callable[[Floats, int], float]
    many: Callable[..., tuple[int, bool]]

    def __init__(self, options: ClassifierOptions, features: Features, state: State | None = None) -> None:
        self._options, self._features = options, features
        self._half_life = options.half_life or _HALF_LIFE
        self._counters = np.zeros(1, classifying.COUNTERS)
        self.now = self._counters[0]
        self.now["refit_at"] = _FIRST_FIT
        self.fit: ClassifierFit | None = None
        self.revision = 0
        self._born = self._merged_at = 0  # The counts at the last change of rule and the last refit.
        self._platt, self._inbox = (
            new_platt(1.0 if options.loss == "logistic" else 2.0),
            np.zeros((0, VALUES)),
        )
        if state is not None:
            self.fit = state["fitted"] and ClassifierFit.from_state(state["fitted"], options.seed)
            self._counters[0] = tuple(state["counters"][name] for name in classifying.COUNTERS.names or ())
            self.revision, self._born, self._merged_at = state["marks"]
            self._platt, self._inbox = state["platt"].copy(), state["inbox"].T
        self.prepare()

    def get_state(self) -> State:
        return {
            "fitted": self.fit and self.fit.get_state(),
            "counters": dict(zip(classifying.COUNTERS.names or (), self.now.tolist(), strict=True)),
            "marks": [self.revision, self._born, self._merged_at],
            "platt": self._platt.copy(),
            "inbox": self._inbox[: self.now["inbox"]].T.copy(),  # Column by column compresses better.
        }

    def prepare(self) -> None:
        """Lay out the buffers for the features' width and the current fit, and bind the entry points."""
        now, options, self.width = self.now, self._options, self._features.width
        boundary = self.fit.boundary if self.fit else NO_BOUNDARY
        entries = self._inbox[: now["inbox"]]
        most = math.ceil(_TURNOVER * options.reservoir_size)
        rows = min(len(entries) + int(now["refit_at"] - now["seen"]), most)
        self._inbox = np.full((rows, VALUES + self.width), np.nan)
        count, height = -(-rows // PAGE), len(boundary.centres)
        pages = aligned_zeros(count * height * PAGE).reshape(count, height, PAGE)
        coefficients = aligned_zeros(count * PAGE).reshape(count, PAGE)
        if len(entries):
            self._inbox[: len(entries), : entries.shape[1]] = entries
            recent = entries[entries[:, BETA] != 0]
            values, (page, slot) = recent[:, VALUES:].copy(), np.divmod(np.arange(len(recent)), PAGE)
            pages[page, :-1, slot] = place_rows(values, values, boundary.geometry, boundary.stretch)
            coefficients[page, slot] = recent[:, SIGN] * recent[:, BETA] / boundary.t
        loss = LOSSES.index(options.loss)
        learner = Learner(self._counters, self._platt, self._inbox, pages, coefficients, loss, options.seed)
        scratch = aligned_zeros(max(len(boundary.coefficients), boundary.series.waves.shape[1], PAGE))
        room = Room(scratch, np.zeros((2, self.width), np.float32), np.zeros(self.width + 2))
        self._arguments = (boundary, learner, room)
        self.one, self.many = self._bind_one, self._bind_many

    def refit(self) -> bool:
        """Merge the inbox into the reservoir and fit it. Returns whether there is a new fit."""
        now, options, seen = self.now, self._options, int(self.now["seen"])
        revision = self.revision
        if now["inbox"]:
            fade = 0.5 ** ((seen - self._merged_at) / self._half_life)
            if now["excess_loss"] > classifying.CHANGE:
                fade *= self._forget()
            share = min(int(now["inbox"]) / len(self.fit.sample), 1.0) if self.fit else 1.0
            sample = self._merged(fade)
            order = np.array(sorted(range(self.width), key=self._features.columns.__getitem__), np.int64)
            fit = refit(sample, order, options, seen - self._born, self.fit)
            if fit:
                self.fit, self._merged_at, self.revision = fit, seen, revision + 1
                loosen(self._platt, share)
            now["inbox"] = now["recent"] = 0
        age = seen - self._born if self.fit else 0
        interval = max(min((_GROWTH - 1) * age, int(self._half_life / 2)), _FIRST_FIT)
        now["refit_at"] = seen + (options.refit_every or interval)
        self.prepare()
        return self.revision != revision

    def _forget(self) -> float:
        """Let the labels since the loss began to rise outweigh all before. Returns the factor on those."""
        now, entries = self.now, self._inbox[: self.now["inbox"]]
        self._born, now["excess_loss"] = int(now["calm_at"]), 0.0
        old = entries[:, INDEX] <= self._born
        history = float(entries[old, WEIGHT].sum() + (self.fit.sample["weight"].sum() if self.fit else 0))
        factor = min((int(now["seen"]) - self._born) / (4 * history + 1), 1.0)
        entries[old, WEIGHT] *= factor
        self._platt[:] = new_platt(2.0)
        return factor

    def _merged(self, fade: float) -> Sample:
        """Each class has the same claim on the reservoir, shared among its rows by weight and surprise."""
        now, entries = self.now, self._inbox[: self.now["inbox"]]
        new = {
            "weight": entries[:, WEIGHT] * 0.5 ** ((now["seen"] - entries[:, INDEX]) / self._half_life),
            "sign": entries[:, SIGN].astype(np.int8),
            "surprise": entries[:, SURPRISE].astype(np.float32),
            "beta": entries[:, BETA].astype(np.float32),
            "values": entries[:, VALUES:],
        }
        claims = np.bincount(new["sign"] > 0, new["weight"] * new["surprise"], 2) + 1
        old = self.fit.sample if self.fit else Sample.empty()
        if len(old):
            claims += fade * np.bincount(old["sign"] > 0, old["weight"] * old["surprise"], 2)
        now["negative_factor"], now["positive_factor"] = negative, positive = claims.sum() / claims

        def importance(rows):
            return (rows["surprise"] * np.where(rows["sign"] > 0, positive, negative)).astype(np.float32)

        new["importance"] = importance(new)
        if len(old):
            old = old.with_columns(importance=importance(old))
        draw = uniform(self._options.seed ^ 2, int(now["seen"]))
        merged, now["threshold"] = old.merged(new, fade, self._options.reservoir_size, draw)
        return merged.kept()

    # Each entry point is bound, and so compiled, when it is first used.
    def _bind_one(self, row: Floats, task: int) -> float:
        self.one = bind(classifying.step_one, *self._arguments, rest=(row, task))
        return self.one(row, task)

    def _bind_many(self, *arguments: object) -> tuple[int, bool]:
        self.many = bind(classifying.step_many, *self._arguments, rest=arguments)
        return self.many(*arguments)
