"""`isoline watch` as a user runs it: throughput, latency and memory. Events have 8 features."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from river import anomaly, preprocessing

from benchmarks.harness import Row, median_seconds, print_table
from isoline.pipeline.write.encode import json_lines

ISOLINE = str(Path(sys.executable).with_name("isoline"))
FEATURES = tuple("abcdefgh")
BLOCK = 100_000


def measure(quick: bool = False) -> list[Row]:
    shrink = 10 if quick else 1
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return [
            *_throughput(folder, 3_000_000 // shrink),
            _latency(folder, 500 // shrink),
            _memory_in_rows(folder, 10_000_000 // shrink),
        ]


def events(start: int, count: int, keys: int = 1) -> pa.RecordBatch:
    numbers = np.arange(start, start + count)
    values = np.random.default_rng(start).normal(size=(len(FEATURES), count)).round(4)
    columns = {"machine": pa.array(numbers % keys).cast(pa.string()), "t": 1_700_000_000 + numbers}
    return pa.record_batch(columns | dict(zip(FEATURES, values, strict=True)))


def _write(path: Path, count: int, keys: int = 1) -> None:
    with path.open("wb") as file:
        for start in range(0, count, BLOCK):
            file.write(json_lines(events(start, min(BLOCK, count - start), keys)))


@contextmanager
def _watching(folder: Path, path: Path | str, *flags: str, **more: Any) -> Iterator[tuple[Any, Path]]:
    """A running `watch` and its output folder. It is ready on entry, and has ended well on exit."""
    out = Path(tempfile.mkdtemp(dir=folder))
    job: Any = {"source": {"path": str(path)}, "key": "machine", "time": "t"} | more
    job["output"] = job.get("output", {}) | {"path": str(out)}
    (folder / "job.yaml").write_text(json.dumps(job))
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with psutil.Popen([ISOLINE, "watch", folder / "job.yaml", *flags], **pipes) as process:
        try:
            process.stderr.readline()
            yield process, out
        finally:
            if not flags and path != "-":
                process.terminate()
            said = process.communicate()[1]
    if process.returncode:
        raise RuntimeError(said.decode())


def _events_a_second(folder: Path, path: Path, count: int, repeats: int = 3, **more: Any) -> float:
    def run() -> None:
        with _watching(folder, path, "--until-end", **more):
            pass

    return count / median_seconds(run, repeats, time.perf_counter)


def _throughput(folder: Path, count: int) -> Iterator[Row]:
    path = folder / "events.jsonl"
    _write(path, 20_000)
    _events_a_second(folder, path, 1, 1)  # compiles

    def plain_loop() -> None:
        model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
        for line in path.read_text().splitlines():
            event = json.loads(line)
            del event["machine"], event["t"]
            model.score_one(event)
            model.learn_one(event)

    peer = 20_000 / median_seconds(plain_loop)
    _write(path, count)
    rate = _events_a_second(folder, path, count)
    case = f"watch: {count:,} JSON events, start-up included"
    yield Row(f"{case}, 1 key", f"{rate:,.0f} a second", "100,000", rate >= 100_000)
    ratio = f"{rate / peer:.1f}× ({peer:,.0f} a second)"
    yield Row("watch: against json.loads, MinMaxScaler and HalfSpaceTrees", ratio, "5×", rate >= 5 * peer)
    rate = _events_a_second(folder, path, count, 1, output={"scores": True})
    yield Row(f"{case}, 1 key, every score written", f"{rate:,.0f} a second")
    _write(path, count, 100)
    yield Row(f"{case}, 100 keys", f"{_events_a_second(folder, path, count, 1):,.0f} a second")


def _latency(folder: Path, count: int) -> Row:
    """From appending a line until its score is in the output, with refits and checkpoints in between."""
    path, seconds = folder / "slow.jsonl", []
    path.touch()
    more = {"output": {"scores": True}, "checkpoint": {"every": 1}}
    with _watching(folder, path, **more) as (process, out), path.open("ab", buffering=0) as file:
        scores = out / "scores-00000.jsonl"
        for line in json_lines(events(0, count)).splitlines(keepends=True):
            time.sleep(0.017)
            size, start = scores.stat().st_size, time.perf_counter()
            file.write(line)
            while scores.stat().st_size == size and process.poll() is None:
                time.sleep(0.0005)
            seconds.append(time.perf_counter() - start)
    result = f"median {1e3 * statistics.median(seconds):.0f} ms, worst {1e3 * max(seconds):.0f} ms"
    return Row(f"watch: answer to each of {count} slow events", result, "100 ms", max(seconds) < 0.1)


def _memory_in_rows(folder: Path, count: int) -> Row:
    sizes = []
    with _watching(folder, "-") as (process, _):
        for start in range(0, count, BLOCK):
            process.stdin.write(json_lines(events(start, BLOCK)))
            sizes.append(process.memory_info().rss / 1e6)
    tenth = len(sizes) // 10
    early, late = max(sizes[tenth : 2 * tenth]), max(sizes[-tenth:])
    result = f"{early:.0f} MB after a fifth, {late:.0f} MB at the end"
    return Row(
        f"watch: memory over {count:,} events on standard input", result, "flat (5%)", late < 1.05 * early
    )


if __name__ == "__main__":
    print_table(measure())
