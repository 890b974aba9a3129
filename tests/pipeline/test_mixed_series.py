"""Several series in one column are never mixed into one model without a word."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

from isoline.pipeline.cli.starter import starter_job
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import load_job
from isoline.pipeline.read import mixed_series
from isoline.pipeline.read.survey import survey
from isoline.pipeline.watch.command import watch
from tests.pipeline.helpers import job_for, write

START = 1_700_000_000


def metrics(steps=60, hosts=3, offset=0, order=("time", "host", "metric")):
    rng = np.random.default_rng(0)
    rows = [
        {"time": START + 60 * step + offset * host, "state": f"s{rng.integers(5)}"}
        | {"host": f"h{host}", "unit": unit, "metric": metric, "value": round(rng.normal(), 3)}
        for step, host, (metric, unit) in product(
            range(steps), range(hosts), [("cpu", "pct"), ("disk", "pct"), ("net", "bytes")]
        )
    ]
    return sorted(rows, key=lambda row: [row[name] for name in order])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize("features", [None, ["value"]])
def test_the_message_names_the_column_and_both_ways_on_work(tmp_path, name, features):
    path = write(tmp_path / name, metrics())
    with pytest.raises(
        JobError, match=r"in metric, .* set key: \[host, metric\].* set ignore: \[metric\]"
    ) as stop:
        survey(job_for(path, key="host", features=features))
    assert "use --key host --key metric. " in stop.value.with_flags
    for way in {"key": ["host", "metric"]}, {"key": "host", "ignore": ["metric"]}:
        assert survey(job_for(path, features=features, **way)).layout.features == ("value",)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_watch_refuses_them_too(tmp_path, name):
    path, output = write(tmp_path / name, metrics(steps=12)), {"path": str(tmp_path / "out")}
    with pytest.raises(JobError, match=r"set key: \[host, metric\]"):
        watch(job_for(path, key="host", output=output), True, lambda: False)
    summary = watch(job_for(path, key=["host", "metric"], output=output), True, lambda: False)
    assert (summary["keys"], summary["rows_scored"]) == (9, 108)


def test_with_no_key_every_separating_column_is_named(tmp_path):
    with pytest.raises(JobError, match=r"share a time .* set key: \[host, metric\]"):
        survey(job_for(write(tmp_path / "a.csv", metrics()), key=None))


def test_series_that_follow_one_another_are_found_beyond_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(mixed_series, "_ROWS_COMPARED", 2000)
    path = write(tmp_path / "a.csv", metrics(steps=7000, hosts=1, order=("metric", "time")))
    with pytest.raises(JobError, match=r"key: \[host, metric\]"):
        survey(job_for(path, key="host"))


@pytest.mark.parametrize("per_second", [2, 20, 300])
@pytest.mark.parametrize("shops", [3, 50, 1000])
def test_transactions_of_one_second_are_no_series(tmp_path, per_second, shops):
    rng = np.random.default_rng(0)
    rows = [
        {
            "time": START + i // per_second,
            "order": f"o{i}",
            "shop": f"s{rng.integers(shops)}",
            "amount": i % 7 / 2,
        }
        for i in range(3000)
    ]
    assert survey(job_for(write(tmp_path / "a.csv", rows), key=None)).layout.features == ("amount",)


def test_the_time_of_day_beside_a_date_is_no_series(tmp_path):
    rows = [
        {"time": f"2024-03-{d}", "clock": f"{h}:00", "x": h / 2} for d in range(10, 30) for h in range(24)
    ]
    assert survey(job_for(write(tmp_path / "a.csv", rows), key=None)).layout.features == ("x",)


@pytest.mark.parametrize(
    ("rows", "key"),
    [
        (metrics(), ("host", "metric")),
        (metrics(offset=7), ("host", "metric")),
        (metrics(order=("metric", "host", "time")), ("host", "metric")),
        ([row for row in metrics() if row["metric"] == "cpu"], "host"),
        ([row for row in metrics(hosts=1) if row["metric"] == "cpu"], None),
        ([{"time": START + i // 4, "sensor_id": 7 - i % 4, "x": i / 3 % 1} for i in range(200)], "sensor_id"),
    ],
    ids=["in step", "each host on its own clock", "one after another", "one metric", "one series", "ids"],
)
def test_init_writes_the_key(tmp_path, rows, key):
    text = starter_job({"path": write(tmp_path / "a.csv", rows)})
    job = load_job(Path(write(tmp_path / "job.yaml", text)))
    assert job.key == key
    assert survey(job).layout.features in (("value",), ("x",))
