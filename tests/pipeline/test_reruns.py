"""A rerun never mixes with old results, deletes a stranger's file, or loses the last good run."""

import errno
import gzip

import pytest
from apache_beam.io.filesystems import FileSystems

from isoline.pipeline.beam import sinks
from isoline.pipeline.errors import JobError
from isoline.pipeline.write.folder import REPORT, OutputFolder
from tests.pipeline.helpers import csv_text, isoline, make_events, records, run, write

EVENTS = make_events(300, spike_at=250)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "a.csv", EVENTS)


@pytest.fixture
def out(tmp_path, data):
    """A folder with a finished run."""
    run(data, tmp_path / "out [1]", output={"scores": True})
    return tmp_path / "out [1]"


def test_a_rerun_leaves_its_own_files_and_the_user_s(tmp_path, data, out):
    OutputFolder(str(out)).add(REPORT, b"of the old run")
    theirs = {"notes.txt": b"1", "alarms-reviewed.jsonl": b"2", "alarms-00000.jsonl.bak": b"3"}
    for name, content in theirs.items():
        write(out / name, content)
    run(data, out, output={"format": "parquet"})
    run(data, tmp_path / "fresh", output={"format": "parquet"})
    assert contents(out).keys() == {*contents(tmp_path / "fresh"), *theirs}
    assert theirs.items() < contents(out).items()
    assert not [*(out / ".isoline").glob("run-*")]


@pytest.mark.parametrize("name", ["summary.json", "alarms-00000.jsonl", "scores.parquet", "keys-00000.jsonl"])
def test_a_stranger_s_file_with_one_of_our_names_stops_the_run(tmp_path, data, name):
    write(tmp_path / "out" / name, "mine")
    with pytest.raises(JobError, match=f"holds {name}, which no earlier run wrote"):
        run(data, tmp_path / "out")
    assert contents(tmp_path / "out") == {name: b"mine"}


def test_an_input_is_never_replaced(out):
    before = contents(out)
    with pytest.raises(JobError, match="is an input, and this run would replace it"):
        run(str(out / "scores-*"), out, key="key")
    assert contents(out) == before


def test_a_failed_run_leaves_the_last_good_one(tmp_path, data, out, monkeypatch):
    before = contents(out)
    torn = gzip.compress(csv_text(EVENTS * 30).encode())[:-9]
    with pytest.raises(JobError, match=r"^\S*torn\.csv\.gz: cannot be read as csv"):
        run(write(tmp_path / "torn.csv.gz", torn), out)
    with pytest.raises(JobError, match=r"none of 300 rows can be scored.*the key is missing"):
        run(write(tmp_path / "keyless.csv", [event | {"machine": ""} for event in EVENTS]), out)

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sinks.RecordFile, "close", full_disk)
    with pytest.raises(JobError, match="No space left on device"):
        run(data, out)
    assert contents(out) == before
    assert not [*(out / ".isoline").glob("run-*")]


def test_the_next_command_finishes_a_swap_that_was_cut_short(tmp_path, out, monkeypatch):
    rename, calls = FileSystems.rename, []

    def interrupted(old, new):
        calls.append(old)
        if len(calls) == 3:
            raise KeyboardInterrupt
        rename(old, new)

    monkeypatch.setattr(FileSystems, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(write(tmp_path / "b.csv", EVENTS[:200]), out)
    assert "summary.json" not in contents(out)
    with OutputFolder(str(out)).writing():
        assert b'"rows_in": 200' in contents(out)["summary.json"]
    assert sum(key["events"] for key in records(out, "keys")) == 200
    assert not [*out.glob("scores*")]


def test_two_runs_cannot_share_a_folder(data, out):
    with OutputFolder(str(out)).writing():
        result = isoline("scan", data, "--out", out)
    assert (result.returncode, "another run is writing" in result.stderr) == (2, True)
