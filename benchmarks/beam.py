"""The Beam transform beside Beam's own AnomalyDetection: `python -m benchmarks.beam`.

Times cover building and running the whole pipeline, with defaults (drift included) and 8 features.
"""

import multiprocessing
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.ml.anomaly.detectors.zscore import ZScore
from apache_beam.ml.anomaly.transforms import AnomalyDetection

from benchmarks.harness import Row, median_seconds, print_table
from isoline.transforms import Monitor

FEATURES = [f"x{j}" for j in range(8)]
BATCH_ROWS = 2**16

_INPUT: list[Any] = []  # read in place by the pipeline, so that neither side pays for serialising it


def batches(rows: int, keys: int, first: int = 0) -> Iterator[pa.RecordBatch]:
    """Keys take turns, and each has one event a second."""
    rng, names = np.random.default_rng(first), pa.array([f"machine{k}" for k in range(keys)])
    for start in range(first, first + rows, BATCH_ROWS):
        index = np.arange(start, min(start + BATCH_ROWS, first + rows))
        columns = dict(zip(FEATURES, rng.normal(size=(len(FEATURES), len(index))), strict=True))
        yield pa.record_batch(
            {"key": names.take(index % keys), "t": 1_700_000_000 + index // keys, **columns}
        )


def dicts(rows: int, keys: int, first: int = 0) -> list[dict[str, Any]]:
    return [event for batch in batches(rows, keys, first) for event in batch.to_pylist()]


def keyed_rows(events: Iterable[dict[str, Any]]) -> list[tuple[str, beam.Row]]:
    return [(event["key"], beam.Row(**{name: event[name] for name in FEATURES})) for event in events]


def monitor(**options: Any) -> Monitor:
    return Monitor(key="key", time="t", **options)


def read_input(_: Any) -> Iterable[Any]:
    return _INPUT


def run_batch(transform: beam.PTransform, read: Callable[[Any], Iterable[Any]] = read_input) -> None:
    with beam.Pipeline("FnApiRunner") as pipeline:
        element = Any if isinstance(transform, Monitor) else tuple[str, beam.Row]
        pipeline | beam.Impulse() | beam.FlatMap(read).with_output_types(element) | transform


def batch_rate(elements: list[Any], make: Callable[[], beam.PTransform], repeats: int) -> float:
    _INPUT[:] = elements
    return len(elements) / median_seconds(lambda: run_batch(make()), repeats)


def arrow_seconds(rows: int, keys: int, repeats: int) -> float:
    return median_seconds(lambda: run_batch(monitor(), lambda _: batches(rows, keys)), repeats)


def peak_megabytes(rows: int, keys: int) -> float:
    """Call this in a new process. Linux only."""
    arrow_seconds(rows, keys, 1)
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def ratio_row(case: str, ours: float, peer: float, target: int) -> Row:
    result = f"{ours:,.0f} events/s, {ours / peer:.1f}× the peer's {peer:,.0f}"
    return Row(case, result, f"{target}×", ours >= target * peer)


def dict_rows(scale: int, repeats: int) -> Iterator[Row]:
    for keys in 1, 100:
        events = dicts(100_000 * scale, keys)
        peer_input = keyed_rows(events[: 5000 * scale])
        peer = batch_rate(peer_input, lambda: AnomalyDetection(ZScore(features=FEATURES[:1])), repeats)
        case = f"`Monitor`, {len(events):,} dicts, keys: {keys}; peer: ZScore on one feature"
        yield ratio_row(case, batch_rate(events, monitor, repeats), peer, 5)
    _INPUT.clear()


def scaling_rows(scale: int, repeats: int) -> Iterator[Row]:
    rows, keys = 50_000 * scale, 10 * scale
    for case, small, large in (
        (f"{rows:,} to {10 * rows:,} Arrow rows, one key", (rows, 1), (10 * rows, 1)),
        (f"{keys:,} to {10 * keys:,} keys of 500 rows", (500 * keys, keys), (5000 * keys, 10 * keys)),
    ):
        before, after = arrow_seconds(*small, repeats), arrow_seconds(*large, 1)
        result = f"{before:.2f} s to {after:.2f} s, {after / before:.1f}×"
        yield Row(f"`Monitor`, {case}", result, "at most 11×", after <= 11 * before)
    for keys in 1, 100:
        size = sum(batch.nbytes for batch in batches(10 * rows, keys)) / 1e6
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = process.submit(peak_megabytes, 10 * rows, keys).result()
        case = f"`Monitor`, peak memory, {10 * rows:,} rows ({size:,.0f} MB), keys: {keys}"
        yield Row(case, f"{peak:,.0f} MB", f"{3 * size + 500:,.0f} MB", peak <= 3 * size + 500)


def measure(quick: bool = False) -> list[Row]:
    scale, repeats = (1, 1) if quick else (10, 3)
    arrow_seconds(20_000, 2, 1)  # compiles
    return [row for part in (dict_rows, scaling_rows) for row in part(scale, repeats)]


if __name__ == "__main__":
    print_table(measure())
