"""Batch jobs on a dask.distributed cluster of two worker processes."""

from pathlib import Path

import pytest
from distributed import LocalCluster

from isoline.transforms import Monitor
from tests.models.streams import SPEC, assert_same_records, machine_events, plain_records, shuffled
from tests.transforms.helpers import run

pytestmark = pytest.mark.integration


def test_a_batch_job_gives_the_records_of_a_plain_run(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))  # the workers import the test's sink
    events = machine_events(keys=6)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster:
        options = {"runner": "apache_beam.runners.dask.dask_runner.DaskRunner"}
        flags = [f"--dask_client_address={cluster.scheduler_address}", "--dask_npartitions=4"]
        records = run([*shuffled(events), {"machine": "m0"}], Monitor(**SPEC), flags=flags, **options)
        with records.result.client as client:
            tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert_same_records(records, plain_records(events, **SPEC))
    assert len(records["rejected"]) == 1
    assert len(tasks) == 2 and all(tasks.values())
