"""`watch` on many warm keys, each with one event a tick: from JSON lines to files, checkpoints included."""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks import peers
from benchmarks.fleet import readings, warm_states
from benchmarks.harness import Row, at_least, print_table
from isoline.models.monitor import saved_models
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.watch.command import watch
from isoline.pipeline.watch.keys import Keys
from isoline.pipeline.write.encode import json_lines


class _Ticks(NamedTuple):
    seconds: np.ndarray
    cpu_seconds: np.ndarray
    peak_bytes: int
    swapped_out: int


def measure(quick: bool = False) -> Iterator[Row]:
    shrink = 10 if quick else 1
    for features, target in (1, 2.5), (8, 2):
        keys = 10_000 // shrink
        ours = _in_new_process(keys, features, 400 // shrink).cpu_seconds.mean() / keys * 1e6
        run = peers.half_space_trees(np.random.default_rng(0).normal(size=(5 * keys, features)))
        start = time.process_time()
        trees = 1e6 / len(run()) * (time.process_time() - start)
        case = (
            f"watch, {keys:,} warm keys of {features} features: {ours:.1f} µs; HalfSpaceTrees {trees:.1f} µs"
        )
        yield at_least(case, trees / ours, target)
    keys = 100_000 // shrink
    found, case = _in_new_process(keys, 1, 400 // shrink), f"watch, {keys:,} warm keys"
    result = f"{found.peak_bytes / 1e9:.2f} GB, {found.swapped_out:,} swapped out"
    yield Row(f"{case}: peak memory", result, "5 GB, none", found.peak_bytes < 5e9 and not found.swapped_out)
    median, worst = np.median(found.seconds), found.seconds.max()
    result = f"{worst / median:.1f}× the median of {median:.2f} s"
    yield Row(f"{case}: the slowest of {len(found.seconds)} ticks", result, "3×", bool(worst <= 3 * median))


def _in_new_process(keys: int, features: int, ticks: int) -> _Ticks:
    # Copies of one model refit on the same tick, as real keys do not. So there are many models.
    states = warm_states(min(keys // 20, 1000), features)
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
    return _Ticks(seconds, cpu_seconds, peak, unload.call_count)


if __name__ == "__main__":
    print_table(measure("--quick" in sys.argv))
