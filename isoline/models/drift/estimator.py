"""The drift detector: cuts a stream into windows and reports each one's L₂ distance from the reference."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from numbers import Number
from threading import Lock
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

import numpy as np
from river import base

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.drift import feed as kernel
from isoline.models.drift.feeding import NO_CYCLES, NO_TIMES, Feeder, as_kernel_takes
from isoline.models.drift.inputs import Inputs
from isoline.models.drift.memory import DriftMemory, Shape
from isoline.models.drift.migration import is_format_1, migrated
from isoline.models.drift.options import DriftOptions
from isoline.models.drift.pinning import pinned
from isoline.models.drift.window import Window
from isoline.models.events.rows import Rows
from isoline.models.events.times import NO_TIME, to_microseconds
from isoline.models.options import ContextOptions, validated
from isoline.models.state import Saveable, State

_ARGUMENTS = (*DriftOptions.model_fields, *ContextOptions.model_fields)
_OBJECT_BYTES = 900  # Of the Python objects around a model's buffer.


class L2Drift(Saveable, base.DriftDetector, base.Estimator):
    """Detects a change in the distribution of a stream, and says how large it is and which features moved.

    Each window is compared with a reference by the L₂ distance between their smoothed densities. The
    reference is learned from the stream and renewed after a drift, unless it is fixed with `pin`.

    Parameters
    ----------
    window
        Events per window, or a span of event time such as "15m", "1h" or "7d".
    false_alarm_rate
        The highest share of windows flagged when nothing drifts, also if events depend on each other.
    seed
        Chooses the Fourier frequencies.
    lags
        Earlier values of each feature to see with it.
    seasonality
        Compare with the same time of "day" or "week".
    timezone
        The zone of the seasons, and of times that have none.
    time
        The field that holds the event's time.
    categorical
        Fields whose values are labels, not amounts.

    Examples
    --------
    >>> import numpy as np
    >>> rows = np.random.default_rng(0).normal(size=(4000, 3))
    >>> rows[2100:, 1] += 3
    >>> detector = L2Drift()
    >>> for speed, heat, load in rows:
    ...     detector.update({"speed": speed, "heat": heat, "load": load})
    ...     if detector.drift_detected:
    ...         print(detector.last_window.end, list(detector.last_window.contributions))
    2112 ['heat']

    """

    def __init__(
        self,
        window: int | str | timedelta = 512,
        false_alarm_rate: float = 0.001,
        seed: int = 0,
        *,
        lags: int = 0,
        seasonality: Literal["day", "week"] | None = None,
        timezone: str = "UTC",
        time: str | None = None,
        categorical: Sequence[str] = (),
    ) -> None:
        options, context = validated(DriftOptions, locals()), validated(ContextOptions, locals())
        self.window, self.false_alarm_rate, self.seed = options.window, options.false_alarm_rate, options.seed
        self.lags, self.seasonality, self.timezone = context.lags, seasonality, timezone
        self.time, self.categorical = time, list(context.categorical)  # river trips over an empty tuple
        events = options.window if isinstance(options.window, int) else 0
        shape = Shape(
            0, 0, len(self.categorical), events, options.duration or 0, self.false_alarm_rate, self.seed
        )
        self._begin(context, shape)

    def _begin(self, context: ContextOptions, shape: Shape) -> None:
        self._feeder, self._lock, self._drift_detected = (
            Feeder(Inputs(context), DriftMemory(shape)),
            Lock(),
            False,
        )

    def blank(self) -> Self:
        """A new model with the same options, made without checking them again."""
        new = object.__new__(type(self))
        for name in _ARGUMENTS:
            setattr(new, name, getattr(self, name))
        new._begin(self._feeder.inputs.context, Shape(0, 0, *self._feeder.memory.shape[2:]))
        return new

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A new model. With `include_attributes` it has learned all that this one has."""
        if not include_attributes:
            return super().clone(new_params)
        if fixed := sorted((new_params or {}).keys() - {"false_alarm_rate"}):
            raise ValueError(f"a model that keeps what it has learned cannot change {', '.join(fixed)}")
        state = self.get_state()
        return self.from_state(state | {"options": state["options"] | (new_params or {})})

    @property
    def last_window(self) -> Window | None:
        """The latest window that was tested."""
        return self._feeder.last_window

    @property
    def revision(self) -> int:
        """Changes whenever `get_state()["fitted"]` does."""
        return int(self._feeder.memory.header["revision"])

    @property
    def nbytes(self) -> int:
        """About how much memory the model takes."""
        return _OBJECT_BYTES + self._feeder.memory.nbytes + self._feeder.inputs.nbytes

    def update(self, x: Mapping[Any, Any] | float) -> None:
        """Take one event, a dict or a number. If it closes a window, that becomes `last_window`."""
        event, feeder = x if type(x) is dict else _as_event(x), self._feeder
        time = self._time_of(event) if type(self.window) is str else NO_TIME
        with self._lock:
            windows = feeder.run_one(feeder.inputs.vector(event), time)
            self._drift_detected = bool(windows) and windows[-1].drift

    def update_many(self, X: Any, *, cycles: Any = None, learn: bool = True) -> list[Window]:
        """Take the rows of an array or a pandas, polars or Arrow table. Returns the windows they closed.

        These are the windows that `update` would give. `drift_detected` says whether any of them drifted.
        `cycles` is a detector's `Scores.cycles` for the same rows, which is taken out of their values.
        Without `learn`, a learned reference stays as it is, as if it were pinned.
        """
        with self._lock:
            feeder = self._feeder
            rows = feeder.inputs.rows(X, type(self.window) is str or cycles is not None)
            times = self._times_of(rows, cycles)
            values = feeder.inputs.matrix(rows, learn)
            cycles = None if cycles is None else feeder.inputs.cycles(rows, np.asarray(cycles))
            return self._noted(
                feeder.run(as_kernel_takes(values, times, cycles), kernel.FROZEN * (not learn))
            )

    def finish(self, *, learn: bool = True) -> list[Window]:
        """At the end of the input, test the open window. Returns it, unless it has under 16 events.

        A window that is still being learned is left open.
        """
        with self._lock:
            feeder = self._feeder
            if feeder.memory.header["unlearned"]:
                return self._noted([])
            nothing = np.empty((0, feeder.memory.shape.width + feeder.memory.shape.fields))
            mode = kernel.LAST | kernel.FROZEN * (not learn)
            return self._noted(feeder.run((nothing, NO_TIMES, NO_CYCLES), mode))

    def pin(self, X: Any) -> Self:
        """Fix the reference to the rows of `X`. They need no times, and do not count as events seen."""
        with self._lock:
            feeder = self._feeder
            feeder.memory = pinned(feeder.memory, feeder.inputs, feeder.inputs.rows(X, True))
            feeder.last_window = None
        return self

    def _noted(self, windows: list[Window]) -> list[Window]:
        self._drift_detected = any(window.drift for window in windows)
        return windows

    def _time_of(self, event: Mapping[Any, Any]) -> int:
        if self.time is None:
            raise ValueError(f"a window of {self.window} needs event times: name their field with time=")
        time = to_microseconds(event.get(self.time), ZoneInfo(self.timezone))
        if time == NO_TIME:
            raise ValueError(
                f"a window of {self.window} needs a time in every event: {self.time!r} is missing"
            )
        return time

    def _times_of(self, rows: Rows, cycles: Any) -> Integers | None:
        """The rows' times, if the windows or the cycles need them."""
        if cycles is not None and (rows.times is None or np.shape(cycles) != rows.values.shape):
            raise ValueError(
                f"cycles need rows with times, and the shape of their values, {rows.values.shape}"
            )
        if type(self.window) is not str:
            return None if cycles is None else rows.times
        if len(rows) and (rows.times is None or rows.times.min() == NO_TIME):
            raise ValueError(
                f"a window of {self.window} needs a time in every row: name its column with time="
            )
        return rows.times

    def get_state(self) -> State:
        with self._lock:
            feeder = self._feeder
            feeder.widen(len(feeder.inputs.sources))  # An interrupt may have come between the two.
            return feeder.memory.get_state() | {
                "options": {name: getattr(self, name) for name in _ARGUMENTS},
                "inputs": feeder.inputs.get_state(),
                "drift_detected": self._drift_detected,
                "last_window": feeder.last_window and feeder.last_window.get_state(),
            }

    @classmethod
    def from_state(cls, state: State) -> Self:
        self = cls(**state["options"])
        feeder = self._feeder
        if is_format_1(state):
            feeder.memory = migrated(feeder.inputs, feeder.memory.shape, state)
        else:
            feeder.inputs.set_state(state["inputs"])
            feeder.memory = DriftMemory.from_state(
                feeder.memory.shape._replace(width=len(feeder.inputs.sources)), state
            )
        self._drift_detected = bool(state["drift_detected"])
        feeder.last_window = Window.from_state(state["last_window"]) if state["last_window"] else None
        return self


def update_keys(
    models: Sequence[L2Drift], rows: Rows, starts: Integers, cycles: Floats | None = None, learn: bool = True
) -> list[tuple[int, int, Window]]:
    """Give model k the rows from `starts[k]` to `starts[k + 1]`, most of them in one compiled call.

    The models have the same options. Returns each window with its model and the row that closed it,
    each model's in order.
    """
    if not models:
        return []
    arrays = as_kernel_takes(rows.values, models[0]._times_of(rows, cycles), cycles)
    feeders, names, found = [model._feeder for model in models], rows.names, []
    tasks = np.empty((len(models), 4), np.int64)
    tasks[:, kernel.AT], tasks[:, kernel.STOP] = starts[:-1], starts[1:]
    tasks[
        [k for k, feeder in enumerate(feeders) if feeder.inputs.direct != names], kernel.AT
    ] = -1  # A misfit.
    keys, memories = np.arange(len(models)), [feeder.memory for feeder in feeders]
    while memories:
        tasks[:, kernel.ADDRESS] = [memory.address for memory in memories]
        if not kernel.feed(tasks, *arrays, kernel.FROZEN * (not learn)):
            break
        reasons = tasks[:, kernel.REASON]
        for k, (_, at, stop, reason) in zip(
            keys[reasons > 0].tolist(), tasks[reasons > 0].tolist(), strict=True
        ):
            feeder = feeders[k]
            if reason == kernel.MISFIT:  # The model is new, or its columns are not those of `rows`.
                own, before = slice(starts[k], stop), int(starts[k]) - 1 - feeder.memory.taken
                windows = models[k].update_many(
                    rows[own], cycles=None if cycles is None else cycles[own], learn=learn
                )
                found += [(k, before + window.seen, window) for window in windows]
            elif window := feeder.attend(reason):
                found.append((k, at - 1 + window.seen - window.end, window))
        again = (reasons == kernel.JUDGED) | (reasons == kernel.SAMPLED)
        keys, tasks = keys[again], tasks[again]
        memories = [feeders[k].memory for k in keys.tolist()]
    return found


def _as_event(x: Any) -> Mapping[Any, Any]:
    if x is np.ma.masked:
        return {0: None}
    if x is None or isinstance(x, float | int | np.bool_ | Number):
        return {0: x}
    if isinstance(x, Mapping):
        return x
    raise TypeError(f"update takes a dict or a number, not {type(x).__name__}: for rows, use update_many")
