"""What a detector answers."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from isoline.kernels.arrays import Flags, Floats


@dataclass(frozen=True)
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
    """A block's verdicts. `fits` pairs each refit with the row it followed; `explanations` are by row."""

    ready: Flags
    score: Floats
    p_value: Floats
    alarm: Flags
    fits: list[tuple[int, FitReport]]
    explanations: dict[int, list[Cause]]
