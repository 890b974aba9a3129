"""`isoline run` on files, as a whole command in a new process, beside Beam's own anomaly transform."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import Row, print_table
from isoline.pipeline.write.encode import json_lines

FEATURES = 8
GROUP_ROWS = 250_000


class Run(NamedTuple):
    seconds: float
    peak_bytes: int


def write_events(path: Path, rows: int, keys: int) -> int:
    """Write noise, a second apart, with a random key each. Returns its size as Arrow columns."""
    rng = np.random.default_rng(0)
    names = pa.array([f"machine-{key}" for key in range(keys)])

    def batch(start: int) -> pa.RecordBatch:
        size = min(GROUP_ROWS, rows - start)
        times = pa.array((1_700_000_000 + np.arange(start, start + size)) * 10**6, pa.timestamp("us", "UTC"))
        columns = {"time": times, "key": names.take(rng.integers(keys, size=size))}
        return pa.record_batch(columns | {f"x{j}": rng.normal(size=size) for j in range(FEATURES)})

    schema, size = batch(rows - 1).schema, 0
    writers = {".parquet": pq.ParquetWriter, ".csv": pyarrow.csv.CSVWriter}
    with writers[path.suffix](path, schema) if path.suffix in writers else path.open("wb") as writer:
        for start in range(0, rows, GROUP_ROWS):
            events = batch(start)
            writer.write(events if path.suffix in writers else json_lines(events))
            size += events.nbytes
    return size


def run_job(path: Path, rows: int, workers: int = 1, repeats: int = 1) -> Run:
    """One worker is held to one core."""
    job, out = path.with_name("job.yaml"), path.with_name("out")
    settings = {"source": {"path": str(path)}, "key": "key", "time": "time", "output": {"path": str(out)}}
    job.write_bytes(orjson.dumps(settings))
    command = [sys.executable, "-m", "isoline", "run", str(job), f"--direct_num_workers={workers}"]
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(process.pid, sorted(os.sched_getaffinity(0))[:workers])
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        runs.append(
            Run(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        )
        if process.returncode or orjson.loads((out / "summary.json").read_bytes())["rows_scored"] != rows:
            raise RuntimeError(f"{' '.join(command)} did not score every row")
    return Run(statistics.median(run.seconds for run in runs), max(run.peak_bytes for run in runs))


def zscore_events_per_second(events: int) -> float:
    """Beam's AnomalyDetection with ZScore, which takes one feature, on rows that are already in memory."""
    import apache_beam as beam
    from apache_beam.ml.anomaly.detectors.zscore import ZScore
    from apache_beam.ml.anomaly.transforms import AnomalyDetection
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    rows = [beam.Row(x0=value) for value in np.random.default_rng(0).normal(size=events).tolist()]
    pipeline = beam.Pipeline(FnApiRunner(), argv=[])
    source = pipeline | beam.Create([0]) | beam.FlatMap(lambda _: rows).with_output_types(beam.Row)
    source | AnomalyDetection(ZScore(features=["x0"]))
    start = time.perf_counter()
    pipeline.run().wait_until_finish()
    return events / (time.perf_counter() - start)


def measure(quick: bool = False) -> list[Row]:
    rows, repeats = (200_000, 1) if quick else (5_000_000, 3)
    peer = statistics.median(zscore_events_per_second(rows // 100) for _ in range(repeats))
    table = [Row("Beam AnomalyDetection with ZScore, 1 feature", f"{peer:,.0f} events/s")]
    with tempfile.TemporaryDirectory() as folder:

        def timed(suffix: str, rows: int, keys: int, workers: int = 1, repeats: int = 1) -> tuple[Run, int]:
            path = Path(folder, "events" + suffix)
            size = write_events(path, rows, keys)
            run = run_job(path, rows, workers, repeats)
            path.unlink()
            return run, size

        timed(".parquet", 5000, 1)  # compiles, if nothing has yet
        parquet = {keys: timed(".parquet", rows, keys, repeats=repeats) for keys in (1, 100)}
        for keys, (run, size) in parquet.items():
            case, speed = f"`isoline run`, {rows:,} Parquet rows, {keys} key(s)", rows / run.seconds
            result = f"{speed:,.0f} events/s, {speed / peer:.1f}× ZScore"
            table.append(Row(case, result, "20×", speed >= 20 * peer))
            most = 3 * size + 500e6
            result, target = f"{run.peak_bytes / 1e6:,.0f} MB", f"{most / 1e6:,.0f} MB"
            table.append(Row(f"{case}: peak memory", result, target, run.peak_bytes <= most))
        base = parquet[100][0].seconds
        for suffix, name in (".csv", "CSV"), (".jsonl", "JSON Lines"):
            ratio = timed(suffix, rows, 100)[0].seconds / base
            table.append(Row(f"the same from {name}, 100 keys", f"{ratio:.2f}× the time", "2×", ratio <= 2))
        gain = base / timed(".parquet", rows, 100, workers=2, repeats=repeats)[0].seconds
        table.append(Row("100 keys, two worker processes", f"{gain:.2f}× one worker", "1.5×", gain >= 1.5))
        tenth = timed(".parquet", rows // 10, 100)[0].seconds
        growth = {
            f"10× the rows ({rows // 10:,} to {rows:,}), 100 keys": base / tenth,
            f"10× the keys (100 to 1,000), {rows // 10:,} rows": timed(".parquet", rows // 10, 1000)[
                0
            ].seconds
            / tenth,
        }
        table += [Row(case, f"{ratio:.1f}× the time", "11×", ratio <= 11) for case, ratio in growth.items()]
    return table


if __name__ == "__main__":
    print_table(measure("--quick" in sys.argv))
