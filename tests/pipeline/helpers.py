"""Small files, and ways to read and run them."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from isoline.models.events.cells import distinct
from isoline.pipeline.beam.run import run_job
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.read.files import read_part
from isoline.pipeline.read.survey import survey


def make_events(count=60, spike_at=None):
    """Two machines, seven hours apart, so that days above 12 soon tell day from month."""
    rng = np.random.default_rng(0)
    start = datetime(2024, 3, 1, tzinfo=UTC)
    events = [
        {
            "time": start + timedelta(hours=7 * i, seconds=i),
            "machine": ("007", "7")[i % 2],
            "temp": round(rng.normal(20, 3), 2),
            "flow rate": round(rng.normal(1500, 100), 1),
        }
        for i in range(count)
    ]
    if spike_at is not None:
        events[spike_at]["temp"] = 500.0
    return events


def csv_text(events, delimiter=",", time=datetime.isoformat, number=str):
    def cell(value):
        return (
            time(value)
            if isinstance(value, datetime)
            else number(value)
            if isinstance(value, float)
            else value
        )

    lines = [events[0], *(map(cell, event.values()) for event in events)]
    return "".join(delimiter.join(map(str, line)) + "\n" for line in lines)


def jsonl_text(events):
    return "".join(json.dumps(event, default=datetime.isoformat) + "\n" for event in events)


def write(path, content):
    """Text and bytes as they are, and events in the format that the name says."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list) and path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(content), path)
        return str(path)
    if isinstance(content, list):
        content = csv_text(content) if path.suffix == ".csv" else jsonl_text(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def job_for(path, source=None, **settings):
    roles = {"key": "machine", "time": "time"}
    return make_job({"source": {"path": path, **(source or {})}} | roles | settings)


def read(path, source=None, places=False, **settings):
    """The events and the rejected rows that a job's reader gives."""
    found = survey(job_for(path, source, **settings))
    events, rejected = [], []
    for part in found.parts:
        for chunk in read_part(part, found.source, found.layout.wanted):
            batch, unusable = found.layout.events(chunk)
            if "machine" in batch.schema.names:  # as the key that it gives
                keys, codes = distinct(batch["machine"])
                at = batch.schema.get_field_index("machine")
                batch = batch.set_column(
                    at, "machine", pa.array([keys[code] or None for code in codes], pa.string())
                )
            events += (batch if places else batch.drop_columns(["_source", "_row"])).to_pylist()
            rejected += unusable
    return events, rejected


def run(path, out, flags=(), output=None, **settings):
    return run_job(job_for(path, output={"path": str(out), **(output or {})}, **settings), flags)


def records(out, kind):
    paths = sorted(Path(out).glob(f"{kind}-*"))
    assert paths
    if paths[0].suffix == ".parquet":
        return [record for path in paths for record in pq.read_table(path).to_pylist()]
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def isoline(*arguments, **options):
    """The command, in a process of its own."""
    command = [sys.executable, "-m", "isoline", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
