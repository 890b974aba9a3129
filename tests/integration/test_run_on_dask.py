"""`isoline run` on a dask.distributed cluster of two worker processes."""

import pytest
from distributed import LocalCluster

from tests.pipeline.helpers import csv_text, isoline, make_events, records, run, write

pytestmark = pytest.mark.integration


def test_a_job_file_gives_the_records_of_a_local_run(tmp_path):
    events = make_events(1400, spike_at=900)
    write(tmp_path / "in/1.csv", csv_text(events[:700]) + "cut short\n")
    write(tmp_path / "in/2.parquet", events[700:])
    job = f"source: {{path: {tmp_path}/in}}\nkey: machine\ntime: time\noutput: {{path: dask, scores: true}}\n"
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster:
        flags = ["--runner=DaskRunner", f"--dask_client_address={cluster.scheduler_address}"]
        result = isoline("run", write(tmp_path / "job.yaml", job), *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    run(str(tmp_path / "in"), tmp_path / "local", output={"scores": True})
    for kind in "scores", "alarms", "incidents", "drift", "fits", "rejected":
        found, expected = (sorted(map(str, records(tmp_path / out, kind))) for out in ("dask", "local"))
        assert found == expected
