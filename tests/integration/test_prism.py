"""Batch and streaming on Prism, Beam's portable runner. `install-runners.sh` builds it."""

import socket
import subprocess
from pathlib import Path

import apache_beam as beam
import grpc
import orjson
import pytest
from apache_beam.transforms.window import TimestampedValue

from isoline.transforms import Classify, Monitor
from tests.models.streams import SPEC, START, assert_same_records, machine_events, plain_records, shuffled
from tests.transforms import test_classify
from tests.transforms.helpers import out_of_order, run, script
from tests.transforms.test_fleets import GAPPY

pytestmark = pytest.mark.integration

PRISM = Path(__file__).parents[2] / ".tools" / f"prism-{beam.__version__}" / "prism"
EVENTS = machine_events(keys=3)


@pytest.fixture(scope="module")
def prism():
    with socket.create_server(("localhost", 0)) as probe:
        port = probe.getsockname()[1]
    # Started by hand, since PrismRunner would download it. It listens on loopback.
    with subprocess.Popen([PRISM, f"-job_port={port}", "-serve_http=false", "-log_level=warn"]) as server:
        try:
            with grpc.insecure_channel(f"localhost:{port}") as channel:
                grpc.channel_ready_future(channel).result(timeout=60)
            yield {
                "runner": "PortableRunner",
                "job_endpoint": f"localhost:{port}",
                "environment_type": "LOOPBACK",
            }
        finally:
            server.terminate()


def stream(steps):
    """Prism's TestStream needs a standard coder, so the events travel as JSON."""
    encoded = [([TimestampedValue(orjson.dumps(e), e["t"]) for e in events], mark) for events, mark in steps]
    return script(encoded, beam.coders.BytesCoder()) | beam.Map(lambda data: orjson.loads(data))


def test_a_batch_job_gives_the_records_of_a_plain_run(prism):
    assert_same_records(run(shuffled(EVENTS), Monitor(**SPEC), **prism), plain_records(EVENTS, **SPEC))


def test_an_out_of_order_stream_gives_the_batch_jobs_records(prism):
    records = run(stream(out_of_order(EVENTS)), Monitor(**SPEC), streaming=True, **prism)
    assert_same_records(records, plain_records(EVENTS, **SPEC))
    counts = [records.counter(name) for name in ("events", "alarms", "refits", "late")]
    assert counts == [len(EVENTS), len(records["alarms"]), len(records["fits"]), 0]


def test_late_events_a_full_buffer_and_expiry(prism):
    def at(*seconds):
        return [{"t": START + t, "x": 1.0} for t in seconds]

    steps = [(at(3, 1), START + 5), (at(2), START + 6), (at(*range(10, 20)), START + 500), (at(600), None)]
    monitor = Monitor(time="t", keep=["t"], max_buffer=8, idle_expiry=100)
    records = run(stream(steps), monitor, streaming=True, **prism)
    order = sorted((score["t"] - START, score["n"], score["late"]) for score in records["scores"])
    assert order == [
        (1, 1, False),
        (2, 3, True),
        (3, 2, False),
        *((t, t - 6, False) for t in range(10, 20)),
        (600, 1, False),
    ]
    assert (records.counter("late"), records.counter("released_early")) == (1, 6)


def test_silences_are_found_by_timers_and_the_end_of_the_stream_raises_none(prism):
    records = run(stream(out_of_order(GAPPY)), Monitor(**SPEC, key_groups=1), streaming=True, **prism)
    assert_same_records(records, plain_records(GAPPY, **SPEC))


def test_a_stream_is_classified_as_the_batch_is(prism):
    events, spec, kinds = test_classify.EVENTS, test_classify.SPEC, test_classify.KINDS
    records = run(stream(out_of_order(events)), Classify(**spec), kinds, streaming=True, **prism)
    assert_same_records(records, run(events, Classify(**spec), kinds), kinds)
