"""The commands, as a user types them."""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numba
import pytest
from typer.testing import CliRunner

from isoline.pipeline.cli.compiling import NOTICE, CompileNotice
from isoline.pipeline.cli.main import app
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import load_job
from isoline.pipeline.watch.command import watch
from tests.pipeline.helpers import csv_text, isoline, make_events, records, run, write

EVENTS = make_events(600, spike_at=500)
JOB = "source: {path: a.csv}\nkey: machine\ntime: time\noutput: {path: out, scores: true}\n"


@pytest.fixture(autouse=True)
def in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.csv", EVENTS)


def command(*arguments):
    """In this process, which has imported Beam already."""
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_help_and_version_import_nothing_heavy():
    for flag, answer in ("--help", "scan"), ("--version", f"isoline {version('isoline')}"):
        result = isoline(flag, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        assert answer in result.stdout
        assert not re.search(r"\| +(numpy|pyarrow|apache_beam|river|pydantic)\n", result.stderr)


def test_a_mistake_is_one_line_and_a_failure():
    result = isoline("run", write("job.yaml", JOB + "detector: {alarmrate: 1}"))
    message = "isoline: job.yaml: detector.alarmrate: unknown setting; did you mean 'alarm_rate'?\n"
    assert (result.returncode, result.stdout, result.stderr) == (2, "", message)


def test_two_worker_processes_give_the_records_of_one():
    result = isoline("run", write("job.yaml", JOB), "--direct_num_workers=2")
    assert (result.returncode, result.stderr) == (0, "")
    assert "600 in, 600 scored" in result.stdout
    run("a.csv", "one", output={"scores": True})
    assert len([*Path("out").glob("scores-*")]) == 2
    for kind in "scores", "alarms", "incidents", "fits":
        assert sorted(map(str, records("out", kind))) == sorted(map(str, records("one", kind)))


def test_a_fault_in_a_worker_process_is_one_line():
    write("a.csv", csv_text(EVENTS * 20).encode() + b"\xff\n")
    result = isoline("run", write("job.yaml", JOB), "--direct_num_workers=2")
    assert result.returncode == 2
    assert re.fullmatch(
        r"isoline: a\.csv: this is not utf-8 text: set source\.encoding.*utf-16\n", result.stderr
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar():
    ours, theirs = os.openpty()
    arguments = [sys.executable, "-m", "isoline", "run", write("job.yaml", JOB)]
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while more := terminal.read(65536):
                shown += more
    assert b"Scored 600 of 600 rows" in shown


def test_scan_writes_a_report_and_points_at_doubtful_features():
    write(
        "a.csv",
        [event | {"line": i, "anomaly": int(i == 500)} for i, event in enumerate(EVENTS)],
    )
    shown = command("scan", "a.csv", "--out", "here", "--key", "Machine", "--ignore", "flow rate")
    assert "Features   temp, line, anomaly" in shown
    assert "time (times)" in shown
    assert "flow rate (ignored)" in shown
    assert "line looks like a row counter" in shown
    assert "anomaly looks like a label" in shown
    assert Path("here/report.html").stat().st_size > 0


def test_scan_names_flags_where_a_job_would_name_settings():
    write("b.csv", "time,x\n01/02/2024,1\n")
    with pytest.raises(JobError, match="set --time-format to day-first or month-first"):
        command("scan", "b.csv", "--time", "time")
    with pytest.raises(JobError, match=r"^--key: b\.csv has no column 'k'"):
        command("scan", "b.csv", "--key", "k")
    assert "every row fell in warm-up" in command(
        "scan", "b.csv", "--time", "time", "--time-format", "day-first"
    )


def test_check_shows_the_columns_and_writes_nothing():
    assert "Features   temp, flow rate" in command("check", write("job.yaml", JOB))
    assert not Path("out").exists()
    with pytest.raises(JobError, match="did you mean 'temp'"):
        command("check", write("job.yaml", JOB + "features: [temps]"))


def test_check_reports_saved_models_and_a_checkpoint_that_would_be_refused():
    command("run", write("job.yaml", JOB + "save_models: models"))
    assert "ready" in command(
        "check", write("job.yaml", JOB + "start_from: models\ndetector: {alarm_rate: 0.01}")
    )
    with pytest.raises(JobError, match=r"start_from: .*detector\.lags"):
        command("check", write("job.yaml", JOB + "start_from: models\ndetector: {lags: 2}"))
    live = JOB.replace("path: out", "path: live")
    watch(load_job(Path(write("job.yaml", live))), True, lambda: False)
    assert "Checkpoint live" in command("check", write("job.yaml", live + "detector: {alarm_rate: 0.01}"))
    with pytest.raises(JobError, match=r"checkpoint .*detector\.lags"):
        command("check", write("job.yaml", live + "detector: {lags: 2}"))


def test_a_job_that_does_not_learn_scores_against_saved_models():
    command("run", write("job.yaml", JOB + "save_models: models"))
    assert records("out", "fits")
    command("run", write("job.yaml", JOB + "start_from: models\nlearn: false"))
    assert records("out", "fits") == []
    assert 502 in [alarm["row"] for alarm in records("out", "alarms")]


def test_drift_alone_against_a_training_set_with_no_time_column():
    write(
        "train.csv", [{name: e[name] for name in ("machine", "temp", "flow rate")} for e in make_events(4000)]
    )
    write("a.csv", [event | {"temp": event["temp"] + 6} for event in EVENTS])
    write("job.yaml", JOB + "detector: null\ndrift: {window: 100, reference: train.csv}")
    assert "Reference  2 key(s)" in command("check", "job.yaml")
    assert "Alarms" not in command("run", "job.yaml")
    assert {record["key"] for record in records("out", "drift") if record["drift"]} == {"007", "7"}
    assert records("out", "alarms") == []
    assert Path(command("report", "out").strip()).exists()


def test_scan_takes_several_keys_and_stops_where_one_is_missing():
    write("b.csv", [event | {"metric": metric} for event in EVENTS[:60] for metric in ("a", "b")])
    arguments = "scan", "b.csv", "--time", "time", "--no-report", "--scores", "--key", "machine"
    with pytest.raises(JobError, match=r"use --key machine --key metric\. .* add --ignore metric$"):
        command(*arguments)
    assert "4 of machine, metric" in command(*arguments, "--key", "metric")
    assert {(r["key"], r["machine"], r["metric"]) for r in records("out", "scores")} == {
        (f"{machine}|{metric}", machine, metric) for machine in ("007", "7") for metric in "ab"
    }


def test_compiling_is_announced_once_and_only_when_it_happens(capsys, monkeypatch):
    notices = CompileNotice(), CompileNotice()
    monkeypatch.setattr(CompileNotice, "is_shown", True)  # Silences the one that an earlier command left.
    for notice in notices:
        notice.is_shown = False
    first, second = numba.njit(lambda x: x + 1), numba.njit(lambda x: x + 2)
    with numba.core.event.install_listener("numba:compile", notices[0]):
        capsys.readouterr()
        first(1), second(1)
    assert capsys.readouterr().err == NOTICE + "\n"
    with numba.core.event.install_listener("numba:compile", notices[1]):
        first(2)
    assert capsys.readouterr().err == ""


def test_init_writes_a_job_that_runs_and_overwrites_none():
    odd = {"a: #b": 1.5, "no": 2.5, "1e3": 3.5, "é\n{x}": 4.5}
    write("my data.jsonl", [event | odd | {"row": i, "label": 0} for i, event in enumerate(EVENTS)])
    command("init", "my data.jsonl")
    job = load_job(Path("job.yaml"))
    assert (job.time, job.label, job.features) == ("time", "label", ("temp", "flow rate", *odd))
    assert job.key == "machine"
    assert "600 scored" in command("run", "job.yaml")
    with pytest.raises(JobError, match="File exists"):
        command("init", "a.csv")


def test_the_demo_job_leaves_its_label_out_of_the_features():
    shown = command("check", str(Path(__file__).parents[2] / "configs/shuttle.yaml"))
    assert "Features   f1, f2, f3, f4, f5, f6, f7, f8, f9\n" in shown
