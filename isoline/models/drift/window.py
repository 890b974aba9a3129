"""What the drift detector reports for a window."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from isoline.kernels.drift import verdict
from isoline.kernels.drift.categories import NAMED
from isoline.kernels.drift.verdict import HEAD, PER_COLUMN, PER_FIELD
from isoline.models.drift.inputs import Inputs, hashable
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
            "changes": [
                asdict(change)
                | {
                    "feature": str(change.feature),
                    "gained": [*map(asdict, change.gained)],
                    "lost": [*map(asdict, change.lost)],
                }
                for change in self.changes
            ],
        }

    def get_state(self) -> State:
        # JSON keys are text, and a feature's name need not be.
        pairs, changes = list(self.contributions.items()), [*map(asdict, self.changes)]
        return vars(self) | {"contributions": pairs, "changes": changes}

    @classmethod
    def from_state(cls, state: State) -> Self:
        changes = []
        for change in state.get("changes", ()):
            shares = {
                side: tuple(CategoryShare(**each) for each in change[side]) for side in ("gained", "lost")
            }
            changes.append(FeatureChange(**change | shares | {"feature": hashable(change["feature"])}))
        contributions = {hashable(name): share for name, share in state["contributions"]}
        return cls(**state | {"contributions": contributions, "changes": tuple(changes)})


def read_report(report: list[float], inputs: Inputs, width: int, rate: float) -> Window:
    """The window that a model of `width` columns wrote as `report`."""
    sources = [*inputs.sources[:width], *inputs.context.categorical]
    evidence: dict[Hashable, float] = {}
    for source, amount in zip(sources, report[HEAD:], strict=False):
        if amount > 0:
            evidence[source] = evidence.get(source, 0.0) + amount
    total, blamed = sum(evidence.values()), sorted(evidence, key=evidence.__getitem__, reverse=True)
    drift, second = report[verdict.P_VALUE] < rate, report[verdict.END_SECOND]
    return Window(
        start=int(report[verdict.START]),
        end=int(report[verdict.END]),
        l2=report[verdict.L2],
        p_value=report[verdict.P_VALUE],
        drift=drift,
        onset=report[verdict.ONSET] > 0,
        early=report[verdict.EARLY] > 0,
        contributions={name: evidence[name] / total for name in blamed},
        time=None if math.isnan(second) else int(second) * 1_000_000,
        seen=int(report[verdict.SEEN]),
        threshold=report[verdict.THRESHOLD],
        changes=_changes(blamed, report[HEAD:], inputs, sources) if drift else (),
    )


def _changes(
    blamed: list[Hashable], numbers: list[float], inputs: Inputs, sources: Sequence[Hashable]
) -> tuple[FeatureChange, ...]:
    fields, changes = inputs.context.categorical, []
    evidence, described = numbers[: len(sources)], numbers[len(sources) :]
    for name in blamed:
        if name in fields:
            field = fields.index(name)
            first = PER_COLUMN * (len(sources) - len(fields)) + PER_FIELD * field
            changes.append(_change_of_shares(inputs, field, described[first : first + PER_FIELD]))
        else:  # Any of a feature's lags will do.
            first = PER_COLUMN * next(
                j for j, source in enumerate(sources) if source == name and evidence[j] > 0
            )
            known = [
                number if math.isfinite(number) else None for number in described[first : first + PER_COLUMN]
            ]
            changes.append(FeatureChange(name, *known))  # type: ignore[arg-type]
    return tuple(changes)


def _change_of_shares(inputs: Inputs, field: int, numbers: list[float]) -> FeatureChange:
    name = inputs.context.categorical[field]
    (_, *missing), *named = zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True)
    if not all(map(math.isfinite, missing)):  # A reference of saved format 1 has no counts.
        return FeatureChange(name)
    gained, lost = (
        tuple(
            CategoryShare(inputs.category(field, int(slot)), *shares) for slot, *shares in side if slot >= 0
        )
        for side in (named[:NAMED], named[NAMED:])
    )
    return FeatureChange(name, missing_before=missing[0], missing_after=missing[1], gained=gained, lost=lost)
