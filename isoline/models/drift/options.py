"""The drift detector's settings. Job files share them, so this imports neither river nor Numba."""

import re
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

MIN_WINDOW = 32
MAX_WINDOW = 10**9

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"([1-9][0-9]{0,7}) ?([smhd])")


class DriftOptions(BaseModel):
    """The arguments of `L2Drift`, apart from the context that it shares with the detector."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    window: int | str = Field(512, description="Events per window, or event time such as 30s, 15m, 1h or 7d.")
    false_alarm_rate: float = Field(
        0.001, ge=1e-12, le=0.5, description="The highest share of windows flagged when nothing drifts."
    )
    seed: int = Field(0, ge=0, lt=2**63)

    @field_validator("window", mode="plain", json_schema_input_type=int | str)
    @classmethod
    def _count_or_duration(cls, window: Any) -> int | str:
        if isinstance(window, timedelta):
            window = f"{window.total_seconds():f}".removesuffix(".000000") + "s"
        if isinstance(window, str) and _DURATION.fullmatch(window):
            return window
        if hasattr(window, "__index__") and MIN_WINDOW <= window <= MAX_WINDOW:
            return int(window)
        raise ValueError(
            f"{window!r} is not a window: give {MIN_WINDOW} to {MAX_WINDOW:,} events, "
            "or a duration such as 30s, 15m, 1h or 7d"
        )

    @property
    def duration(self) -> int | None:
        """The window in microseconds, or None if it is a count."""
        if isinstance(self.window, int):
            return None
        return int(self.window[:-1]) * _SECONDS[self.window[-1]] * 1_000_000
