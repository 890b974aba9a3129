"""Many keys on a Beam stream: `python -m benchmarks.beam_fleet [--quick]`.

Times are processor seconds for the whole pipeline, with defaults (drift included).
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import apache_beam as beam
import pyarrow as pa
from apache_beam.runners.direct.direct_userstate import DirectRuntimeState
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms.window import TimestampedValue

from benchmarks.beam import batches, monitor, run_batch
from benchmarks.harness import Row, print_table
from isoline.models.monitor.saved_models import file_name
from isoline.transforms import metrics

HISTORY = 3000  # events that each key has learned
TRAINED_KEYS = 100  # A larger fleet starts from copies of their models.


def tables(keys: int, ticks: int, features: int, first_tick: int = 0) -> list[pa.RecordBatch]:
    return [batch.select(range(2 + features)) for batch in batches(keys * ticks, keys, first_tick * keys)]


def train(folder: str, keys: int, features: int) -> None:
    run_batch(monitor(save_models=folder), lambda _: tables(TRAINED_KEYS, HISTORY, features))
    for k in range(TRAINED_KEYS, keys):
        os.link(*(Path(folder, file_name(f"machine{each}")) for each in (k % TRAINED_KEYS, k)))


def stream(keys: int, ticks: int, features: int, **options: Any) -> tuple[float, float]:
    """Events a second, and the bytes of state that each writes after the first tick, which loads the models.

    A tick has one event of every key, and the watermark passes it before the next arrives.
    """
    events = [event for table in tables(keys, ticks, features, HISTORY) for event in table.to_pylist()]
    script = TestStream()
    for start in range(0, len(events), keys):
        tick = events[start : start + keys]
        script.add_elements([TimestampedValue(event, event["t"]) for event in tick])
        script.advance_watermark_to(tick[0]["t"] + 1)
    written, encode = [], DirectRuntimeState._encode

    def counting(cell: Any, value: Any) -> bytes:
        data = encode(cell, value)
        written.append(len(data) * bool(scored))
        return data

    def note(output: Any) -> Any:
        scored.append(len(output.table))
        return counted(output)

    scored, counted, started = [], metrics.counted, time.process_time()
    with (
        mock.patch.object(DirectRuntimeState, "_encode", counting),
        mock.patch.object(metrics, "counted", note),
        beam.Pipeline("BundleBasedDirectRunner", argv=["--streaming"]) as pipeline,
    ):
        pipeline | script.advance_watermark_to_infinity() | monitor(**options)
    seconds = time.process_time() - started
    if sum(scored) != len(events):
        raise RuntimeError("the stream did not score every event")
    return len(events) / seconds, sum(written) / (len(events) - scored[0])


def measure(quick: bool = False) -> Iterator[Row]:
    """The run with 100 keys is long enough to write its models again."""
    sizes = ((100, 200, 8), (1000, 20, 1)) if quick else ((100, 2000, 8), (10_000, 100, 1))
    for keys, ticks, features in sizes:
        with tempfile.TemporaryDirectory() as models:
            train(models, keys, features)
            stream(2, 2, features, start_from=models)  # compiles, if nothing has yet
            rate, size = stream(keys, ticks, features, start_from=models)
        case = f"stream, {keys:,} warm keys of {features} feature(s), {ticks:,} ticks"
        yield Row(case, f"{rate:,.0f} events/s", "7,200", rate >= 7200)
        yield Row(f"{case}: state written", f"{size:,.0f} bytes an event", "1,000", size <= 1000)


if __name__ == "__main__":
    print_table(measure("--quick" in sys.argv))
