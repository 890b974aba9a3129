"""The level-set anomaly detector, as a river estimator."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from river import base

from isoline.kernels.arrays import Floats
from isoline.kernels.detector.layout import FOLLOW, LEARN, LOOK
from isoline.models.core.estimator import Estimator
from isoline.models.core.fields import FieldReader, local_times
from isoline.models.detector import format_1
from isoline.models.detector.blocks import NO_TIMES, BlockRun
from isoline.models.detector.categories import DISTANCE, Categories, in_own_units
from isoline.models.detector.engine import DetectorEngine
from isoline.models.detector.one_event import LEARN_ONE, SCORE_ONE, OneEvent
from isoline.models.detector.rules import Rules
from isoline.models.events.rows import Rows
from isoline.models.events.times import NO_TIME
from isoline.models.options import DetectorOptions, validated
from isoline.models.results import Explanation, FitReport, Scores
from isoline.models.state import State

_OBJECT_BYTES = 5000  # Python's own objects, as measured.


class LevelSetDetector(Estimator, base.AnomalyDetector, options=DetectorOptions):
    """Learns what each feature should read and where events usually fall, and alarms on those that do not.

    The score is 0 for the first 16 events, then -log10 of the event's p-value. Features need no scaling,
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

    retunable = ("alarm_rate", "min_change", "direction", "accept_after")
    _options: DetectorOptions
    # Made on first use, since a fleet's models see only blocks.
    _one: OneEvent | None
    _explainer: OneEvent | None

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
        accept_after: int | str | timedelta | None = 1000,
        min_change: Mapping[Any, float | str] | float | str | None = None,
        contamination: float = 0.0,
        direction: Mapping[Any, Literal["up", "down"]] | None = None,
        lags: int = 0,
        seasonality: Literal["day", "week"] | None = None,
        timezone: str = "UTC",
        time: str | None = None,
        categorical: Sequence[str] = (),
    ) -> None:
        self._start(Rules(validated(DetectorOptions, locals())), None)

    def score_one(self, x: dict[Any, Any]) -> float:
        """The event's score. It changes nothing."""
        return (self._one or self._make_one()).run(x, SCORE_ONE)

    def learn_one(self, x: dict[Any, Any]) -> None:
        (self._one or self._make_one()).run(x, LEARN_ONE)

    def explain_one(self, x: dict[Any, Any]) -> Explanation:
        """The event's score and verdict, and the features behind them. It changes nothing."""
        if self._explainer is None:
            self._explainer = OneEvent(self._engine, self._categories, self._lock, explains=True)
        return self._explainer.explain(x)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a 2-D array, or of a pandas, polars or Arrow table, in order."""
        self._process(X, LEARN)

    def score_many(self, X: Any) -> Floats:
        """Each row's score, as the table runs its own course in time. It changes nothing."""
        with self._lock:
            rows, features = self._fields.rows(X), self._engine.model.features
            has_course = rows.times is not None or self._options.lags or features["followed"].any()
            if not (has_course or features["total"]["is_total"].any()):
                return self.score_each(rows)
            copy = self.from_state(self.get_state())
        copy._engine.model.stream["is_following"] = 0
        return copy._process(rows, FOLLOW).score

    def score_each(self, X: Any) -> Floats:
        """Each row's `score_one`, whatever the other rows are. It changes nothing."""
        return self._process(X, LOOK).score

    def process_many(
        self, X: Any, explain: bool = False, *, learn: bool = True, bands: bool = False
    ) -> Scores:
        """Score, then learn, each row, as the loop would. `explain` adds each alarm's causes.

        Without `learn`, what counts as normal stays as it is, and the model only keeps up with the stream.
        """
        return self._process(X, LEARN if learn else FOLLOW, explain, bands)

    def retune(self, **options: Any) -> None:
        super().retune(**options)
        with self._lock:
            rules = Rules(validated(DetectorOptions, dict(self._options) | options))
            self._options = rules.options
            self._one = self._explainer = None
            self._engine.retune(rules)

    def adapt(self) -> None:
        """Forget the old regime and restart the bandwidth schedule."""
        with self._lock:
            self._engine.restart()

    def contour_scores(self, x_name: Hashable, y_name: Hashable, xs: ArrayLike, ys: ArrayLike) -> Floats:
        """Scores on the (len(ys), len(xs)) grid over two features, now, with the others missing."""
        grid_x, grid_y = np.meshgrid(np.asarray(xs, float), np.asarray(ys, float))
        grids = {x_name: grid_x.ravel(), y_name: grid_y.ravel()}
        with self._lock:
            block = self._block(Rows(tuple(grids), np.column_stack([*grids.values()])), False)
            clock = self._engine.model.stream[0]["clock"]
            times = np.full(grid_x.size, clock["time"] + clock["step"]) if clock["timed"] else NO_TIMES
            return block.run(times, LOOK, explain=False, bands=False, shapes=False).score.reshape(
                grid_x.shape
            )

    @property
    def last_fit(self) -> FitReport | None:
        """The latest refit; None before the first."""
        return self._engine.fit.report if self._engine.fit else None

    @property
    def fourier_share(self) -> float:
        """The share of learned events that the Fourier stage settled without the exact sum."""
        stream = self._engine.model.stream[0]
        return int(stream["settled"]) / max(int(stream["scored"]), 1)

    @property
    def revision(self) -> int:
        """Changes whenever the "fitted" part of the state does."""
        return self._engine.revision

    @property
    def nbytes(self) -> int:
        """About how much memory the model takes."""
        model, fit = self._engine.model, self._engine.fit
        own = (
            model.features.nbytes
            + model.sights.nbytes
            + model.cycles.nbytes * model.timed
            + model.entries.nbytes
        )
        return _OBJECT_BYTES + own + sum(part.nbytes for part in (fit, self._categories) if part)

    def get_state(self) -> State:
        with self._lock:
            own = {
                "features": self._fields.get_state(),
                "categories": self._categories and self._categories.get_state(),
            }
            return {"options": dict(self._engine.rules.saved), **own, **self._engine.get_state()}

    @classmethod
    def from_state(cls, state: State, rules: Rules | None = None) -> Self:
        """`rules` take the place of the saved options. They may differ only in what `retune` can change."""
        rules = rules or Rules.from_saved(state["options"])
        if "tracks" in state:
            detector = cls.by_rules(rules)
            format_1.migrate(state, detector._engine, detector._categories)
            return detector
        detector = cls.__new__(cls)
        detector._start(rules, state)
        return detector

    @classmethod
    def by_rules(cls, rules: Rules) -> Self:
        """A new detector, without checking its options again."""
        detector = cls.__new__(cls)
        detector._start(rules, None)
        return detector

    def _start(self, rules: Rules, state: State | None) -> None:
        options = self._options = rules.options
        rarities = len(options.categorical) * (options.lags + 1)
        fields = FieldReader(
            options.time, options.seasonality, options.timezone, options.lags, options.categorical, rarities
        )
        if state is not None:
            fields.set_state(state["features"])
        self._fields, self._engine, self._lock = (
            fields,
            DetectorEngine(rules, fields, state),
            threading.RLock(),
        )
        self._categories = self._one = self._explainer = None
        if options.categorical:
            self._categories = Categories(
                options.categorical, state and state["categories"], len(fields.names)
            )

    def _make_one(self) -> OneEvent:
        self._one = one = OneEvent(self._engine, self._categories, self._lock, explains=False)
        return one

    def _block(self, rows: Rows, learn: bool) -> BlockRun:
        fields, measured = self._fields, None
        if not learn and fields.names and rows.names and fields.layout.places.keys().isdisjoint(rows.names):
            raise ValueError(
                f"the model learned {[*fields.names]!s:.200}, but the columns are {[*rows.names]!s:.200}"
            )
        values = fields.matrix(rows, learn)
        if self._categories:
            measured = self._categories.measure(
                values, self._categories.tags(rows.categories, len(rows)), learn
            )
            values = measured[DISTANCE]
        return BlockRun([self._engine], np.array([0, len(rows)]), rows, values, measured)

    def _process(self, X: Any, mode: int, explain: bool = False, bands: bool = False) -> Scores:
        with self._lock:
            rows = self._fields.rows(X)
            block, timed = self._block(rows, mode == LEARN), rows.times is not None
            scores = block.run(times_of(rows, self._fields), mode, explain=explain, bands=bands, shapes=timed)
            places = [self._fields.layout.places.get(name, -1) for name in rows.names]
        found, cycles = scores.bands, scores.cycles
        if block.measured is not None:
            first = len(self._options.categorical)
            found = None if found is None else in_own_units(found, block.measured)[..., first:]
            cycles = None if cycles is None else np.full_like(cycles[:, first:], np.nan)
        return replace(scores, bands=_in_order(found, places), cycles=_in_order(cycles, places), source=X)


def times_of(rows: Rows, fields: FieldReader) -> Floats:
    return NO_TIMES if rows.times is None else _seconds(local_times(rows.times, fields.zone))


def _seconds(times: np.ndarray) -> Floats:
    return np.where(times == NO_TIME, np.nan, times / 1e6)


def _in_order(table: Floats | None, places: list[int]) -> Floats | None:
    """The model's columns at these places. A place of -1 gives NaN."""
    if table is None or places == [*range(table.shape[-1])]:
        return table
    return np.concatenate([table, np.full((*table.shape[:-1], 1), np.nan)], axis=-1)[..., places]
