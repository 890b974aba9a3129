"""The shape of live data: many keys, each with one event a tick. Defaults, with drift on."""

import gc
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import peers
from benchmarks.harness import Row, at_least, print_table
from isoline import StreamMonitor
from isoline.models.monitor.key_monitor import KeyMonitor

_DAY, _WEEK = 1440, 7 * 1440
_MONDAY = 1_767_571_200  # minute 0
_NOW = 2 * _DAY  # the minute at which the warm-up ends


def readings(keys: list[str], minutes: np.ndarray, features: int, rng: np.random.Generator) -> pa.Table:
    """Every key at every minute: a daily cycle that is lower for two days a week, with noise."""
    minute = np.repeat(_NOW + minutes, len(keys))
    level = (100 + 40 * np.sin(2 * np.pi * minute / _DAY)) * np.where(minute % _WEEK >= 5 * _DAY, 0.7, 1)
    values = {f"x{j}": level + rng.normal(0, 3, len(minute)) for j in range(features)}
    return pa.table({"key": keys * len(minutes), "t": _MONDAY + 60 * minute, **values})


def warm_states(count: int, features: int) -> list[bytes]:
    """Models of two to three weeks. Their ages differ, so each tick has its share of refits and windows."""
    monitor, rng = StreamMonitor(key="key", time="t"), np.random.default_rng(0)
    for place, age in enumerate(rng.integers(2 * _WEEK, 3 * _WEEK, count)):
        monitor.process(readings([str(place)], np.arange(-age, 0), features, rng))
    return [each.to_bytes() for each in monitor.monitors.values()]


def _warm_fleet(states: list[bytes], keys: int, features: int, ticks: int) -> dict[str, float]:
    """Run it in a new process, where no freed memory hides what the models take."""
    rng, names = np.random.default_rng(1), [f"host-{place:06}" for place in range(keys)]
    StreamMonitor(key="key", time="t").process(readings(names[:2], np.arange(3000), features, rng))
    tables = (readings(names, np.array([minute]), features, rng) for minute in range(ticks))
    monitor, before = StreamMonitor(key="key", time="t"), psutil.Process().memory_info().rss
    for place, key in enumerate(names):
        state = KeyMonitor.from_bytes(states[place % len(states)]).get_state()
        monitor.monitors[key] = KeyMonitor.restore(monitor.spec, state | {"key": key})
    monitor.process(next(tables))
    seconds: dict[str, list[float]] = {"tables": [], "dicts": []}
    for tick, table in enumerate(tables):
        form, events = ("dicts", table.to_pylist()) if tick % 2 else ("tables", table)
        start = time.process_time()
        monitor.process(events)
        seconds[form].append(time.process_time() - start)
    gc.collect()
    size = (psutil.Process().memory_info().rss - before) / keys
    return {form: np.mean(each) / keys * 1e6 for form, each in seconds.items()} | {"bytes": size}


def _ticks(keys: int, features: int, target: float) -> Iterator[Row]:
    states = warm_states(keys // 50, features)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        found = process.submit(_warm_fleet, states, keys, features, 200).result()
    run = peers.half_space_trees(np.random.default_rng(0).normal(size=(5 * keys, features)))
    start = time.process_time()
    events = len(run())
    trees = (time.process_time() - start) / events * 1e6
    for form in "tables", "dicts":
        case = f"StreamMonitor, {keys:,} warm keys, {features}-feature, as {form}: {found[form]:.1f} µs"
        yield at_least(f"{case}; HalfSpaceTrees {trees:.1f} µs", trees / found[form], target)
    case, size = f"memory of a warm {features}-feature key", found["bytes"] / 1000
    yield Row(case, f"{size:.0f} KB", *(("40 KB", size <= 40) if features == 1 else ()))


def _scan(keys: int, rows: int, target: float) -> Row:
    table = readings(
        [f"host-{place:06}" for place in range(keys)], np.arange(rows), 1, np.random.default_rng(0)
    )
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(table, path := Path(folder, "fleet.parquet"))
        command = [sys.executable, "-m", "isoline", "scan", path, "--key", "key", "--time", "t"]
        start = time.perf_counter()
        subprocess.run([*command, "--out", Path(folder, "out")], check=True, capture_output=True)
        seconds = time.perf_counter() - start
    return Row(f"scan, {keys:,} keys × {rows} rows", f"{seconds:.1f} s", f"{target} s", seconds <= target)


def measure(quick: bool = False) -> Iterator[Row]:
    shrink = 20 if quick else 1
    yield from _ticks(10_000 // shrink, 1, 2.5)
    yield from _ticks(10_000 // shrink, 8, 2)
    yield _scan(100_000 // shrink, 1, 7.6)
    yield _scan(20_000 // shrink, 100, 12.8)


if __name__ == "__main__":
    print_table(measure("--quick" in sys.argv))
