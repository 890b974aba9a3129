"""Detection quality and alarm rates: `python -m benchmarks.quality [DATA] [--no-peers]`.

DATA holds `adbench/*.npz`, `skab/` and `nab/` as docs/benchmarks.md describes. Without it, only generated
streams are measured.
"""

import argparse
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from benchmarks import peers
from benchmarks.harness import Row, print_table
from isoline import LevelSetDetector, StreamMonitor
from tests.streams import autoregressive, level_set_error, mixture, normal

INDEPENDENT = {1e-2: (0.75, 1.3), 1e-3: (0.75, 1.3), 1e-4: (0.5, 2)}
DEPENDENT = {1e-2: (0.5, 1.5), 1e-3: (0.5, 2)}
_VALVE_RATES = (0.1, 0.05, 0.03, 0.02, 0.01, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4, 1e-5)


def _rates(name: str, X: np.ndarray, bounds: dict[float, tuple[float, float]]) -> Row:
    scores = peers.isoline_blocks(X)()  # They do not depend on the alarm rate.
    ratios = {rate: np.mean(scores > -np.log10(rate)) / rate for rate in bounds}
    return Row(
        f"real / asked rate at {', '.join(f'{rate:g}' for rate in bounds)}: {name}",
        ", ".join(f"{ratio:.2f}" for ratio in ratios.values()),
        ", ".join(f"{low}–{high}" for low, high in bounds.values()),
        all(low <= ratios[rate] <= high for rate, (low, high) in bounds.items()),
    )


def _mostly_repeats(rows: int) -> np.ndarray:
    """Nine rows in ten are copies of 200 rows, a few of which are far more common than the rest."""
    rng, shares = np.random.default_rng(2), 1 / np.arange(1, 201)
    copies = normal(200, 4, 1)[rng.choice(200, rows, p=shares / shares.sum())]
    return np.where(rng.random((rows, 1)) < 0.9, copies, normal(rows, 4))


def _generated(rows: int) -> Iterator[Row]:
    yield _rates("normal, 8 features", normal(rows), INDEPENDENT)
    yield _rates("2-D mixture", mixture(rows), INDEPENDENT)
    yield _rates("Student's t(3), 4 features", np.random.default_rng(0).standard_t(3, (rows, 4)), INDEPENDENT)
    yield _rates("90% exact repeats, 4 features", _mostly_repeats(rows), INDEPENDENT)
    for phi in (0.9, 0.99):
        yield _rates(f"AR(1), φ = {phi}", autoregressive(phi, rows), DEPENDENT)
    short = {
        "normal": partial(normal, 3000, 8),
        "AR(1) 0.99": partial(autoregressive, 0.99, 3000, 8),
        "exponential": lambda seed: np.random.default_rng(seed).exponential(size=(3000, 1)),
        "noise on a slow walk": lambda seed: (
            normal(3000, 4, seed) + 0.05 * normal(3000, 4, seed + 99).cumsum(0)
        ),
    }
    ratios = [
        np.mean([LevelSetDetector().process_many(make(s)).alarm for s in range(50)]) / 1e-3
        for make in short.values()
    ]
    yield Row(
        f"real / asked rate at 0.001 in the first 3,000 rows: {', '.join(short)}",
        ", ".join(f"{r:.1f}" for r in ratios),
    )
    errors = []
    for seed in range(10):
        detector = LevelSetDetector(0.01)
        detector.learn_many(mixture(200_000, seed))
        errors.append(level_set_error(detector))
    result = f"mean {np.mean(errors):.3f}, worst {max(errors):.3f}"
    yield Row("error of the 99% level set, 10 streams", result, "at most 0.10", max(errors) <= 0.1)


def shuffled(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = np.load(path)
    order = np.random.default_rng(0).permutation(len(table["y"]))
    return table["X"][order].astype(float), table["y"][order]


def _judge(prepare: peers.Prepare, tables: list[tuple[np.ndarray, np.ndarray]], skip: int) -> np.ndarray:
    """Mean ROC-AUC, mean AP and mean µs an event."""
    results = []
    for X, y in tables:
        run, start = prepare(X), time.perf_counter()
        scores = run()
        cost = (time.perf_counter() - start) / len(X) * 1e6
        results.append(
            [metric(y[skip:], scores[skip:]) for metric in (roc_auc_score, average_precision_score)] + [cost]
        )
    return np.mean(results, axis=0)


def _at_least(case: str, value: float, target: float) -> Row:
    return Row(case, f"{value:.3f}", f"at least {target}", value >= target)


def _adbench(tables: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[Row]:
    default, exact, dirty = (
        _judge(partial(peers.isoline_blocks, **options), tables, 256)
        for options in ({}, {"fourier_features": 0}, {"contamination": 0.15})
    )
    yield _at_least("ADBench ROC-AUC", default[0], 0.79)
    yield _at_least("ADBench AP", default[1], 0.34)
    yield _at_least("ADBench AP, contamination=0.15", dirty[1], 0.40)
    loss = exact[0] - default[0]
    yield Row("ADBench ROC-AUC lost to the Fourier stage", f"{loss:.4f}", "at most 0.003", abs(loss) <= 0.003)
    changed, shares = 0, []
    for X, _ in tables:
        fast, slow = LevelSetDetector(), LevelSetDetector(fourier_features=0)
        changed += (fast.process_many(X).alarm != slow.process_many(X).alarm).sum()
        shares.append(fast.fourier_share)
    yield Row("ADBench alarms that it changes", str(changed), "at most 1 in 1,000", changed == 0)
    yield Row(
        "ADBench events that it settles",
        f"mean {np.mean(shares):.0%}, {min(shares):.0%} to {max(shares):.0%}",
    )


def _valves(data: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    frames = [pd.read_csv(path, sep=";") for path in sorted(data.glob("skab/valve1/*.csv"))]
    return [(frame.iloc[:, 1:9].to_numpy(), frame["anomaly"].to_numpy()) for frame in frames]


def valve_figures(data: Path) -> tuple[float, float]:
    """The mean ROC-AUC, and the F1 over all files' rows at the default alarm rate."""
    pairs = [(y[400:] > 0, peers.isoline_blocks(X)()[400:]) for X, y in _valves(data)]
    is_fault, scores = map(np.concatenate, zip(*pairs, strict=True))
    return np.mean([roc_auc_score(*pair) for pair in pairs]), f1_score(is_fault, scores > 3)


def _pooled_f1(valves: list[tuple[np.ndarray, np.ndarray]]) -> Row:
    """The best F1 over all files' rows, among the alarm rates at which at most 10% of normal rows alarm."""
    scores = np.concatenate([peers.isoline_blocks(X)()[400:] for X, _ in valves])
    is_fault = np.concatenate([y[400:] for _, y in valves]) > 0
    alarms = {rate: scores > -np.log10(rate) for rate in _VALVE_RATES}
    results = [(f1_score(is_fault, alarm), alarm[~is_fault].mean(), rate) for rate, alarm in alarms.items()]
    f1, share, rate = max((result for result in results if result[1] <= 0.1), default=results[-1])
    return Row(
        "SKAB valve1 pooled F1",
        f"{f1:.3f} at alarm_rate={rate:g}, with alarms on {share:.1%} of normal rows",
        "0.78, on at most 10%",
        f1 >= 0.78 and share <= 0.1,
    )


def _taxi(folder: Path) -> Row:
    job = yaml.safe_load((Path(__file__).parents[1] / "configs/nyc-taxi.yaml").read_text())
    records = StreamMonitor(time=job["time"], detector=job.get("detector", {})).process(
        pd.read_csv(folder / "nyc_taxi.csv")
    )
    spans = [pd.to_datetime([r["start"], r["end"]]) for r in records.incidents if r["status"] == "closed"]
    windows = [
        pd.to_datetime(w, utc=True) for w in json.loads((folder / "windows.json").read_text())["nyc_taxi.csv"]
    ]
    overlap = np.array([[start <= last and end >= first for first, last in windows] for start, end in spans])
    found, others = overlap.any(axis=0).sum(), (~overlap.any(axis=1)).sum()
    return Row(
        "NAB nyc_taxi: windows found, other incidents",
        f"{found} of 5, {others}",
        "4 or more, 10 or fewer",
        found >= 4 and others <= 10,
    )


def _public(data: Path, with_peers: bool) -> Iterator[Row]:
    whole = {path.stem: shuffled(path) for path in sorted(data.glob("adbench/*.npz"))}
    for name in ("cover", "http"):
        X, y = whole[name]
        yield _rates(f"normal rows of {name}", X[y == 0], INDEPENDENT)
    tables = [(X[:10_000], y[:10_000]) for X, y in whole.values()]
    yield from _adbench(tables)
    valves = _valves(data)
    yield _at_least("SKAB valve1 ROC-AUC", valve_figures(data)[0], 0.81)
    yield _pooled_f1(valves)
    clean = pd.read_csv(data / "skab/anomaly-free/anomaly-free.csv", sep=";").iloc[:, 1:9]
    share = LevelSetDetector(0.01).process_many(clean).alarm[1000:].mean()
    yield Row("SKAB anomaly-free: alarms at alarm_rate=0.01", f"{share:.1%}", "at most 5%", share <= 0.05)
    yield _taxi(data / "nab")
    others = peers.PER_EVENT | peers.IN_BATCHES if with_peers else {}
    for name, prepare in ({"Isoline": peers.isoline_loop} | others).items():
        (auc, ap, cost), valve = _judge(prepare, tables, 256), _judge(prepare, valves, 400)[0]
        yield Row(
            f"{name}: ADBench ROC-AUC, AP, SKAB ROC-AUC, cost",
            f"{auc:.3f}, {ap:.3f}, {valve:.3f}, {cost:.0f} µs",
        )


def measure(quick: bool = False, data: Path | None = None, with_peers: bool = True) -> Iterator[Row]:
    peers.isoline_loop(normal(5000))()
    yield from _generated(100_000 if quick else 1_000_000)
    if data:
        yield from _public(data, with_peers and not quick)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the folder of public data sets")
    parser.add_argument("--no-peers", dest="with_peers", action="store_false", help="they take minutes")
    print_table(measure(**vars(parser.parse_args())))
