"""What a detector answers."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from isoline.kernels.arrays import Flags, Floats


@dataclass(frozen=True, slots=True)
class FitReport:
    """One refit. `sigma` is in scaled units; `lam` and `level` are densities in the data's own units."""

    n: int
    sigma: float
    lam: float
    level: float
    support_size: int
    l2_change: float | None


@dataclass(frozen=True)
class Cause:
    """A feature to blame. A categorical field has its text as `observed`, and no expected value."""

    feature: Hashable
    share: float
    observed: float | str | None
    expected: float | None


@dataclass(frozen=True)
class Explanation:
    """One event's verdict. `contributions` covers every feature; `causes` are the few that matter."""

    ready: bool
    score: float
    p_value: float
    alarm: bool
    contributions: dict[Hashable, float] = field(default_factory=dict)
    causes: list[Cause] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Scores:
    """A block's verdicts. `fits` pairs each refit with the row it followed; `explanations` are by row.

    An event pages if its urgency, which is never above its score, is above −log₁₀ of the alarm rate. A new
    normal began at each `accepted` row. `bands` (3, rows, columns) holds each value's lowest normal, expected
    and highest normal value. `cycles` (rows, columns) holds its periodic part, or NaN if it has none.
    """

    ready: Flags
    score: Floats
    p_value: Floats
    alarm: Flags
    fits: list[tuple[int, FitReport]]
    explanations: dict[int, list[Cause]]
    urgencies: Floats
    accepted: Flags
    bands: Floats | None = None
    cycles: Floats | None = None
    source: Any = field(default=None, repr=False)  # The table that was given, for the kind of `to_frame`.

    def to_frame(self) -> Any:
        """A row for each row of the input, causes included, as the same kind of data frame."""
        from isoline.models.frames import FrameKind, scores_frame  # Slow to import, and seldom needed.

        return scores_frame(self, FrameKind.of(self.source))
