"""What a job would have paged for at each of several alarm rates, and which rate to choose.

Scores do not depend on the alarm rate, so history is scored once. `trial.py` follows each key's incidents at
every rate. Here those of all keys are counted and compared with the incidents that are known.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from isoline.kernels.arrays import Integers
from isoline.models.monitor.records import Record
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.options import DetectorOptions

RATES = (0.01, 0.003, 0.001, 0.0003, 0.0001, 0.00001)

_DEFAULT_RATE = DetectorOptions.model_fields["alarm_rate"].default
_BEARABLE_PAGES_A_WEEK = 7
_SECOND, _WEEK = 10**6, 7 * 86_400 * 10**6
_NEVER = np.iinfo(np.int64).max
_START, _PAGED, _END = range(3)


class BacktestSpec(MonitorSpec):
    """A monitor whose keys each end with a record of the kind `trials`, for `judge`."""

    outputs: ClassVar[tuple[str, ...]] = (*MonitorSpec.outputs, "trials")

    rates: tuple[Annotated[float, Field(ge=1e-9, le=0.5)], ...] = Field(
        RATES, min_length=1, max_length=32, exclude=True
    )

    @model_validator(mode="after")
    def _has_a_rate_to_try(self) -> Self:
        if self.detector is None:
            raise ValueError("detector: null pages for no anomaly, so there is no alarm rate to try")
        if self.detector.level is not None:
            raise ValueError("detector.level takes the place of alarm_rate: remove it to try rates")
        self.rates = tuple(sorted(set(self.rates), reverse=True))
        return self


class KnownIncident(NamedTuple):
    """The times are in epoch microseconds. With no key, an incident of any key finds it."""

    key: str | None
    start: int
    end: int


def judge(
    spec: BacktestSpec, trials: Iterable[Record], known: Sequence[KnownIncident] | None = None
) -> Record:
    """The backtest's table and advice. Without `known`, each run of labelled events is a known incident.

    A known incident is found if an incident overlaps it, and a page is false if its incident overlaps none.
    `left_out` has the places in `known` of those whose key or time the history does not have.
    """
    trials = list(trials)
    spans: dict[str | None, tuple[int, int]] = {}
    for trial in trials:
        for key in trial["key"], None:
            first, last = spans[key] if key in spans else trial["span"]
            spans[key] = min(first, trial["span"][0]), max(last, trial["span"][1])
    if known is None:
        known = [KnownIncident(trial["key"], *fault) for trial in trials for fault in trial["faults"]]
    is_covered = [
        key in spans and start <= spans[key][1] and end >= spans[key][0] for key, start, end in known
    ]
    covered = [KnownIncident(*each) for each, is_in in zip(known, is_covered, strict=True) if is_in]
    weeks = (spans[None][1] - spans[None][0]) / _WEEK or None if trials and spec.time else None
    rates = [
        {"alarm_rate": rate} | _counts(_pages_by_key(trials, place), covered, weeks)
        for place, rate in enumerate(spec.rates)
    ]
    return {
        "weeks": weeks,
        "known": len(covered),
        "left_out": [place for place, is_in in enumerate(is_covered) if not is_in],
        "recommended": _best_for_known(rates) if covered else _bearable(rates),
        "rates": rates,
    }


def _pages_by_key(trials: Sequence[Record], place: int) -> dict[str, Integers]:
    """For each key, a row (start, page, end) for each incident at one of the rates."""
    found: dict[str, list[Any]] = {}
    for trial in trials:
        found.setdefault(trial["key"], []).extend([*trial["pages"][place], *trial["silences"]])
    return {key: np.array(pages, np.int64) for key, pages in found.items() if pages}


def _counts(pages: dict[str, Integers], known: Sequence[KnownIncident], weeks: float | None) -> Record:
    count = sum(map(len, pages.values()))
    counts = {"pages": count, "pages_a_week": weeks and count / weeks}
    if not known:
        return counts | dict.fromkeys(
            ("found", "missed", "false_pages", "false_pages_a_week", "median_delay_seconds")
        )
    places: dict[str | None, list[int]] = {}
    for place, each in enumerate(known):
        places.setdefault(each.key, []).append(place)
    windows = np.array([each[1:] for each in known], np.int64)
    first_pages, false = np.full(len(known), _NEVER), 0
    for key, own in pages.items():
        relevant = np.array(places.get(key, []) + places.get(None, []), np.int64)
        first_pages[relevant] = np.minimum(first_pages[relevant], _first_pages(own, windows[relevant]))
        # The same search with the roles swapped finds the incidents that overlap no window.
        false += int(np.sum(_first_pages(windows[relevant][:, [0, 0, 1]], own[:, [_START, _END]]) == _NEVER))
    is_found = first_pages < _NEVER
    delays = np.maximum(first_pages[is_found] - windows[is_found, 0], 0) / _SECOND
    return counts | {
        "found": len(delays),
        "missed": len(known) - len(delays),
        "false_pages": false,
        "false_pages_a_week": weeks and false / weeks,
        "median_delay_seconds": float(np.median(delays)) if weeks and len(delays) else None,
    }


def _first_pages(pages: Integers, windows: Integers) -> Integers:
    """For each window, when the earliest incident that overlaps it paged."""
    pages = pages[np.argsort(pages[:, _START], kind="stable")]
    first = np.maximum.accumulate(pages[:, _END]).searchsorted(windows[:, 0])
    candidates = np.append(pages, [[_NEVER] * 3], axis=0)[first]
    return np.where(candidates[:, _START] <= windows[:, 1], candidates[:, _PAGED], _NEVER)


def _best_for_known(rates: list[Record]) -> float | None:
    """The highest F1, which weighs a miss like a false page. Then the quickest, then nearest the default."""

    def merit(rate: Record) -> tuple[float, ...]:
        f1 = 2 * rate["found"] / (2 * rate["found"] + rate["missed"] + rate["false_pages"])
        return f1, -(rate["median_delay_seconds"] or 0), -abs(np.log(rate["alarm_rate"] / _DEFAULT_RATE))

    best = max(rates, key=merit)
    return best["alarm_rate"] if best["found"] else None


def _bearable(rates: list[Record]) -> float | None:
    """With nothing known: the default rate, lowered until it pages once a day at most, if it can be."""
    if rates[0]["pages_a_week"] is None:
        return None
    allowed = [rate for rate in rates if rate["alarm_rate"] <= _DEFAULT_RATE] or rates[-1:]
    bearable = max(_BEARABLE_PAGES_A_WEEK, min(rate["pages_a_week"] for rate in allowed))
    return next(rate["alarm_rate"] for rate in allowed if rate["pages_a_week"] <= bearable)
