"""The level-set anomaly detector, as a river estimator."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from river import base

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import bind
from isoline.kernels.detector.scoring import ALARM, UNSCORED
from isoline.kernels.detector.stream import step_one
from isoline.models.core.features import Features
from isoline.models.detector import causes
from isoline.models.detector.engine import DetectorEngine
from isoline.models.options import DetectorOptions, validated
from isoline.models.results import Cause, Explanation, FitReport, Scores
from isoline.models.state import Saveable, State

_ALARMS_AT_A_TIME = 256


class LevelSetDetector(Saveable, base.AnomalyDetector):
    """Learns where events usually fall, and alarms on those outside that region.

    The score is 0 for the first 64 events, then -log10 of the event's p-value. Features need no scaling,
    and may be missing or appear later. The options are described in `DetectorOptions`.

    >>> import random
    >>> rng = random.Random(0)
    >>> detector = LevelSetDetector(alarm_rate=0.001)
    >>> for _ in range(2000):
    ...     detector.learn_one({"temp": rng.gauss(60, 2), "load": rng.gauss(0.5, 0.1)})
    >>> verdict = detector.explain_one({"temp": 85.0, "load": 0.5})
    >>> verdict.alarm, verdict.causes[0].feature
    (True, 'temp')
    """

    def __init__(
        self,
        alarm_rate: float = 0.001,
        reservoir_size: int = 1024,
        fourier_features: int = 256,
        seed: int = 0,
        *,
        level: float | None = None,
        nu: float | None = None,
        lam: float | None = None,
        bandwidth_constant: float | None = None,
        bandwidth_rate: float | None = None,
        half_life: float | None = None,
        refit_every: int | None = None,
        accept_after: int | None = 1000,
        contamination: float = 0.0,
        direction: Mapping[Any, Literal["up", "down"]] | None = None,
        lags: int = 0,
        seasonality: Literal["day", "week"] | None = None,
        timezone: str = "UTC",
        time: str | None = None,
        categorical: Sequence[str] = (),
    ) -> None:
        self._start(validated(DetectorOptions, locals()), None)

    def score_one(self, x: dict[Any, Any]) -> float:
        """The event's score. It changes nothing."""
        self._features.vector(x, False)
        return (self._one or self._bind())(False)

    def learn_one(self, x: dict[Any, Any]) -> None:
        self._features.vector(x, True)
        request = (self._one or self._bind())(True)
        if request:
            self._engine.serve(request)

    def explain_one(self, x: dict[Any, Any]) -> Explanation:
        """The event's score and verdict, and the features behind them. It changes nothing."""
        row, engine = self._features.vector(x, False), self._engine
        score = (self._one or self._bind())(False)
        verdict = int(engine.work.last[-1])
        if verdict == UNSCORED:
            return Explanation(ready=False, score=0.0, p_value=1.0, alarm=False)
        event = self._features.last_event(x)
        [found] = causes.explain(
            event, [0], row[None], engine.baseline[None], engine.level_set, self._features
        )
        return Explanation(True, score, 10.0**-score, verdict == ALARM, *found)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a 2-D array, or of a pandas, polars or Arrow table, in order."""
        self._run(X, learn=True, explain=False)

    def score_many(self, X: Any) -> Floats:
        """Each row's `score_one`."""
        return self._run(X, learn=False, explain=False).score

    def process_many(self, X: Any, explain: bool = False) -> Scores:
        """Score, then learn, each row, as the loop would. With `explain`, give each alarm's causes too."""
        return self._run(X, learn=True, explain=explain)

    def adapt(self) -> None:
        """Forget the old regime and restart the bandwidth schedule."""
        self._engine.restart()

    def contour_scores(self, x_name: Hashable, y_name: Hashable, xs: ArrayLike, ys: ArrayLike) -> Floats:
        """Scores on the (len(ys), len(xs)) grid over two features, with the others missing."""
        grid_x, grid_y = np.meshgrid(np.asarray(xs, float), np.asarray(ys, float))
        rows = np.full((grid_x.size, self._features.width), np.nan)
        for name, grid in ((x_name, grid_x), (y_name, grid_y)):
            rows[:, self._features.sources.index(name)] = grid.ravel()
        scores = np.empty(len(rows))
        self._engine.many(rows, 0, False, scores, np.empty(len(rows), np.int8), rows[:0])
        return scores.reshape(grid_x.shape)

    @property
    def last_fit(self) -> FitReport | None:
        """The latest refit; None before the first."""
        return self._engine.fit.report if self._engine.fit else None

    @property
    def fourier_share(self) -> float:
        """The share of learned events that the Fourier stage settled without the exact sum."""
        return int(self._engine.now["settled"]) / max(int(self._engine.now["scored"]), 1)

    @property
    def revision(self) -> int:
        """Changes whenever the "fitted" part of the state does."""
        return self._engine.revision

    def get_state(self) -> State:
        # As pairs, since JSON keys are text and features may be numbered.
        direction = self._options.direction and list(self._options.direction.items())
        options = self._options.model_dump() | {"direction": direction}
        return {"options": options, "features": self._features.get_state(), **self._engine.get_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        direction = state["options"]["direction"]
        options = DetectorOptions(**state["options"] | {"direction": direction and dict(direction)})
        detector = cls.__new__(cls)
        detector._start(options, state)
        return detector

    def _start(self, options: DetectorOptions, state: State | None) -> None:
        for name, value in options:
            setattr(self, name, value)  # river reads the arguments back by name.
        self._one: Callable[[bool], float] | None = None
        self.categorical = list(options.categorical)  # river cannot inspect an empty tuple.
        self._options = options
        self._features = Features(
            options.time, options.seasonality, options.timezone, options.lags, options.categorical
        )
        if state is not None:
            self._features.set_state(state["features"])
        self._engine = DetectorEngine(options, self._features, state)

    def _bind(self) -> Callable[[bool], float]:
        """On first use, so that a job that only has blocks never compiles `step_one`."""
        self._one = bind(step_one, self._engine.handle, rest=(True,))
        return self._one

    def _run(self, X: Any, *, learn: bool, explain: bool) -> Scores:
        events, engine = self._features.rows(X), self._engine
        rows = self._features.matrix(events, learn)
        scores, verdicts = np.empty(len(rows)), np.empty(len(rows), np.int8)
        baselines = np.empty((min(len(rows), _ALARMS_AT_A_TIME) if explain else 0, engine.width))
        fits: list[tuple[int, FitReport]] = []
        explanations: dict[int, list[Cause]] = {}
        end = 0
        while end < len(rows):
            start = end
            end, request, alarms = engine.many(rows, start, learn, scores, verdicts, baselines)
            if alarms:
                picked = (start + np.flatnonzero(verdicts[start:end] == ALARM)).tolist()
                found = causes.explain(
                    events, picked, rows[picked], baselines[:alarms], engine.level_set, self._features
                )
                explanations.update(zip(picked, (reasons for _, reasons in found), strict=True))
            if request and engine.serve(request) and engine.fit:
                fits.append((end - 1, engine.fit.report))
        p_values = np.exp(scores * -np.log(10.0))
        return Scores(verdicts != UNSCORED, scores, p_values, verdicts == ALARM, fits, explanations)
