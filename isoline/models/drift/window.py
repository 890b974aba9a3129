"""What the drift detector reports for a window."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from isoline.kernels.arrays import Floats, Integers
from isoline.models.state import State


@dataclass(frozen=True)
class Window:
    """Events `start` + 1 to `end` of the stream, compared with the reference."""

    start: int
    end: int
    l2: float  # 0 for the same distribution, 1 for no overlap
    p_value: float
    drift: bool
    onset: bool  # the first verdict on a change; a pinned reference repeats it while the change lasts
    early: bool  # cut short by a large change; `l2` is then that of the latest events
    contributions: dict[Hashable, float]  # the features that moved and their shares, largest first
    time: int | None  # where a full window of time ends, in epoch microseconds
    seen: int  # the event that closed it: `end`, or the next one for a full window of time

    def get_state(self) -> State:
        # JSON keys are text, and a feature's name need not be.
        return vars(self) | {"contributions": list(self.contributions.items())}

    @classmethod
    def from_state(cls, state: State) -> Self:
        named = {
            tuple(name) if isinstance(name, list) else name: share for name, share in state["contributions"]
        }
        return replace(cls(**state), contributions=named)


def shares(sources: Sequence[Hashable], columns: Integers, evidence: Floats) -> dict[Hashable, float]:
    """Each feature's share of the evidence in `columns`, largest first."""
    amounts: dict[Hashable, float] = {}
    for column, amount in zip(columns.tolist(), evidence.tolist(), strict=True):
        if amount > 0:
            amounts[sources[column]] = amounts.get(sources[column], 0.0) + amount
    total = sum(amounts.values())
    return {name: amounts[name] / total for name in sorted(amounts, key=amounts.__getitem__, reverse=True)}
