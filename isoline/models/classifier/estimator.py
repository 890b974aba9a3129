"""The two-class kernel learner, as a river classifier."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from river import base

from isoline.kernels.arrays import Flags, Floats
from isoline.kernels.classifier.classifying import LABEL, PROBABILITY, REFIT_FIRST, VALUE
from isoline.models.classifier.engine import ClassifierEngine
from isoline.models.classifier.labels import label_signs
from isoline.models.classifier.options import ClassifierOptions, Loss, label_sign
from isoline.models.core.estimator import Estimator
from isoline.models.core.features import Features
from isoline.models.options import validated
from isoline.models.results import FitReport
from isoline.models.state import State

_REMEMBERED_LABELS = 256


@dataclass(frozen=True, eq=False)
class Predictions:
    """A block's answers. `fits` pairs each refit with the row it followed.

    A row is `ready` if there is a fit, both classes have been seen, and the row has a feature of that fit.
    """

    ready: Flags
    prediction: Flags
    probability: Floats
    decision: Floats
    fits: list[tuple[int, FitReport]]


class KernelClassifier(Estimator, base.Classifier, options=ClassifierOptions):
    """Tells two classes apart with a Gaussian-kernel SVM, or one of its relatives, in bounded memory.

    Predictions are True for the positive class. Features need no scaling, and may be missing or appear
    later. The options are described in `ClassifierOptions`.

    >>> import random
    >>> rng = random.Random(0)
    >>> classifier = KernelClassifier(loss="hinge")
    >>> for _ in range(1000):
    ...     x = {"a": rng.gauss(0, 1), "b": rng.gauss(0, 100)}
    ...     classifier.learn_one(x, x["a"] * x["b"] > 0)
    >>> classifier.predict_one({"a": 1, "b": 80}), classifier.predict_one({"a": -1, "b": 80})
    (True, False)
    """

    _options: ClassifierOptions

    def __init__(
        self,
        loss: Loss = "hinge",
        reservoir_size: int = 1024,
        fourier_features: int = 256,
        seed: int = 0,
        *,
        positive: bool | int | str | None = None,
        lam: float | None = None,
        bandwidth_constant: float | None = None,
        bandwidth_rate: float | None = None,
        half_life: float | None = None,
        refit_every: int | None = None,
        lags: int = 0,
        seasonality: Literal["day", "week"] | None = None,
        timezone: str = "UTC",
        time: str | None = None,
        categorical: Sequence[str] = (),
    ) -> None:
        self._start(validated(ClassifierOptions, locals()), None)

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        """Learn one event. If `y` is None, only the lags, seasons and category counts move on."""
        sign = self._signs.get(y) or self._sign_of(y)
        with self._lock:
            row = self._features.vector(x, True)
            while sign and (due := self._engine.one(row, sign)):
                self._engine.refit()
                sign *= due == REFIT_FIRST

    def predict_one(self, x: dict[Any, Any]) -> bool:  # type: ignore[override]
        """Whether the positive class is the more probable."""
        with self._lock:
            return self._engine.one(self._features.vector(x, False), LABEL) > 0.0

    def predict_proba_one(self, x: dict[Any, Any]) -> dict[Any, float]:  # type: ignore[override]
        """The calibrated probabilities of False and True."""
        with self._lock:
            p = self._engine.one(self._features.vector(x, False), PROBABILITY)
        return {False: 1 - p, True: p}

    def decision_one(self, x: dict[Any, Any]) -> float:
        """The paper's f at the event: 0 before the first fit, and far from all that was learned."""
        with self._lock:
            return self._engine.one(self._features.vector(x, False), VALUE)

    def learn_many(self, X: Any, y: Any) -> None:
        """Learn the rows of a 2-D array, or of a pandas, polars or Arrow table, in order."""
        self.process_many(X, y)

    def process_many(self, X: Any, y: Any = None) -> Predictions:
        """Predict, then learn, each row, as the loop would. `y`, or any cell of it, may be None."""
        with self._lock:
            return self._run(X, y, learn=True)

    def classify_many(self, X: Any) -> Predictions:
        """Predict each row. It changes nothing."""
        with self._lock:
            return self._run(X, None, learn=False)

    @property
    def last_fit(self) -> FitReport | None:
        """The latest refit; None before the first. It has no `level` or `l2_change`."""
        return self._engine.fit.report if self._engine.fit else None

    @property
    def revision(self) -> int:
        """Changes whenever the "fitted" part of the state does."""
        return self._engine.revision

    def get_state(self) -> State:
        with self._lock:
            state = {"options": self._options.model_dump(), "features": self._features.get_state()}
            return state | self._engine.get_state()

    @classmethod
    def from_state(cls, state: State) -> Self:
        classifier = cls.__new__(cls)
        classifier._start(ClassifierOptions(**state["options"]), state)
        return classifier

    def _start(self, options: ClassifierOptions, state: State | None) -> None:
        self._options, self._lock = options, threading.RLock()
        self._signs: dict[Any, int] = {}
        self._features = Features(
            options.time, options.seasonality, options.timezone, options.lags, options.categorical
        )
        if state is not None:
            self._features.set_state(state["features"])
        self._engine = ClassifierEngine(options, self._features, state)

    def _sign_of(self, label: Any) -> int:
        sign = 0 if label is None else label_sign(label, self._options.positive)
        if sign and len(self._signs) < _REMEMBERED_LABELS:
            self._signs[label] = sign
        return sign

    def _run(self, X: Any, y: Any, *, learn: bool) -> Predictions:
        events, engine = self._features.rows(X), self._engine
        signs = np.zeros(len(events), np.int8) if y is None else label_signs(y, self._options.positive)
        if len(signs) != len(events):
            raise ValueError(f"X has {len(events)} rows but y has {len(signs)} labels")
        rows = self._features.matrix(events, learn)
        answers, ready = np.empty((3, len(rows))), np.empty(len(rows), bool)
        fits: list[tuple[int, FitReport]] = []
        end = 0
        while end < len(rows):
            end, due = engine.many(rows, signs, end, answers, ready)
            if due and engine.refit() and engine.fit:
                fits.append((end - 1, engine.fit.report))
        return Predictions(ready, answers[2] > 0, answers[1], answers[0], fits)
