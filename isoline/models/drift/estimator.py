"""The drift detector: cuts a stream into windows and reports each one's L₂ distance from the reference."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from numbers import Number
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

import numpy as np
from river import base

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.drift.sketch import BLOCK
from isoline.models.core.features import Features
from isoline.models.drift.judge import Judge, widened
from isoline.models.drift.options import DriftOptions
from isoline.models.drift.reference import Comparison, Reference
from isoline.models.drift.window import Window, shares
from isoline.models.events.rows import NO_TIME, Rows, table_to_rows, to_microseconds
from isoline.models.options import ContextOptions, validated
from isoline.models.state import Saveable, State

_ARGUMENTS = (*DriftOptions.model_fields, *ContextOptions.model_fields)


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
    2128 ['heat']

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
        super().__init__()
        self.window, self.false_alarm_rate, self.seed = options.window, options.false_alarm_rate, options.seed
        self.lags, self.seasonality, self.timezone = context.lags, seasonality, timezone
        self.time, self.categorical = time, list(context.categorical)  # river trips over an empty tuple
        self.last_window: Window | None = None

        self._count = options.window if isinstance(options.window, int) else 0
        self._duration = options.duration or 0
        self._zone = ZoneInfo(timezone)
        self._features = Features(time, seasonality, timezone, self.lags, self.categorical)
        self._judge = Judge(self._features, self.false_alarm_rate, self.seed)
        self._start = 0  # events before the open window
        self._taken = 0  # events given to the judge
        self._boundary = NO_TIME  # where the open window of time ends
        # Events wait until they fill a block, so the blocks are the same however the events arrive.
        self._waiting = np.empty((BLOCK, 0))
        self._waiting_count = 0
        self._due = BLOCK

    @property
    def revision(self) -> int:
        """Changes whenever `get_state()["fitted"]` does."""
        return self._judge.revision

    def update(self, x: Mapping[Any, Any] | float) -> None:
        """Take one event, a dict or a number. If it closes a window, that becomes `last_window`."""
        event = x if type(x) is dict else _as_event(x)
        time = self._time_of(event) if self._duration else NO_TIME
        row = self._features.vector(event, True)
        if len(row) != self._waiting.shape[1]:
            self._waiting = widened(self._waiting, len(row))
        self._waiting[self._waiting_count] = row
        self._waiting_count += 1
        self._drift_detected = False
        if self._waiting_count == self._due or (time != NO_TIME and time >= self._boundary):
            times = np.array([time]) if self._duration else None
            self._consume(self._waiting[: self._waiting_count], times)

    def update_many(self, X: Any) -> list[Window]:
        """Take the rows of an array or a pandas, polars or Arrow table. Returns the windows they closed.

        These are the windows that `update` would give. `drift_detected` says whether any of them drifted.
        """
        rows = self._rows(X)
        times = self._times_of(rows.times) if self._duration and len(rows) else None
        values = self._features.matrix(rows, True)
        self._waiting = widened(self._waiting, values.shape[1])
        self._drift_detected = False
        if not len(values):
            return []
        if self._waiting_count:
            values = np.concatenate([self._waiting[: self._waiting_count], values])
        return self._consume(values, times)

    def pin(self, X: Any) -> Self:
        """Fix the reference to the rows of `X`, in their order in time. They do not count as events seen."""
        rows = self._rows(X)
        if self._duration and rows.times is not None:
            ends = np.flatnonzero(np.diff(np.maximum.accumulate(rows.times) // self._duration)) + 1
        else:
            ends = np.arange(0, len(rows), self._count or 512)
        self._judge.pin(self._features.matrix(rows, True), ends)
        self._start = self._taken = self._taken + self._waiting_count
        self._waiting_count, self._due, self.last_window = 0, BLOCK, None
        return self

    def _rows(self, X: Any) -> Rows:
        if self._duration and hasattr(X, "columns"):
            return table_to_rows(X, self.time, self._zone, self.categorical)
        if not isinstance(X, Rows) and not hasattr(X, "columns"):
            X = np.asarray(X)
            X = X[:, None] if X.ndim == 1 and X.dtype.kind in "fiub" else X
        return self._features.rows(X)

    def _time_of(self, event: Mapping[Any, Any]) -> int:
        if self.time is None:
            raise ValueError(f"a window of {self.window} needs event times: name their field with time=")
        time = to_microseconds(event.get(self.time), self._zone)
        if time == NO_TIME:
            raise ValueError(
                f"a window of {self.window} needs a time in every event: {self.time!r} is missing"
            )
        return time

    def _times_of(self, times: Integers | None) -> Integers:
        if times is None or times.min() == NO_TIME:
            raise ValueError(
                f"a window of {self.window} needs a time in every row: name its column with time="
            )
        return np.maximum.accumulate(times)  # A late event joins the open window.

    def _consume(self, values: Floats, times: Integers | None) -> list[Window]:
        """Give the judge every whole block and window end. `times`, never falling, are of the last rows."""
        windows: list[Window] = []
        at, judge = 0, self._judge
        untimed = 0 if times is None else len(values) - len(times)
        if times is not None and self._boundary == NO_TIME:
            self._begin(int(times[0]))
        while True:
            if times is None:
                end = at + self._count - (self._taken - self._start) % self._count
                ends = end <= len(values)
            else:
                end = untimed + int(times.searchsorted(self._boundary))
                ends = end < len(values)
            stop = end if ends else len(values) - (len(values) - at) % BLOCK
            if stop == at and not ends:
                break
            reference = judge.reference
            used, change = judge.add(values[at:stop]) if stop > at else (0, None)
            at += used
            self._taken += used
            # A window of time is not known to be full until a later event comes.
            full = ends and at == end and (times is None or change is None or used % BLOCK > 0)
            if full:
                self._close(windows, change)
                if times is not None:
                    self._boundary = self._boundary_after(int(times[end - untimed]))
            elif change is not None and reference is not None:
                judge.settle(reference, change.p_value)
                windows.append(self._report(reference, change, early=True))
                if times is not None and not judge.pinned:
                    judge.unlearned = 2  # What is left of this window may be too little of its cycle.
        self._wait(values[at:])
        return windows

    def _begin(self, time: int) -> None:
        self._boundary = self._boundary_after(time)
        if not self._judge.pinned and self._boundary - time < self._duration / 2:
            self._judge.unlearned = 2

    def _boundary_after(self, time: int) -> int:
        return (time // self._duration + 1) * self._duration

    def _close(self, windows: list[Window], change: Comparison | None) -> None:
        judge = self._judge
        reference, learning = judge.reference, judge.unlearned > 0
        comparison = judge.close(change)
        if comparison is not None and reference is not None:
            windows.append(self._report(reference, comparison, early=False))
        elif learning:
            self._start = self._taken

    def _report(self, reference: Reference, comparison: Comparison, early: bool) -> Window:
        timed = self._duration > 0 and not early
        drift = comparison.p_value < self.false_alarm_rate
        lasting = self._judge.pinned and self.last_window is not None and self.last_window.drift
        self.last_window = Window(
            start=self._start,
            end=self._taken,
            l2=comparison.l2,
            p_value=comparison.p_value,
            drift=drift,
            onset=drift and not lasting,
            early=early,
            contributions=shares(self._features.sources, reference.columns, comparison.evidence),
            time=self._boundary if timed else None,
            seen=self._taken + timed,
        )
        self._start = self._taken
        self._drift_detected |= drift
        return self.last_window

    def _wait(self, rest: Floats) -> None:
        self._waiting[: len(rest)] = rest
        self._waiting_count = len(rest)
        self._due = BLOCK
        if self._count:
            self._due = min(BLOCK, self._count - (self._taken - self._start) % self._count)

    def get_state(self) -> State:
        return self._judge.get_state() | {
            "options": {name: getattr(self, name) for name in _ARGUMENTS},
            "features": self._features.get_state(),
            "position": [self._start, self._taken, self._boundary],
            "waiting": self._waiting[: self._waiting_count].copy(),
            "drift_detected": self._drift_detected,
            "last_window": self.last_window and self.last_window.get_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        self = cls(**state["options"])
        self._features.set_state(state["features"])
        self._judge.set_state(state)
        self._start, self._taken, self._boundary = state["position"]
        self._waiting = np.empty((BLOCK, state["waiting"].shape[1]))
        self._wait(state["waiting"])
        self._drift_detected = state["drift_detected"]
        self.last_window = state["last_window"] and Window.from_state(state["last_window"])
        return self


def _as_event(x: Any) -> Mapping[Any, Any]:
    if x is None or isinstance(x, float | int | np.bool_ | Number):
        return {0: x}
    if isinstance(x, Mapping):
        return x
    raise TypeError(f"update takes a dict or a number, not {type(x).__name__}: for rows, use update_many")
