"""The drift detector: cuts a stream into windows and reports each one's L₂ distance from the reference."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from numbers import Number
from threading import Lock
from typing import Any, Literal, Self

import numpy as np
from river import base

from isoline.models.core.estimator import Estimator
from isoline.models.drift.feeding import Feeder
from isoline.models.drift.memory import DriftMemory
from isoline.models.drift.migration import is_format_1, migrate
from isoline.models.drift.options import DriftArguments
from isoline.models.drift.pinning import pinned
from isoline.models.drift.window import Window
from isoline.models.events.times import NO_TIME, to_microseconds
from isoline.models.options import validated
from isoline.models.state import State

_OBJECT_BYTES = 1000  # Of the Python objects around a model's buffer.


class L2Drift(Estimator, base.DriftDetector, base.Estimator, options=DriftArguments):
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
    ...         print(detector.last_window.end, detector.last_window.changes[0].feature)
    2108 heat

    """

    retunable = ("false_alarm_rate",)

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
        self._begin(validated(DriftArguments, locals()))

    def _begin(self, options: DriftArguments) -> None:
        self._options, self.feeder = options, Feeder(options)
        self._lock, self._drift_detected = Lock(), False

    def blank(self) -> Self:
        """A new model with the same options, made without checking them again."""
        new = object.__new__(type(self))
        new._begin(self._options)
        return new

    def retune(self, **options: Any) -> None:
        super().retune(**options)
        with self._lock:
            self._options = validated(DriftArguments, dict(self._options) | options)
            memory = self.feeder.memory
            shape = memory.shape._replace(rate=self._options.false_alarm_rate)
            self.feeder.memory = DriftMemory.from_state(shape, memory.get_state())

    @property
    def last_window(self) -> Window | None:
        """The latest window that was tested."""
        return self.feeder.last_window

    @property
    def revision(self) -> int:
        """Changes whenever `get_state()["fitted"]` does."""
        return int(self.feeder.memory.header["revision"])

    @property
    def nbytes(self) -> int:
        """About how much memory the model takes."""
        return _OBJECT_BYTES + self.feeder.memory.nbytes + self.feeder.inputs.nbytes

    def update(self, x: Mapping[Any, Any] | float) -> None:
        """Take one event, a dict or a number. If it closes a window, that becomes `last_window`."""
        event, feeder = x if type(x) is dict else _as_event(x), self.feeder
        time = self._time_of(event) if feeder.is_timed else NO_TIME
        with self._lock:
            windows = feeder.run_one(feeder.inputs.stored_row(event), time)
            self._drift_detected = windows[-1].drift if windows else False

    def update_many(self, X: Any, *, cycles: Any = None, learn: bool = True) -> list[Window]:
        """Take the rows of an array or a pandas, polars or Arrow table. Returns the windows they closed.

        These are the windows that `update` would give. `drift_detected` says whether any of them drifted.
        `cycles` is a detector's `Scores.cycles` for the same rows, which is taken out of their values.
        Without `learn`, a learned reference stays as it is, as if it were pinned.
        """
        with self._lock:
            return self._noted(self.feeder.run_rows(self.feeder.inputs.rows(X), cycles, learn))

    def finish(self, *, learn: bool = True) -> list[Window]:
        """At the end of the input, test the open window. Returns it, unless it has under 16 events.

        A window that is still being learned is left open.
        """
        with self._lock:
            return self._noted(self.feeder.finish(learn))

    def pin(self, X: Any) -> Self:
        """Fix the reference to the rows of `X`. They need no times, and do not count as events seen."""
        with self._lock:
            feeder = self.feeder
            feeder.memory = pinned(feeder.memory, feeder.inputs, feeder.inputs.rows(X))
            feeder.last = None
        return self

    def _noted(self, windows: list[Window]) -> list[Window]:
        self._drift_detected = any(window.drift for window in windows)
        return windows

    def _time_of(self, event: Mapping[Any, Any]) -> int:
        window, field = self._options.window, self._options.time
        if field is None:
            raise ValueError(f"a window of {window} needs event times: name their field with time=")
        time = to_microseconds(event.get(field), self.feeder.inputs.zone)
        if time == NO_TIME:
            raise ValueError(f"a window of {window} needs a time in every event: {field!r} is missing")
        return time

    def get_state(self) -> State:
        with self._lock:
            feeder, last = self.feeder, self.feeder.last_window
            feeder.widen(feeder.inputs.width)  # An interrupt may have come between the two.
            return feeder.memory.get_state() | {
                "options": dict(vars(self._options)),
                "features": feeder.inputs.get_state(),
                "drift_detected": self._drift_detected,
                "last_window": last and last.get_state(),
            }

    @classmethod
    def from_state(cls, state: State, like: Self | None = None) -> Self:
        """If `like` has the saved options, the new model shares them, which saves time and memory."""
        saved = state["options"] | {"categorical": tuple(state["options"]["categorical"])}
        self = like.blank() if like is not None and saved == vars(like._options) else cls(**saved)
        feeder = self.feeder
        feeder.inputs.set_state(state["features"])
        if is_format_1(state):
            migrate(feeder, state)
        else:
            feeder.memory = DriftMemory.from_state(
                feeder.memory.shape._replace(width=feeder.inputs.width), state
            )
        self._drift_detected = bool(state["drift_detected"])
        feeder.last = Window.from_state(state["last_window"]) if state["last_window"] else None
        return self


def _as_event(x: Any) -> Mapping[Any, Any]:
    if x is np.ma.masked:
        return {0: None}
    if x is None or isinstance(x, float | int | np.bool_ | Number):
        return {0: x}
    if isinstance(x, Mapping):
        return x
    raise TypeError(f"update takes a dict or a number, not {type(x).__name__}: for rows, use update_many")
