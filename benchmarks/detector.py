"""The detector's speed, latency and memory, beside its peers: `python -m benchmarks.detector [DATA]`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from river import datasets
from sklearn.svm import OneClassSVM

from benchmarks import peers
from benchmarks.harness import Row, at_least, median_seconds, print_table
from benchmarks.quality import shuffled
from isoline import L2Drift, LevelSetDetector
from isoline.kernels import fit_svm
from tests.streams import as_dicts, normal

_FIRST_SCORE = """import time, river.base, river.anomaly
start = time.perf_counter()
from isoline import LevelSetDetector
detector = LevelSetDetector()
for i in range(65):
    x = {"a": i % 7, "b": i * i % 11}
    detector.score_one(x)
    detector.learn_one(x)
print(time.perf_counter() - start)"""


def microseconds(prepare: peers.Prepare, X: np.ndarray, repeats: int = 3) -> float:
    return median_seconds(prepare(X), repeats) / len(X) * 1e6


def _against_peers(shrink: int) -> Iterator[Row]:
    X = normal(1_000_000 // shrink)
    theirs = {name: microseconds(peer, X[: 3000 // shrink + 300]) for name, peer in peers.PER_EVENT.items()}
    trees = theirs["river HalfSpaceTrees"] = microseconds(peers.half_space_trees, X[: len(X) // 10])
    loop = microseconds(peers.isoline_loop, X[: len(X) // 10], 7)
    yield at_least(f"loop, 100,000 rows: {loop:.2f} µs; HalfSpaceTrees {trees:.1f} µs", trees / loop, 10)
    fastest = min(theirs, key=theirs.get)
    yield at_least(f"the same against the fastest peer, {fastest}", theirs[fastest] / loop, 2)
    early, early_trees = (microseconds(p, X[:2000], 7) for p in (peers.isoline_loop, peers.half_space_trees))
    yield at_least(f"loop, first 2,000 rows: {early:.1f} µs", early_trees / early, 2)
    blocks = microseconds(peers.isoline_blocks, X, 5)
    yield at_least(f"process_many, 1 million rows: {blocks:.2f} µs", trees / blocks, 40)
    batch, size = min(
        (microseconds(lambda rows, size=size: peers.nystroem_sgd(rows, size), X[: len(X) // 4]), size)
        for size in (1024, 4096, 16384, 65536)
    )
    yield at_least(f"the same against SGDOneClassSVM, batches of {size:,}: {batch:.2f} µs", batch / blocks, 2)
    for size, target in ((1024, 1), (8192, 2)):
        fourier, exact = (
            median_seconds(peers.isoline_blocks(X, reservoir_size=size, fourier_features=count))
            for count in (256, 0)
        )
        yield at_least(
            f"Fourier stage against exact, reservoir {size:,}, refits included", exact / fourier, target
        )


def _fourier_scoring(shrink: int) -> Row:
    X, seconds = normal(200_000 // shrink), []
    for count in (256, 0):
        detector = LevelSetDetector(reservoir_size=8192, fourier_features=count)
        detector.learn_many(X)
        seconds.append(median_seconds(lambda detector=detector: detector.score_many(X)))
    return Row("the same at 8,192, scoring alone", f"{seconds[1] / seconds[0]:.1f}×")


def _other_streams(shrink: int) -> Iterator[Row]:
    rows, rng = 100_000 // shrink, np.random.default_rng(1)
    streams = {f"normal, {d} features": normal(rows, d) for d in (1, 32, 128)}
    streams["10% of cells missing"] = np.where(rng.random((rows, 8)) < 0.1, np.nan, normal(rows))
    streams["bursts, 5% of rows"] = normal(rows) + 9 * (np.arange(rows) % 2000 >= 1900)[:, None] * normal(
        rows, 8, 1
    )
    streams["1,000 rows"] = normal(1000)
    for name, X in streams.items():
        trees = microseconds(peers.half_space_trees, X[:20_000])
        loop, blocks = microseconds(peers.isoline_loop, X), microseconds(peers.isoline_blocks, X)
        yield Row(
            name, f"loop {loop:.1f} µs ({trees / loop:.1f}×), blocks {blocks:.2f} µs ({trees / blocks:.0f}×)"
        )


def _real_tables(shrink: int, data: Path | None) -> Iterator[Row]:
    """Whole tables, shuffled as for their quality figures. Shuttle comes with river, and keeps its order."""
    tables = {"Shuttle": np.array([list(x.values()) for x, _ in datasets.Shuttle()], float)}
    if data:
        tables |= {name: shuffled(data / f"adbench/{name}.npz")[0] for name in ("cover", "http")}
    for name, whole in tables.items():
        X = whole[: len(whole) // shrink]
        trees = microseconds(peers.half_space_trees, X[:20_000])
        for form, prepare, target in ("loop", peers.isoline_loop, 10), ("blocks", peers.isoline_blocks, 30):
            ours = microseconds(prepare, X)
            case = f"{name}, {len(X):,} rows, {form}: {ours:.2f} µs; HalfSpaceTrees {trees:.1f} µs"
            yield at_least(case, trees / ours, target)


def _solver() -> Iterator[Row]:
    X, sigma, nu = normal(2048), 1.2, 0.5
    renewed = np.r_[normal(256, seed=1), X[256:]]
    oracle = OneClassSVM(nu=nu, gamma=1 / (2 * sigma**2))
    libsvm, fit = median_seconds(lambda: oracle.fit(X), 7), fit_svm(X, sigma=sigma, nu=nu)
    error = np.abs(fit(X) - oracle.score_samples(X) / oracle.offset_).max()
    cold = median_seconds(lambda: fit_svm(X, sigma=sigma, nu=nu), 15)
    warm = median_seconds(lambda: fit_svm(renewed, sigma=sigma, nu=nu, warm_start=fit), 15)
    yield at_least(
        f"cold fit of 2,048 points: {cold * 1e3:.1f} ms, within {error:.4f} of libsvm", libsvm / cold, 8
    )
    yield at_least(f"warm refit, an eighth of the points new: {warm * 1e3:.1f} ms", libsvm / warm, 15)


def _each(call: Callable[[dict], object], events: list[dict]) -> str:
    return f"{median_seconds(lambda: [call(x) for x in events]) / len(events) * 1e6:.1f} µs"


def _single_calls(shrink: int) -> Iterator[Row]:
    events, detector, pauses = as_dicts(normal(200_000 // shrink)), LevelSetDetector(), []
    for x in events:
        start = time.perf_counter_ns()
        detector.score_one(x)
        detector.learn_one(x)
        pauses.append(time.perf_counter_ns() - start)
    median, rare, worst = np.quantile(pauses, [0.5, 0.999, 1]) / 1000
    yield Row(
        "latency of one event: median, 99.9%, worst", f"{median:.1f} µs, {rare:.1f} µs, {worst / 1000:.1f} ms"
    )
    yield Row("explain_one", _each(detector.explain_one, events[:2000]))
    yield Row("L2Drift.update", _each(L2Drift().update, events))
    saved = detector.to_bytes()
    save, load = median_seconds(detector.to_bytes, 21), median_seconds(lambda: detector.from_bytes(saved), 21)
    yield Row("save, restore", f"{save * 1e3:.2f} ms, {load * 1e3:.2f} ms")

    exact, X = LevelSetDetector(fourier_features=0), normal(200_000 // shrink)
    exact.learn_many(X)
    # For each pair: a subtraction and a multiply-add a feature, and 15 operations for exp2 and the sum.
    operations = len(X) * exact.last_fit.support_size * (3 * X.shape[1] + 15)
    yield Row(
        "exact block scoring, float32",
        f"{operations / median_seconds(lambda: exact.score_many(X)) / 1e9:.0f} GFLOP/s",
    )


def _growth(shrink: int) -> Iterator[Row]:
    detector, seconds, sizes, memory = LevelSetDetector(), [], [], []
    empty = LevelSetDetector()  # It reaches the compiled code, which all models share.
    empty.learn_many(normal(1))
    for seed in range(100 // shrink):
        X = normal(100_000, seed=seed)
        seconds.append(median_seconds(lambda X=X: detector.process_many(X), 1))
        sizes.append(len(detector.to_bytes()))
        memory.append(detector._raw_memory_usage - empty._raw_memory_usage)
    ratio, flat = sum(seconds) / sum(seconds[: len(seconds) // 10]), memory[-1] < 1.25 * memory[0]
    yield Row("10 million rows against 1 million", f"{ratio:.1f}× the time", "at most 11×", ratio <= 11)
    yield Row(
        "model in memory after 100,000 and 10 million rows",
        f"{memory[0] // 1000} KB, {memory[-1] // 1000} KB",
        "flat",
        flat,
    )
    yield Row("largest saved state", f"{max(sizes) / 1000:.0f} KB", "under 100 KB", max(sizes) < 100_000)


def _start_up() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, *warm = (
            float(subprocess.check_output([sys.executable, "-c", _FIRST_SCORE], env=environment))
            for _ in range(4)
        )
    yield Row("first score, nothing compiled", f"{cold:.1f} s", "under 15 s", cold < 15)
    again = statistics.median(warm)
    yield Row(
        "first score in a later process, after importing river", f"{again:.2f} s", "under 1 s", again < 1
    )


def measure(quick: bool = False, data: Path | None = None) -> Iterator[Row]:
    shrink = 10 if quick else 1
    for compile_it in (peers.isoline_loop, peers.isoline_blocks):
        compile_it(normal(5000))()
    yield from _against_peers(shrink)
    yield from _real_tables(shrink, data)
    yield _fourier_scoring(shrink)
    yield from _solver()
    yield from _other_streams(shrink)
    yield from _single_calls(shrink)
    yield from _growth(shrink)
    yield from _start_up()


if __name__ == "__main__":
    print_table(measure(False, *map(Path, sys.argv[1:])))
