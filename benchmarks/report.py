"""The time, memory and size of `isoline report`, each in a new process, after a scan of generated data."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Row, print_table
from benchmarks.report_data import pumps

ISOLINE = str(Path(sys.executable).with_name("isoline"))
MOST_BYTES = 10_000_000
KEYED = ["--key", "pump", "--time", "time", "--label", "fault"]
# A child's peak memory starts at its parent's, so a small process comes between.
_LAUNCH = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def measure(quick: bool = False) -> list[Row]:
    rows = []
    for case, table, flags in _cases(100 if quick else 1):
        with tempfile.TemporaryDirectory() as folder:
            data, out = f"{folder}/events.parquet", f"{folder}/out"
            pq.write_table(table, data)
            scan_seconds, _ = _run("scan", data, "--out", out, "--no-report", *flags)
            runs = sorted(_run("report", out) for _ in range(3))
            (seconds, memory), size = runs[1], os.path.getsize(f"{out}/report.html")
        result = f"{size / 1e6:.1f} MB, {seconds:.1f} s, {memory / 1e6:.0f} MB of memory"
        result += f" (the scan: {scan_seconds:.0f} s)"
        rows.append(Row(f"report: {len(table):,} rows, {case}", result, "under 10 MB", size < MOST_BYTES))
    return rows


def _cases(shrink: int) -> Iterator[tuple[str, pa.Table, list[str]]]:
    yield "1 key", pumps(1, 10_000_000 // shrink), KEYED
    yield "1,000 keys" if shrink == 1 else "10 keys", pumps(1000 // shrink, 1000), KEYED
    # The most there is to draw: many keys, each with many features and many incidents.
    table = pumps(200, 5000 // min(shrink, 10))
    for number, column in enumerate(np.random.default_rng(1).normal(size=(12, len(table)))):
        table = table.append_column(f"sensor_{number}", pa.array(column))
    yield "200 keys, 16 features, 5% alarms", table, [*KEYED, "--alarm-rate", "0.05"]


def _run(*arguments: str) -> tuple[float, int]:
    """The seconds and the peak bytes of a command."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCH, ISOLINE, *arguments], check=True, capture_output=True
    )
    return time.perf_counter() - start, int(done.stdout.split()[-1]) * (
        1 if sys.platform == "darwin" else 1024
    )


if __name__ == "__main__":
    print_table(measure())
