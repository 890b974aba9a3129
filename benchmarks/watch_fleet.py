"""`watch` on many warm keys, each with one event a tick: from JSON lines to files, checkpoints included."""

import os
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import orjson

from benchmarks import peers
from benchmarks.fleet import readings, warm_states
from benchmarks.harness import Row, at_least, print_table
from isoline.models.monitor import saved_models
from isoline.models.state import pack, unpack
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.watch.command import watch
from isoline.pipeline.watch.keys import Keys
from isoline.pipeline.write.encode import json_lines

_WINDOW, _CLOSING_TICK = 512, 30


class _Ticks(NamedTuple):
    seconds: np.ndarray
    cpu_seconds: np.ndarray
    peak_bytes: int
    swapped_out: int
    most_windows: int  # that closed on one tick


def measure(quick: bool = False) -> Iterator[Row]:
    shrink = 10 if quick else 1
    # Copies of one model refit on the same tick, as real keys do not. So there are many models.
    counts = {1: 500 // shrink, 8: 300 // shrink}
    states = {features: [*map(_in_step, warm_states(count, features))] for features, count in counts.items()}
    for features, target in (1, 2.5), (8, 2):
        keys = 10_000 // shrink
        found = _in_new_process(states[features], keys, features, 40 if quick else 200)
        run = peers.half_space_trees(np.random.default_rng(0).normal(size=(5 * keys, features)))
        start = time.process_time()
        trees = 1e6 / len(run()) * (time.process_time() - start)
        case, ours = (
            f"watch, {keys:,} warm keys of {features} features",
            found.cpu_seconds.mean() / keys * 1e6,
        )
        yield at_least(f"{case}: {ours:.1f} µs; HalfSpaceTrees {trees:.1f} µs", trees / ours, target)
        yield _slowest(case, found)
    keys = 100_000 // shrink
    found, case = _in_new_process(states[1], keys, 1, 40 if quick else 60), f"watch, {keys:,} warm keys"
    result = f"{found.peak_bytes / 1e9:.2f} GB, {found.swapped_out:,} swapped out"
    yield Row(f"{case}: peak memory", result, "5 GB, none", found.peak_bytes < 5e9 and not found.swapped_out)
    yield _slowest(case, found)


def _in_step(saved: bytes) -> bytes:
    """The worst case: the drift windows of all keys close on one tick, as when they began together."""
    state = unpack("KeyMonitor", saved)
    header = state["drift"]["header"]
    header["start"] = header["taken"] + _CLOSING_TICK - _WINDOW
    return pack("KeyMonitor", state)


def _slowest(case: str, found: _Ticks) -> Row:
    """By the wall clock, so that waiting for the disk counts."""
    median, worst = np.median(found.seconds), found.seconds.max()
    case += f": the slowest of {len(found.seconds)} ticks, one of which closes {found.most_windows:,} windows"
    return Row(case, f"{worst / median:.1f}× the median of {median:.2f} s", "3×", bool(worst <= 3 * median))


def _in_new_process(states: list[bytes], keys: int, features: int, ticks: int) -> _Ticks:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_watch_ticks, Path(folder), states, keys, features, ticks).result()


def _watch_ticks(folder: Path, states: list[bytes], keys: int, features: int, ticks: int) -> _Ticks:
    """A tick is written whenever `watch` comes back for more. The first two load models and are not timed."""
    names, rng = [f"host-{place:06}" for place in range(keys)], np.random.default_rng(1)
    (models := folder / "models").mkdir()
    for place, state in enumerate(states):
        (folder / str(place)).write_bytes(state)
    for place, key in enumerate(names):
        os.link(folder / str(place % len(states)), models / saved_models.file_name(key))
    (path := folder / "events.jsonl").touch()
    job = {"source": {"path": str(path)}, "key": "key", "time": "t", "start_from": str(models)}
    spans = []

    def stops() -> Iterator[bool]:
        yield False  # It opens the file.
        for minute in range(ticks + 2):
            table = readings(names, np.array([minute]), features, rng)
            with path.open("ab") as file:
                file.write(json_lines(table.combine_chunks().to_batches()[0]))
            start = np.array([time.perf_counter(), time.process_time()])
            yield False
            # Before it knows of many keys, watch takes several steps to read a tick.
            yield from [False] * 8 * (minute == 0)
            spans.append([time.perf_counter(), time.process_time()] - start)
        yield True

    with mock.patch.object(Keys, "_unload", autospec=True, side_effect=Keys._unload) as unload:
        summary = watch(make_job(job | {"output": {"path": str(folder / "out")}}), False, stops().__next__)
    if summary["rows_scored"] != keys * (ticks + 2):
        raise RuntimeError("a tick was not read in one step, so its time is wrong")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds, cpu_seconds = np.array(spans[2:]).T
    with (folder / "out" / "drift-00000.jsonl").open("rb") as file:
        windows = Counter(orjson.loads(line)["time"] for line in file)
    return _Ticks(seconds, cpu_seconds, peak, unload.call_count, max(windows.values(), default=0))


if __name__ == "__main__":
    print_table(measure("--quick" in sys.argv))
