"""Whole jobs, from files to the output folder."""

import json
import math
import shutil

import numpy as np
import pytest
from apache_beam.io.filesystem import FileMetadata, FileSystem
from apache_beam.io.localfilesystem import LocalFileSystem

from isoline import LevelSetDetector
from isoline.pipeline.errors import JobError
from tests.pipeline.helpers import csv_text, make_events, records, run, write

EVENTS = make_events(1400, spike_at=900)
KINDS = "alarms", "incidents", "drift", "fits", "rejected", "scores"


def by_event(scores):
    return {(score["key"], score["n"]): score["score"] for score in scores}


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_shuffled_files_score_as_a_loop_over_each_key_would(tmp_path, name):
    expected, detectors = {}, {key: LevelSetDetector(time="time") for key in ("007", "7")}
    for i, event in enumerate(EVENTS):
        detector, x = (
            detectors[event["machine"]],
            {name: event[name] for name in ("time", "temp", "flow rate")},
        )
        expected[event["machine"], i // 2 + 1] = detector.score_one(x)
        detector.learn_one(x)
    shuffled = [EVENTS[i] for i in np.random.default_rng(0).permutation(len(EVENTS))]
    run(write(tmp_path / name, shuffled), tmp_path / "out", output={"scores": True})
    assert by_event(records(tmp_path / "out", "scores")) == pytest.approx(expected, abs=1e-5)


def test_without_a_time_files_go_by_the_numbers_in_their_names(tmp_path):
    for number in 10, 2, 1:
        write(tmp_path / f"in/part-{number}.csv", [{"x": 1, "part": number}] * 2)
    run(str(tmp_path / "in"), tmp_path / "out", key=None, time=None, keep=["part"], output={"scores": True})
    places = [(int(score["part"]), score["row"]) for score in records(tmp_path / "out", "scores")]
    assert places == [(part, row) for part in (1, 2, 10) for row in (2, 3)]


def test_the_summary_accounts_for_every_row_and_column(tmp_path):
    rows = [
        event | {"unit_id": i * 7919 % 1000, "state": "on", "order": f"0{i}"}
        for i, event in enumerate(EVENTS)
    ]
    rows[5] |= {"temp": "hot"}
    rows[6] |= {"temp": "cold"}
    rows[7] |= {"temp": math.inf}
    rows[8] |= {"machine": ""}
    rows[9] |= {"temp": "NA"}
    out, path = tmp_path / "out", write(tmp_path / "a.csv", csv_text(rows) + "cut short\n")
    summary = run(path, out, keep=["order"])
    assert summary == json.loads((out / "summary.json").read_bytes())
    assert [summary[name] for name in ("rows_in", "rows_scored", "rows_rejected", "keys")] == [
        1401,
        1396,
        5,
        2,
    ]
    assert sorted(record["row"] for record in records(out, "rejected")) == [7, 8, 9, 10, 1402]
    assert summary["rejections"][0] == {
        "reason": "temp: 'hot' is not a number",
        "source": path,
        "row": 7,
        "count": 2,
    }
    assert summary["features"] == ["temp", "flow rate", "unit_id"]
    assert summary["left_out"] == {"state": "text, such as 'on'"}
    assert summary["missing_cells"] == {"temp": 1}
    assert summary["notes"] == [
        "unit_id looks like an id, but is a feature: name it as key, keep it or ignore it"
    ]
    alarms = records(out, "alarms")
    spike = max(alarms, key=lambda alarm: alarm["score"])
    assert (spike["row"], spike["order"], spike["causes"][0]["feature"]) == (902, "0900", "temp")
    assert summary["alarms"] == len(alarms)
    assert summary["worst_incidents"][0]["peak_score"] == spike["score"]
    listed = {name for names in summary["files"].values() for name in names}
    assert {path.name for path in out.iterdir()} == {*listed, "summary.json", ".isoline"}
    assert "scores" not in summary["files"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_parquet_output_has_the_records_of_json_lines(tmp_path, name):
    rows = [event | {"id": i, "Score": "high", "bad": i == 900} for i, event in enumerate(EVENTS)]
    path = write(tmp_path / name, rows)
    for format in "jsonl", "parquet":
        run(
            path,
            tmp_path / format,
            output={"format": format, "scores": True},
            keep=["id", "Score"],
            label="bad",
        )

    def iso(moment):
        return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    for kind in KINDS:
        from_parquet = json.loads(json.dumps(records(tmp_path / "parquet", kind), default=iso))
        assert from_parquet == records(tmp_path / "jsonl", kind)


def test_a_score_is_its_alarm_without_the_causes(tmp_path):
    rows = [event | {"it's": 'é "b"\n\\', "cost": math.nan} for event in EVENTS]
    run(write(tmp_path / "a.parquet", rows), tmp_path, output={"scores": True}, keep=["it's", "cost"])
    alarms = [
        {name: alarm[name] for name in alarm if name != "causes"} for alarm in records(tmp_path, "alarms")
    ]
    assert alarms
    assert alarms == [score for score in records(tmp_path, "scores") if score["alarm"]]


def test_a_retried_bundle_writes_nothing_twice(tmp_path):
    path = write(tmp_path / "a.csv", csv_text(EVENTS) + "cut short\n")
    for name, flags in ("once", []), ("twice", ["--direct_runner_bundle_repeat=1"]):
        assert run(path, tmp_path / name, flags, output={"scores": True})["rows_in"] == 1401
    for kind in KINDS:
        assert records(tmp_path / "twice", kind) == records(tmp_path / "once", kind)


def test_a_job_goes_on_from_saved_models(tmp_path):
    scores = {"scores": True}
    run(write(tmp_path / "all.csv", EVENTS), tmp_path / "all", output=scores)
    run(write(tmp_path / "1.csv", EVENTS[:800]), tmp_path / "1", save_models=str(tmp_path / "models"))
    later = write(tmp_path / "2.csv", EVENTS[800:])
    assert (
        run(later, tmp_path / "2", output=scores, start_from=str(tmp_path / "models"))["rows_in_warm_up"] == 0
    )
    assert (
        by_event(records(tmp_path / "2", "scores")).items()
        < by_event(records(tmp_path / "all", "scores")).items()
    )
    with pytest.raises(JobError, match=r"the saved model has detector\.seed = 0, not 1"):
        run(later, tmp_path / "2", start_from=str(tmp_path / "models"), detector={"seed": 1})


def test_drift_is_measured_from_a_pinned_reference(tmp_path):
    training = write(tmp_path / "train.parquet", EVENTS)
    path = write(tmp_path / "a.csv", [event | {"temp": event["temp"] + 6} for event in make_events(1200)])
    assert run(path, tmp_path / "learned")["drifts"] == 0
    run(path, tmp_path / "pinned", drift={"reference": training})
    assert {window["key"] for window in records(tmp_path / "pinned", "drift") if window["drift"]} == {
        "007",
        "7",
    }
    with pytest.raises(JobError, match=r"drift\.reference: key '007'"):
        run(path, tmp_path / "pinned", drift={"reference": write(tmp_path / "few.csv", EVENTS[:20])})


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_classifier_predicts_every_row_and_learns_from_the_labelled(tmp_path, format):
    truth = [event["temp"] > 20 for event in EVENTS]
    rows = [event | {"state": ("ok", "hot")[truth[i]] if i % 3 else ""} for i, event in enumerate(EVENTS)]
    settings = {"key": None, "label": "state", "classifier": {"positive": "hot"}}
    summary = run(write(tmp_path / "a.csv", rows), tmp_path / "out", output={"format": format}, **settings)
    predictions = [record["prediction"] for record in records(tmp_path / "out", "predictions")]
    assert np.mean(np.equal(predictions, truth)[400:]) > 0.9
    assert (summary["rows_scored"], summary["predicted_positive"]) == (1400, sum(predictions))
    assert summary["accuracy"] > 0.85
    assert "alarms" not in summary


class Bucket(LocalFileSystem):
    """An object store as Beam sees one, in a local folder: bucket://x is /x."""

    @classmethod
    def scheme(cls):
        return "bucket"

    def has_dirs(self):
        return False

    def join(self, base, *paths):
        return "/".join([base, *paths])

    match_files = FileSystem.match_files

    def _list(self, prefix):
        for found in LocalFileSystem(None)._list(local(prefix).rpartition("/")[0]):
            yield FileMetadata("bucket:/" + found.path, found.size_in_bytes)

    def metadata(self, path):
        return FileMetadata(path, LocalFileSystem(None).size(local(path)))

    def exists(self, path):
        return LocalFileSystem(None).exists(local(path))

    def open(self, path, *args):
        return LocalFileSystem(None).open(local(path), *args)

    def create(self, path, *args):
        return LocalFileSystem(None).create(local(path), *args)

    def rename(self, old, new):
        LocalFileSystem(None).rename([*map(local, old)], [*map(local, new)])

    def delete(self, paths):
        LocalFileSystem(None).delete([*map(local, paths)])


def local(path):
    return path.removeprefix("bucket:/")


def test_another_beam_file_system_serves_for_input_and_output(tmp_path):
    write(tmp_path / "in/1.csv", EVENTS[:700])
    write(tmp_path / "in/2.parquet", EVENTS[700:])
    for scores in True, False:
        summary = run(f"bucket:/{tmp_path}/in/*", f"bucket:/{tmp_path}/out", output={"scores": scores})
        assert summary["rows_scored"] == 1400
        assert bool([*tmp_path.glob("out/scores*")]) == scores
    assert not [*tmp_path.glob("out/.isoline/run-*/*")]
    assert len(records(tmp_path / "out", "alarms")) == summary["alarms"] > 0
    shutil.rmtree(tmp_path / "in")
    with pytest.raises(JobError, match="no file matches"):
        run(f"bucket:/{tmp_path}/in/*", tmp_path / "out")


def test_a_folder_for_models_that_cannot_be_made_is_refused_before_the_work(tmp_path):
    path = write(tmp_path / "a.csv", make_events())
    with pytest.raises(JobError, match=r"save_models: .*a\.csv is not a folder"):
        run(path, tmp_path / "out", save_models=f"{path}/models")


def test_the_summary_doubts_codes_taken_as_features_and_labels_that_are_never_normal(tmp_path):
    events = [
        event | {"__index_level_0__": 7 * n % 11, "pid": 4, "card": 4 * 10**15 + n % 3, "kind": "benign"}
        for n, event in enumerate(make_events(200))
    ]
    notes = run(write(tmp_path / "a.parquet", events), tmp_path / "out", label="kind")["notes"]
    assert [note.split()[0] for note in notes if "warm-up" not in note] == [
        "__index_level_0__",
        "pid",
        "card",
        "every",
    ]
