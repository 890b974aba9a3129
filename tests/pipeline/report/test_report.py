import json
import math
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
from apache_beam.io.localfilesystem import LocalFileSystem
from pyarrow import csv
from sklearn import metrics
from typer.testing import CliRunner

from benchmarks.report_data import START, STEP, pumps
from isoline.models.history import worst
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.records import StreamName
from isoline.models.monitor.silence import Silence
from isoline.pipeline.cli.main import app
from isoline.pipeline.errors import JobError
from isoline.pipeline.report import page as page_module
from isoline.pipeline.report import write_report
from isoline.pipeline.report.findings import gather
from isoline.pipeline.report.results import RunFolder
from isoline.pipeline.write.encode import json_lines
from tests.pipeline.report import pages
from tests.pipeline.report.pages import PUMPS, Page, captions, milliseconds, records, report, run

TABLE = pumps(4, 2000)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return run(TABLE, tmp_path_factory.mktemp("pumps"), {"scores": True}, **PUMPS)


@pytest.fixture(scope="module")
def page(out):
    return report(out)


@pytest.fixture
def copy(out, tmp_path):
    return shutil.copytree(out, tmp_path / "out [copy]")


def strip(figure, caption):
    number = captions(figure).index(caption) + 1
    return [trace for trace in figure["data"] if trace["yaxis"] == f"y{number if number > 1 else ''}"]


def test_the_headline_says_where_when_and_why(page):
    assert re.search(
        r"The worst began in pump-3 at 2026-03-02 10:2\d:\d0 UTC.{1,5}lasted \d\d min"
        r".{0,30} vibration high: median 4\.\d+, at worst [45]\.\d+ \(expected 2",
        page.text,
    )


def test_each_incident_is_listed_once_by_severity(out, page):
    closed = [record for record in records(out, "incidents") if record["status"] == "closed"]
    closed.sort(key=lambda record: -record["peak_score"] * math.sqrt(record["count"]))
    table = page.text.partition("share of the blame")[2]
    assert re.findall(r"(pump-\d) (2026-\S+) (\S+)", table) == [
        (record["key"], record["start"][:10], record["start"][11:19]) for record in closed
    ]


def test_a_keys_history_shows_its_data_with_the_cause_first(out, page):
    figure = page.keys[0]["figures"]["history"]
    assert captions(figure)[:2] == ["Labelled faults", "vibration"]
    low, high = strip(figure, "vibration")[-1]["between"]
    vibration = TABLE["vibration"].to_numpy()[2::4]
    assert (min(low), max(high)) == pytest.approx((vibration.min(), vibration.max()), abs=0.01)
    scores = [record["score"] for record in records(out, "scores") if record["key"] == "pump-3"]
    assert max(strip(figure, "Score")[0]["steps"]) == pytest.approx(max(scores), abs=0.01)
    assert len(figure["edges"]) == len(low) + 1


def test_an_incident_keeps_every_event_around_it(page):
    key, vibration = page.keys[0], TABLE["vibration"].to_numpy()[2::4]
    figure, fault = key["figures"]["history"], milliseconds("2026-03-02T10:30")
    [incident] = [each for each in key["incidents"] if each["span"][0] < fault < each["span"][1]]
    edges, (start, end) = np.array(figure["edges"][:-1]), incident["range"]
    seen = (edges >= start) & (edges < end)
    rows = ((edges[seen] - edges[0]) // 30_000).astype(int)
    assert set(np.diff(rows)) == {1} and len(rows) > 150
    for values in strip(figure, "vibration")[-1]["between"]:
        assert np.array(values)[seen] == pytest.approx(vibration[rows], abs=0.01)


def test_drift_rate_and_bandwidth_charts_match_the_records(out, page):
    figures = page.keys[0]["figures"]
    drift, fits, alarms = (
        [record for record in records(out, kind) if record["key"] == "pump-3"]
        for kind in ("drift", "fits", "alarms")
    )
    curve, verdicts = figures["history"]["data"][-2:]
    assert curve["x"] == [milliseconds(window["time"]) for window in drift] != []
    assert verdicts["x"] == [milliseconds(window["time"]) for window in drift if window["drift"]]
    assert figures["bandwidth"]["data"][0]["x"] == [fit["n"] for fit in fits]
    assert figures["bandwidth"]["data"][0]["y"] == pytest.approx([fit["sigma"] for fit in fits], rel=0.01)
    ready = sum(record["ready"] for record in records(out, "scores") if record["key"] == "pump-3")
    assert figures["rate"]["data"][0]["y"][-1] == pytest.approx(100 * len(alarms) / ready, abs=0.02)
    assert figures["rate"]["layout"]["shapes"][0]["y0"] == pytest.approx(0.1)


def score_at(figure, x, y):
    grid = figure["data"][0]
    return grid["z"][np.abs(np.array(grid["y"]) - y).argmin()][np.abs(np.array(grid["x"]) - x).argmin()]


def test_the_contour_is_the_models_and_its_incidents_are_named_and_outside(out, page):
    figure = page.keys[0]["figures"]["level-set"]
    titles = [figure["layout"][axis]["title"]["text"] for axis in ("xaxis", "yaxis")]
    assert titles == ["vibration − expected", "pressure − expected"]
    edge, _, dots, incidents = figure["data"]
    saved = next(each["model"] for each in RunFolder(str(out)).records("models") if each["key"] == "pump-3")
    detector, event = KeyMonitor.from_bytes(saved).detector, {"vibration": 99, "pressure": 99}
    causes = detector.explain_one(event | {"time": START + 2000 * STEP}).causes
    x, y = ({cause.feature: cause.expected for cause in causes}[name] for name in event)
    scores = detector.contour_scores(*event, np.add(edge["x"], x), np.add(edge["y"], y))
    # The grid is rounded, and the score jumps where a feature's own urgency sets in.
    assert np.isclose(edge["z"], scores.clip(0, 12), atol=0.2).mean() > 0.995
    assert edge["contours"]["value"] == 3
    assert np.mean([score_at(figure, *dot) < 3 for dot in zip(dots["x"], dots["y"], strict=True)]) > 0.95
    assert incidents["text"][0].startswith("#1")
    assert all(score_at(figure, *mark) > 3 for mark in zip(incidents["x"], incidents["y"], strict=True))


def test_labelled_faults_are_drawn_and_counted_for_each_key(tmp_path):
    values = np.random.default_rng(0).uniform(size=(2, 1500))
    labels = np.zeros((2, 1500), bool)
    labels[0, 900:920] = labels[1, 700:1098] = True
    values[0, 900:920] += 50
    table = pa.table({"rig": np.repeat(["loud", "quiet"], 1500), "a": values.ravel(), "y": labels.ravel()})
    page = report(run(table, tmp_path, key="rig", label="y", detector={"alarm_rate": 1e-5}))
    assert "Of 2 labelled faults, incidents found 1 and missed 1." in page.text
    assert "1 labelled fault: 0 found, 1 missed" in Page(page.keys[1]["html"]).text
    drawn = [[trace["x"] for trace in key["figures"]["history"]["data"][:2]] for key in page.keys]
    assert drawn == [[[901, 921, None], []], [[], [701, 1099, None]]]


def test_label_figures_match_scikit_learn(out, page):
    scored = [record for record in records(out, "scores") if record["ready"]]
    labels, scores, alarms = ([record[name] for record in scored] for name in ("label", "score", "alarm"))
    labels = [int(label) for label in labels]
    expected = {
        "ROC-AUC": metrics.roc_auc_score(labels, scores),
        "Average precision": metrics.average_precision_score(labels, scores),
        "Precision": metrics.precision_score(labels, alarms),
        "Recall": metrics.recall_score(labels, alarms),
    }
    shown = {name: float(re.search(rf"{name} (\d\.\d+)", page.text)[1]) for name in expected}
    assert shown == pytest.approx(expected, abs=0.002)


def test_parquet_gives_the_same_page(page, tmp_path):
    other = report(run(TABLE, tmp_path, {"format": "parquet"}, **PUMPS))
    assert other.keys == page.keys
    assert other.text.partition("incidents in")[2] == page.text.partition("incidents in")[2]


def test_a_folder_on_another_file_system(copy, page):
    class Bucket(LocalFileSystem):
        """reports://out/NAME is NAME in `copy`."""

        scheme = classmethod(lambda _: "reports")

    def on_disk(method):
        def call(_, *arguments, **settings):
            paths = json.loads(json.dumps(arguments).replace("reports://out", str(copy)))
            return getattr(LocalFileSystem(None), method)(*paths, **settings)

        return call

    for method in ("create", "open", "exists", "rename", "delete", "match"):
        setattr(Bucket, method, on_disk(method))
    copy = copy.rename(copy.with_name("objects"))
    (copy / "report.html").unlink(missing_ok=True)
    assert write_report("reports://out") == "reports://out/report.html"
    assert Page((copy / "report.html").read_text("utf-8")).keys == page.keys


def test_the_page_refers_to_nothing_outside_itself(page):
    addresses = [each[name] for _, each in page.tags for name in ("src", "href") if name in each]
    assert [address for address in addresses if not address.startswith("#")] == ["data:,"]
    assert any(each.get("content", "").startswith("default-src 'none'") for _, each in page.tags)


def test_names_stay_text(tmp_path):
    page = report(run(pages.with_odd_names(TABLE), tmp_path, **PUMPS))
    for name in pages.MARKUP_FEATURE, pages.MARKUP_KEY, pages.FOREIGN_KEY, pages.FOREIGN_FEATURE:
        assert name in page.text
    assert "img" not in [tag for tag, _ in page.tags + Page(page.keys[0]["html"]).tags]
    assert pages.MARKUP_FEATURE in captions(page.keys[0]["figures"]["history"])


def test_keys_with_no_timeline_are_drawn_from_their_alarms(tmp_path, monkeypatch):
    monkeypatch.setattr(worst, "SHOWN_KEYS", 1)
    out = run(TABLE, tmp_path, **PUMPS)
    figure = report(out).keys[1]["figures"]["history"]
    alarms = [record for record in records(out, "alarms") if record["key"] == "pump-4"]
    assert sorted(strip(figure, "Score")[0]["x"]) == [milliseconds(alarm["time"]) for alarm in alarms]
    assert captions(figure)[0] == "temperature"


def test_the_key_with_the_worst_incident_keeps_its_history_beside_one_with_more_alarms(tmp_path, monkeypatch):
    monkeypatch.setattr(worst, "SHOWN_KEYS", 1)
    values = np.random.default_rng(0).normal(size=21_000)
    values[800:830] += 1000
    table = pa.table({"key": ["small"] * 1000 + ["large"] * 20_000, "value": values})
    out = run(table, tmp_path, key="key", detector={"alarm_rate": 0.005})
    alarms = {record["key"]: record["alarms"] for record in records(out, "keys")}
    assert alarms["large"] > alarms["small"]
    page = report(out)
    assert re.search("The (worst|incident) began in small", page.text)
    assert page.keys[0]["figures"]["history"]["edges"] and page.keys[0]["figures"]["level-set"]


def test_a_page_that_is_too_large_loses_detail_and_keeps_the_worst_key(out, page, monkeypatch):
    findings = gather(RunFolder(str(out)))
    limit = len(page_module.render(findings, {})) - 5000
    monkeypatch.setattr(page_module, "MAX_BYTES", limit)
    smaller = page_module.render(findings, {})
    assert len(smaller) <= limit
    assert Page(smaller.decode()).keys[0]["address"] == "pump-3"


def test_shards_are_shown_apart(tmp_path):
    page = report(run(TABLE, tmp_path, shards=2, **PUMPS))
    assert len(page.keys) == 8
    assert "pump-3 (shard 0)" in page.text and "pump-3 (shard 1)" in page.text


def test_one_feature_with_no_key_or_time(tmp_path):
    values = np.random.default_rng(0).normal(size=1500)
    values[1000:1010] += 30
    page = report(run(pa.table({"value": values}), tmp_path, drift=None))
    assert "began at event 1,001" in page.text
    curve, marks = page.keys[0]["figures"]["level-set"]["data"]
    assert abs(curve["x"][np.argmin(curve["y"])]) < 1
    assert marks["text"][0].startswith("#1") and marks["y"][0] > 3


@pytest.mark.parametrize(
    ("columns", "headline"),
    [
        ({"a": [1.0]}, "Too few events to judge"),
        ({"a": [1.0] * 300, "b": [0.0] * 300}, "No incidents No event alarmed"),
        ({"a": [1e300, -1e300, None] * 100, "b": [1e-300, None, 2e-300] * 100}, "incident"),
    ],
    ids=["one row", "constant", "extreme"],
)
def test_odd_data_still_gives_a_page(tmp_path, columns, headline):
    page = report(run(pa.table(columns), tmp_path))
    assert headline in page.text
    assert page.keys[0]["figures"]["history"]["data"]


def test_a_classifier_job_shows_its_accuracy(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 1500))
    table = pa.table({"a": values[0], "b": values[1], "y": values.sum(axis=0) > 0})
    out = run(table, tmp_path, {"scores": True}, label="y", classifier={})
    right = [
        r["prediction"] == (str(r["label"]).lower() == "true")
        for r in records(out, "predictions")
        if r["ready"]
    ]
    text = report(out).text
    share, count = re.search(r"Right on ([\d.]+)% of ([\d,]+) labelled", text).groups()
    assert (float(share), count) == (pytest.approx(100 * np.mean(right), abs=0.5), f"{len(right):,}")
    assert "incident" not in text


def test_watch_shows_an_open_incident_as_it_stands(tmp_path):
    events = TABLE.slice(0, 4 * 1270)
    csv.write_csv(events, tmp_path / "events.csv")
    places = {"source": {"path": str(tmp_path / "events.csv")}, "output": {"path": str(tmp_path / "out")}}
    (tmp_path / "job.yaml").write_text(json.dumps(places | PUMPS))
    CliRunner().invoke(app, ["watch", str(tmp_path / "job.yaml"), "--until-end"], catch_exceptions=False)
    # As the file is while the job runs: the incident has not closed, and the last line is not whole.
    path = tmp_path / "out" / "incidents-00000.jsonl"
    kept = [
        r
        for r in records(path.parent, "incidents")
        if (r["key"], r["status"], r["end_n"]) != ("pump-3", "closed", 1270)
    ]
    kept.append(Silence(StreamName("*", "*", {}), {}, 0, 0, 300 * 10**6, keys=4).opened())
    path.write_bytes(json_lines(kept) + b'{"id": "pump')
    page = report(path.parent)
    assert re.search(r"pump-3 2026-03-02 10:20:00 14 min 30 s still open \d+ 30 ", page.text)
    assert "The silence began in 4 keys together at 1970-01-01 00:00:00 UTC and is still open" in page.text
    [history] = [key["figures"]["history"] for key in page.keys if key["address"] == "pump-3"]
    band, values = strip(history, "vibration")
    assert values["between"][1][-30:] == pytest.approx(events["vibration"].to_numpy()[2::4][-30:], abs=0.01)
    assert band["between"][1][-1] < values["between"][1][-1]


def test_scan_writes_the_report_and_the_command_writes_it_again(out, tmp_path):
    runner, path = CliRunner(), tmp_path / "report.html"
    scanned = runner.invoke(app, ["scan", str(out.parent / "events.parquet"), "--out", str(tmp_path)])
    assert str(path) in scanned.output
    first = path.read_bytes()
    path.unlink()
    assert runner.invoke(app, ["report", str(tmp_path)]).output == f"{path}\n"
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("summary.json", None, "has no summary.json"),
        ("summary.json", "{", "summary.json is damaged or not Isoline's"),
        ("summary.json", "[1]", "summary.json is damaged or not Isoline's"),
        ("incidents-00000.jsonl", None, "cannot read incidents-00000.jsonl .* No such file"),
        ("incidents-00000.jsonl", "oops\n", "cannot read incidents-00000.jsonl .* damaged"),
        ("incidents-00000.jsonl", '{"a": 1}\n', "not as Isoline writes them"),
        ("report-models.parquet", "oops", "cannot read report-models.parquet"),
    ],
)
def test_a_damaged_folder_is_explained(copy, name, content, message):
    (copy / name).unlink() if content is None else (copy / name).write_text(content)
    with pytest.raises(JobError, match=message):
        write_report(str(copy))
