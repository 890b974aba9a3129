"""`isoline backtest`, and its file of known incidents."""

import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from isoline.pipeline.cli.main import app
from isoline.pipeline.errors import JobError
from isoline.pipeline.read.known import read_known
from tests.pipeline.helpers import job_for, records, write
from tests.watch.services import Prometheus, Receiver

START = datetime(2026, 1, 5, tzinfo=UTC)
JOB = "source: {path: a.csv}\nkey: [host, metric]\ntime: time\n"
KNOWN = "key,start,end\nb|cpu,2026-01-06 09:20,2026-01-06 09:40\ngone|cpu,2026-01-06,2026-01-06\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def history():
    noise = np.random.default_rng(0).normal(size=(3000, 2)).round(3)
    noise[2000:2020, 1] += 30
    return [
        {"time": START + timedelta(minutes=i), "host": host, "metric": "cpu", "value": value}
        for i, values in enumerate(noise.tolist())
        for host, value in zip("ab", values, strict=True)
    ]


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def micros(text):
    return round(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 10**6)


def test_a_backtest_finds_the_known_incident_and_sends_and_saves_nothing():
    write("a.csv", history())
    with Receiver() as hook:
        pagers = f"output: {{webhook: {{url: '{hook.url}'}}, alertmanager: {{url: '{hook.url}'}}}}\n"
        write("job.yaml", JOB + pagers + "save_models: models\ndetector: {alarm_rate: 0.002}\n")
        shown = command("backtest", "job.yaml", "--known", write("known.csv", KNOWN))
        assert not hook.requests
    result = json.loads(Path("out/backtest/summary.json").read_text())["backtest"]
    rates = {rate["alarm_rate"]: rate for rate in result["rates"]}
    assert (result["known"], rates[result["recommended"]]["found"], len(rates)) == (1, 1, 7)
    assert f"alarm_rate: {result['recommended']:g}" in shown
    assert "false pages a week" in shown
    assert "1 of 2 known incidents are not counted" in shown
    assert "known.csv, row 3" in shown
    assert 'id="backtest"' in Path("out/backtest/report.html").read_text("utf-8")
    assert ([path.name for path in Path("out").iterdir()], Path("models").exists()) == (["backtest"], False)

    command("run", write("plain.yaml", JOB + "detector: {alarm_rate: 0.002}\n"))
    opened = [record for record in records("out", "incidents") if record["status"] == "open"]
    assert len(opened) == rates[0.002]["pages"]
    assert {"key": "b|cpu", "host": "b", "metric": "cpu"} in [
        {name: record[name] for name in ("key", "host", "metric")} for record in opened
    ]


def test_a_backtest_reads_the_history_of_prometheus():
    fault = (int(time.time()) - 3 * 3600) // 60 * 60

    def load(at):
        return np.random.default_rng(at).normal() + 40 * (fault <= at < fault + 900)

    with Prometheus([({"job": "api", "host": "a"}, load)]) as server:
        write("job.yaml", f"source: {{prometheus: {{url: '{server.url}', query: load, history: 2d}}}}\n")
        assert "Prometheus (not opened)" in command("check", "job.yaml")
        assert not server.requests
        known = [{"key": '{job="api",host="a"}', "start": fault, "end": fault + 900}]
        command("backtest", "job.yaml", "--known", write("known.jsonl", known), "--out", "here")
    result = json.loads(Path("here/summary.json").read_text())["backtest"]
    assert (result["weeks"], result["rates"][2]["found"]) == (pytest.approx(2 / 7, rel=0.01), 1)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (JOB + "detector: null\n", "no alarm rate to try"),
        (JOB + "label: y\nclassifier: {}\n", "classifier: a backtest tries alarm rates"),
        ("source: {kafka: {servers: a, topic: b}}\n", "a backtest reads history"),
        ("source: {path: a.csv}\n", "--known: .* set time"),
        (JOB, "--known: no file matches known.csv"),
    ],
)
def test_a_job_that_cannot_be_backtested_says_why(job, message):
    with pytest.raises(JobError, match=message):
        command("backtest", write("job.yaml", job), "--known", "known.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k.csv", "key,start,end\na|cpu,2026-01-13T10:00Z,2026-01-13T11:00Z\n"),
        ("k.csv", "Outages\n\n Start ;END;Key;why\n13.01.2026 11:00;13.01.2026 12:00; a|cpu ;disk\n"),
        ("k.csv", "metric,host,start,end\ncpu,a,1768298400,1768302000\n"),
        ("k.jsonl", '{"key": "a|cpu", "start": 1768298400000, "end": "2026-01-13 12:00"}\n'),
    ],
)
def test_forms_of_the_known_file(name, text):
    job = job_for("a.csv", key=["host", "metric"], detector={"timezone": "Europe/Paris"})
    known = [*read_known(write(name, text), job).values()]
    assert known == [("a|cpu", micros("2026-01-13T10:00"), micros("2026-01-13T11:00"))]


def test_no_key_is_any_key_no_end_is_a_moment_and_a_date_is_a_whole_day():
    path = write("k.csv", "key,start,end\n,2026-01-13 10:00,\n007,2026-01-13,2026-01-13\n")
    assert [*read_known(path, job_for("a.csv")).values()] == [
        (None, micros("2026-01-13T10:00"), micros("2026-01-13T10:00")),
        ("007", micros("2026-01-13"), micros("2026-01-14") - 1),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("key,from,to\na,2026-01-13,2026-01-14\n", "needs the columns key, start and end, but has key, from"),
        ("key,start,end\n", "has no incidents"),
        ("key,start,end\na,2026-01-13,2026-01-14\nb,2026-01-13,soon\n", "row 3: end: 'soon' is not a time"),
        ("key,start,end\na,2026-01-13 10:00,2026-01-13 09:00\n", "row 2: it ends before it starts"),
        ("key,start,end\na,01/02/2026,01/03/2026\n", "'01/02/2026' is ambiguous"),
        ("key,start,end\na,45353.4,45353.5\n", "'45353.4' is ambiguous"),
    ],
)
def test_a_known_file_that_cannot_be_trusted_is_refused(text, message):
    with pytest.raises(JobError, match=message):
        read_known(write("k.csv", text), job_for("a.csv"))
