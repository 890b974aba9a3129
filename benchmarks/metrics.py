"""Pages on labelled production metrics: `python -m benchmarks.metrics DATA`.

DATA holds `metrics/*.parquet`, one file for each collection, as docs/benchmarks.md describes.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.harness import Row, at_least, median_seconds, print_table
from isoline import LevelSetDetector, StreamMonitor

Collections = dict[str, list[pd.DataFrame]]

DEFAULT_RATE = 1e-3
_RATES = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)
_FALSE_PAGE_COST = 0.11  # In NAB's standard profile, where a missed window costs 1.


class Paged(NamedTuple):
    """How the pages of one series, or of several, compare with the labelled windows."""

    windows: int
    found: int
    true_pages: int
    false_pages: int
    nab_points: float

    @classmethod
    def total(cls, parts: list["Paged"]) -> "Paged":
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def f1(self) -> float:
        return 2 * self.found / (self.windows + self.found + self.false_pages)

    @property
    def nab_score(self) -> float:
        """0 for a detector that never pages, and 100 for one that pages at the start of each window."""
        return 100 * (self.nab_points + self.windows) / (2 * self.windows)


def read_collections(data: Path) -> Collections:
    return {
        path.stem: [
            series.dropna(subset="value") for _, series in pd.read_parquet(path).groupby("series", sort=False)
        ]
        for path in sorted(data.glob("metrics/*.parquet"))
    }


def _nab_weight(widths_past_end: float) -> float:
    """NAB's scaled sigmoid: near 1 at a window's start, 0 at its end, and -1 long after."""
    return -1.0 if widths_past_end > 3 else 2 / (1 + np.exp(5 * widths_past_end)) - 1


def compare(series: pd.DataFrame, pages: list[int]) -> Paged:
    """`pages` are the positions of the rows that paged, in order."""
    labels, judged = series["window"].to_numpy(), series["judged"].to_numpy()
    places = [np.flatnonzero(labels == label) for label in pd.unique(labels[labels >= 0])]
    spans = {labels[rows[0]]: (rows[-1], len(rows)) for rows in places}
    credit = {label: -1.0 for label, (end, _) in spans.items() if judged[end]}
    found, costs, pages = set(), [], [page for page in pages if judged[page]]
    for page in pages:
        if (label := labels[page]) < 0:
            end, width = max((span for span in spans.values() if span[0] < page), default=(-np.inf, 1))
            costs.append(_FALSE_PAGE_COST * _nab_weight((page - end) / max(width - 1, 1)))
        elif label not in found:
            found.add(label)
            end, width = spans[label]
            credit[label] = _nab_weight((page - end - 1) / width) / _nab_weight(-1)
    points = sum(credit.values()) + sum(costs)
    return Paged(len(credit), len(found), len(pages) - len(costs), len(costs), points)


def page_all(members: list[pd.DataFrame], rate: float) -> list[Paged]:
    """Each series gets a new model. A page is the opening of an incident that is not a silence."""
    results = []
    for series in members:
        monitor = StreamMonitor(time="time", detector={"alarm_rate": rate}, drift=None)
        incidents = monitor.process(series[["time", "value"]]).incidents
        pages = [i["end_n"] - 1 for i in incidents if i["status"] != "closed" and i["kind"] != "silence"]
        results.append(compare(series, sorted(pages)))
    return results


def mean_f1(results: dict[str, list[Paged]], part: slice = slice(None)) -> float:
    return float(np.mean([Paged.total(each[part]).f1 for each in results.values()]))


def nab_scores(members: list[pd.DataFrame]) -> dict[float, float]:
    return {rate: Paged.total(page_all(members, rate)).nab_score for rate in _RATES}


def _quality(collections: Collections) -> Iterator[Row]:
    usual, strict = (
        {name: page_all(members, rate) for name, members in collections.items()}
        for rate in (DEFAULT_RATE, DEFAULT_RATE / 10)
    )
    for name, results in usual.items():
        total = Paged.total(results)
        counts = f"{total.found} of {total.windows} windows, {total.false_pages} false pages"
        yield Row(f"F1, {name}, {len(results)} series", f"{total.f1:.3f} ({counts})")
    yield Row("mean F1", f"{mean_f1(usual):.3f}", "0.65", mean_f1(usual) >= 0.65)
    even, odd = (mean_f1(usual, slice(first, None, 2)) for first in (0, 1))
    yield Row("mean F1 of the even-numbered series, and of the odd", f"{even:.3f}, {odd:.3f}")
    totals = [Paged.total([one for each in run.values() for one in each]) for run in (usual, strict)]
    many, few = (total.false_pages for total in totals)
    yield Row("false pages at 0.001, 0.0001", f"{many}, {few}", "a third", 3 * few <= many)
    low, high = (total.true_pages / (total.true_pages + total.false_pages) for total in totals)
    yield Row("share of pages that are true at 0.001, 0.0001", f"{low:.0%}, {high:.0%}", "rises", high > low)
    scores = nab_scores(collections["nab"])
    yield Row(
        f"NAB score at {', '.join(f'{rate:g}' for rate in scores)}",
        ", ".join(f"{score:.1f}" for score in scores.values()),
        "76 at best",
        max(scores.values()) >= 76,
    )


def _speed(members: list[pd.DataFrame], repeats: int) -> Iterator[Row]:
    tables = [series[["time", "value"]] for series in members]
    events = [
        table.assign(time=(table["time"] - pd.Timestamp(0)).dt.total_seconds()).to_dict("records")
        for table in tables
    ]

    def loop(stream: list[dict]) -> None:
        detector = LevelSetDetector(time="time")
        for x in stream:
            detector.score_one(x)
            detector.learn_one(x)

    def blocks(table: pd.DataFrame) -> None:
        LevelSetDetector(time="time").process_many(table)

    def monitor(table: pd.DataFrame) -> None:
        StreamMonitor(time="time").process(table)

    def microseconds(runs: list[Callable[[], object]]) -> float:
        runs[0]()  # It loads the compiled code.
        return median_seconds(lambda: [run() for run in runs], repeats) / sum(map(len, tables)) * 1e6

    trees = microseconds([peers.half_space_trees(table[["value"]].to_numpy()) for table in tables])
    for run, inputs in (loop, events), (blocks, tables), (monitor, tables):
        ours = microseconds([partial(run, each) for each in inputs])
        case = f"NAB series, each from a new model, {run.__name__}: {ours:.2f} µs"
        yield at_least(f"{case}; HalfSpaceTrees {trees:.1f} µs", trees / ours, 10)


def measure(quick: bool = False, data: Path | None = None) -> Iterator[Row]:
    if data and (collections := read_collections(data)):
        yield from _quality(collections)
        yield from _speed(collections["nab"], 1 if quick else 3)


if __name__ == "__main__":
    print_table(measure(False, Path(sys.argv[1])))
