"""A detector's options, as compiled code needs them. Detectors with the same options can share one."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from isoline.kernels.detector import cycles, forecast, tuning
from isoline.kernels.detector.layout import RULES
from isoline.models.durations import seconds_in
from isoline.models.options import DetectorOptions
from isoline.models.state import State

_SIDES = {"up": 1.0, "down": -1.0, None: 0.0}
_SLOW = (forecast.LEVEL, forecast.FAR_DAY, forecast.FAR_WEEK)
_SEASONS = {"day": cycles.DAY, "week": cycles.WEEK}
_ENDLESS = 2.0**62
_PAIRED = (
    "direction",
    "min_change",
)  # Saved as pairs, since JSON keys are text and features may be numbered.


class Rules:
    """`record` is an array of one RULES record. `named` are the features that an option names."""

    def __init__(self, options: DetectorOptions) -> None:
        self.options, patience = options, options.accept_after
        if isinstance(patience, str) and options.time is None:
            raise ValueError(
                "accept_after is a duration, so it needs `time`, the field with each event's time"
            )
        self.gate = -math.log10(min(max(0.1, 1.5 * options.alarm_rate, 1.5 * options.contamination), 1.0))
        self.named = {
            *(options.direction or ()),
            *(options.min_change if isinstance(options.min_change, dict) else ()),
        }
        season = _SEASONS.get(options.seasonality or "")
        values = {
            "seed": options.seed,
            "gate": self.gate,
            # Up to 0.01 the model does not depend on the rate. Above, the deep tail would waste rows.
            "deepest": tuning.DEEPEST_SCORE
            if options.alarm_rate <= 0.01
            else 0.3 - math.log10(options.alarm_rate),
            "alarm_score": -math.log10(options.alarm_rate),
            "by_level": options.level is not None,
            "has_lags": options.lags > 0,
            "has_min_change": bool(options.min_change),
            "accept_events": _ENDLESS if isinstance(patience, str) else patience or math.inf,
            "accept_seconds": seconds_in(patience) if isinstance(patience, str) else math.inf,
            "warp_gain": 1 / min(options.half_life or math.inf, tuning.WARP_HALF_LIFE),
            "forecasters": sum(1 << k for k in _forecasters(options, season)),
            "first_cycle": 0.0 if season is None else cycles.PERIODS[season],
        }
        self.record = np.array([tuple(values[name] for name in RULES.names or ())], RULES)

    @cached_property
    def saved(self) -> State:
        """The options, as they are saved."""
        options = self.options.model_dump()
        return options | {
            name: list(options[name].items()) for name in _PAIRED if isinstance(options[name], dict)
        }

    @classmethod
    def from_saved(cls, saved: State) -> Self:
        pairs = {name: dict(saved[name]) for name in _PAIRED if isinstance(saved.get(name), list)}
        return cls(DetectorOptions(**saved | pairs))

    def apply(self, features: np.ndarray, names: Sequence[Any]) -> None:
        """Give each feature its `direction` and `min_change`."""
        directions = (self.options.direction or {}) | dict.fromkeys(self.options.categorical, "up")
        features["side"] = [_SIDES[directions.get(name)] for name in names[: len(features)]]
        features["least_change"], features["least_share"] = self.least_changes(names[: len(features)])

    def least_changes(self, names: Sequence[Any]) -> tuple[list[float], list[float]]:
        """Each feature's `min_change` as an amount, and as a share of the expected value."""
        given, categorical = self.options.min_change, self.options.categorical
        changes = [
            given.get(name) if isinstance(given, dict) else name not in categorical and given
            for name in names
        ]
        amounts = [change if isinstance(change, float) else 0.0 for change in changes]
        return amounts, [float(change[:-1]) / 100 if isinstance(change, str) else 0.0 for change in changes]


def _forecasters(options: DetectorOptions, season: int | None) -> Sequence[int]:
    if season is not None:
        return forecast.FAR_DAY + season, forecast.NEAR_DAY + season
    # The lags are there to show a shape, which a quick forecast would take out.
    return (*_SLOW, forecast.CALM) if options.lags else range(forecast.FORECASTERS)
