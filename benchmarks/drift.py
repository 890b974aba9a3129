"""L2Drift: accuracy, false alarms, power and cost, then its delay beside the peers'.

    python -m benchmarks.drift [DATA]

DATA is a folder with adbench/*.npz, skab/ and nab/; without it only generated streams are used.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import default_rng

from benchmarks.drift_peers import compare_with_peers
from benchmarks.drift_streams import CHANGES, autoregressive, gaussian_l2, usual
from benchmarks.harness import Row, median_seconds, print_table
from isoline import L2Drift, LevelSetDetector
from isoline.models.drift.fleet import update_keys
from isoline.models.events.rows import Rows

WINDOW = 512


def _mean_l2(window: int, before: np.ndarray, after: np.ndarray, shift: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation of `l2` over full windows, against a pinned reference."""
    rng = default_rng(0)
    detector = L2Drift(window).pin(rng.multivariate_normal(0 * shift, before, 20_000))
    windows = detector.update_many(rng.multivariate_normal(shift, after, 100_000))
    distances = [w.l2 for w in windows if not w.early]
    return float(np.mean(distances)), float(np.std(distances))


def accuracy() -> Iterator[Row]:
    for d in 1, 2, 8:
        same, first = np.eye(d), np.eye(d)[0]
        cases = [(same, same, 0.5 * first), (same, same, np.ones(d)), (same, 2.25 * same, 0 * first)]
        if d > 1:
            link = 0.9 * (np.outer(first, same[1]) + np.outer(same[1], first))
            cases.append((same + link, same - link, 0 * first))
        error = max(abs(_mean_l2(WINDOW, *case)[0] / gaussian_l2(*case) - 1) for case in cases)
        yield Row(
            f"l2 against the closed form, {d} features, worst change", f"{error:.1%}", "10%", error <= 0.1
        )
        (small, spread), (large, _) = (_mean_l2(window, *cases[0]) for window in (256, 4096))
        result = f"{small:.3f} ± {spread:.3f} and {large:.3f}"
        case = f"l2 of a shift of 0.5, {d} features, windows of 256 and 4,096"
        yield Row(case, result, "equal", abs(small - large) < spread)


def _flagged(streams: Iterable[np.ndarray], rate: float) -> float:
    """The share of windows flagged, as a multiple of `rate`."""
    verdicts = [w.drift for rows in streams for w in L2Drift(false_alarm_rate=rate).update_many(rows)]
    return float(np.mean(verdicts)) / rate


def false_alarms(streams: int, data: Path | None) -> Iterator[Row]:
    """On many short streams, since a young reference is the hard case."""
    n = 11 * WINDOW
    independent: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
        "normal": lambda rng: usual(rng, n),
        "one normal feature": lambda rng: rng.normal(size=(n, 1)),
        "Student's t, 2 degrees": lambda rng: rng.standard_t(2, (n, 8)),
        "lognormal": lambda rng: np.exp(2 * usual(rng, n)),
        "counts with a mean of 0.2": lambda rng: rng.poisson(0.2, (n, 8)),
    }
    dependent = {f"AR(1) {phi}": partial(autoregressive, n=n, phi=phi) for phi in (0.5, 0.9, 0.99)}
    for kinds, least, most in (independent, 0.4, 1.2), (dependent, 0, 2):
        for name, draw in kinds.items():
            ratio = _flagged((draw(default_rng(seed)) for seed in range(streams)), 0.01)
            yield Row(
                f"false verdicts over the asked 0.01, {name}",
                f"{ratio:.2f}",
                f"{least} to {most}",
                least <= ratio <= most,
            )
    ratio = _flagged((usual(default_rng(seed), 200 * WINDOW) for seed in range(streams // 2)), 0.001)
    yield Row(
        "false verdicts over the asked 0.001, long normal streams",
        f"{ratio:.2f}",
        "0.4 to 1.2",
        0.4 <= ratio <= 1.2,
    )
    if data is not None:
        ratios = {}
        for path in sorted(data.glob("adbench/*.npz")):
            table = np.load(path)["X"]
            orders = (default_rng(seed).permutation(len(table))[:n] for seed in range(streams // 2))
            ratios[path.stem] = _flagged((table[order] for order in orders), 0.01)
        worst, mean = max(ratios, key=ratios.__getitem__), float(np.mean([*ratios.values()]))
        result = f"{mean:.2f}; highest {ratios[worst]:.2f} ({worst})"
        yield Row(
            "false verdicts over the asked 0.01, shuffled ADBench tables",
            result,
            "0.4 to 1.2",
            0.4 <= mean <= 1.2,
        )


def sensors(data: Path) -> Iterator[Row]:
    for path in sorted([*data.glob("skab/anomaly-free/*.csv"), *data.glob("nab/*.csv")]):
        table = pd.read_csv(path, sep=None, engine="python").select_dtypes("number")
        verdicts = sum(w.drift for w in L2Drift().update_many(table))
        yield Row(f"verdicts on {path.name}", f"{verdicts} in {len(table) // WINDOW} windows' worth of rows")


def power(trials: int) -> Iterator[Row]:
    """The change comes at a random row of the second to fifth window."""
    for name, (draw, moved) in list(CHANGES.items())[:5]:
        within, least = (64, 1.0) if "jumps" in name else (2 * WINDOW, 0.9)
        found, named = [], []
        for seed in range(trials):
            rng = default_rng(seed)
            detector = L2Drift()
            if any(w.drift for w in detector.update_many(usual(rng, rng.integers(WINDOW, 5 * WINDOW)))):
                continue
            verdicts = [w for w in detector.update_many(draw(rng, within)) if w.drift]
            found.append(bool(verdicts))
            if verdicts and moved:
                named.append(set(list(verdicts[0].contributions)[: len(moved)]) == moved)
        result = f"{np.mean(found):.1%}" + (f", named first in {np.mean(named):.1%}" if moved else "")
        met = bool(np.mean(found) >= least and np.mean(named or 1) >= 0.9)
        yield Row(f"flagged within {within:,} events: {name}", result, f"{least:.0%}", met)


def cost(n: int) -> Iterator[Row]:
    for d in 1, 8, 32, 128:
        rows = default_rng(0).normal(size=(n if d <= 8 else n // 4, d))
        L2Drift().update_many(rows[:2000])
        LevelSetDetector().process_many(rows[:2000])
        ours = median_seconds(lambda rows=rows: L2Drift().update_many(rows))
        ratio = ours / median_seconds(lambda rows=rows: LevelSetDetector().process_many(rows))
        result = f"{ours / len(rows) * 1e6:.3f} µs an event, {ratio:.2f} of process_many"
        yield Row(f"update_many, {d} features", result, "0.33", ratio <= 1 / 3)
    detector = L2Drift()
    detector.update_many(usual(default_rng(0), 5000))
    saved = detector.to_bytes()
    seconds = median_seconds(lambda: L2Drift.from_bytes(detector.to_bytes()), 101)
    yield Row("save and restore, 8 features", f"{seconds * 1e6:.0f} µs, {len(saved) / 1000:.1f} KB")


def fleet(keys: int, ticks: int = 1100) -> Iterator[Row]:
    """Keys that start together and get one event each a tick. Fits and the ends of windows are included."""
    for d in 1, 8:
        rng, names, template, starts = default_rng(0), tuple("abcdefgh"[:d]), L2Drift(), np.arange(keys + 1)
        template.blank().update_many(Rows(names, rng.normal(size=(1100, d))))
        making = median_seconds(lambda template=template: [template.blank() for _ in range(keys)]) / keys
        tracemalloc.start()
        models = [template.blank() for _ in range(keys)]
        update_keys(models, Rows(names, rng.normal(size=(keys, d))), starts)
        size = tracemalloc.get_traced_memory()[0] / keys
        tracemalloc.stop()
        seconds = []
        for _ in range(ticks):
            rows, start = Rows(names, rng.normal(size=(keys, d))), time.process_time()
            update_keys(models, rows, starts)
            seconds.append((time.process_time() - start) / keys * 1e6)
        mean, case = float(np.mean(seconds)), f"{keys:,} keys of {d} features"
        result = f"{mean:.2f} µs an event; median tick {np.median(seconds):.2f}, worst {max(seconds):.1f}"
        yield Row(f"{case}: time", result, "2 µs", mean <= 2)
        result = f"{size / 1024:.1f} KB; a new model takes {making * 1e6:.0f} µs"
        yield Row(f"{case}: memory of one", result, *(("8 KB", size <= 8192) if d == 1 else ()))


def _rows(quick: bool, data: Path | None) -> Iterator[Row]:
    yield from accuracy()
    yield from false_alarms(100 if quick else 1000, data)
    if data is not None:
        yield from sensors(data)
    yield from power(50 if quick else 500)
    yield from cost(100_000 if quick else 1_000_000)
    yield from fleet(1000 if quick else 10_000)
    yield from compare_with_peers(quick)


def measure(quick: bool = False, data: Path | None = None) -> list[Row]:
    return list(_rows(quick, data))


if __name__ == "__main__":
    print_table(_rows(False, Path(sys.argv[1]) if len(sys.argv) > 1 else None))
