"""The drift detector's settings. Job files share them, so this imports neither river nor Numba."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from isoline.models.durations import duration_text, seconds_in
from isoline.models.options import ContextOptions

MIN_WINDOW = 32
MAX_WINDOW = 10**9
_LONGEST_SECONDS = 10**12  # Longer than the calendar, and safe in microseconds.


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
        if duration := duration_text(window):
            return duration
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
        return min(seconds_in(self.window), _LONGEST_SECONDS) * 1_000_000


class DriftArguments(DriftOptions, ContextOptions):
    """All the arguments of `L2Drift`."""
