"""What the drift detector reports for a window."""

from collections.abc import Hashable
from dataclasses import asdict, dataclass
from typing import Any, Self

from isoline.models.state import State


@dataclass(frozen=True, slots=True)
class CategoryShare:
    """A category's share of the events, in the reference and in the window."""

    category: str
    before: float
    after: float


@dataclass(frozen=True, slots=True)
class FeatureChange:
    """What a feature was in the reference, and is in the window. None is for what is not known."""

    feature: Hashable
    median_before: float | None = None
    median_after: float | None = None
    spread_before: float | None = None  # the interquartile range, as a normal standard deviation
    spread_after: float | None = None
    missing_before: float | None = None  # the share of events without a value
    missing_after: float | None = None
    gained: tuple[CategoryShare, ...] = ()  # the surest first
    lost: tuple[CategoryShare, ...] = ()


@dataclass(frozen=True, slots=True)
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
    time: int | None  # where a window of time ends, in epoch microseconds; None if it was cut short
    seen: int  # the event that closed it: `end`, or the next one for a full window of time
    threshold: float | None = None  # the `l2` that is drift whatever the single features show
    changes: tuple[FeatureChange, ...] = ()  # after a verdict, one for each of `contributions`

    def findings(self) -> dict[str, Any]:
        """The verdict and its reasons, as the fields of a drift record."""
        return {
            "l2": self.l2,
            "threshold": self.threshold,
            "p_value": self.p_value,
            "drift": self.drift,
            "onset": self.onset,
            "early": self.early,
            "contributions": [
                {"feature": str(name), "share": share} for name, share in self.contributions.items()
            ],
            "changes": [*map(_change_record, self.changes)],
        }

    def get_state(self) -> State:
        # JSON keys are text, and a feature's name need not be.
        pairs, changes = list(self.contributions.items()), [*map(asdict, self.changes)]
        return {name: getattr(self, name) for name in self.__slots__} | {
            "contributions": pairs,
            "changes": changes,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        changes = []
        for change in state.get("changes", ()):
            shares = {
                side: tuple(CategoryShare(**each) for each in change[side]) for side in ("gained", "lost")
            }
            changes.append(FeatureChange(**change | shares | {"feature": _as_name(change["feature"])}))
        contributions = {_as_name(name): share for name, share in state["contributions"]}
        fields: State = state | {"contributions": contributions, "changes": tuple(changes)}
        return cls(**fields)


def _change_record(change: FeatureChange) -> dict[str, Any]:
    shares = {side: [*map(asdict, getattr(change, side))] for side in ("gained", "lost")}
    return asdict(change) | {"feature": str(change.feature)} | shares


def _as_name(name: Any) -> Hashable:
    """A feature's name as it was before JSON made a list of it."""
    return tuple(name) if isinstance(name, list) else name
