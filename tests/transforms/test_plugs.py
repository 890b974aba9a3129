import json
import math
import pickle
import subprocess
import sys

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.ml.anomaly.transforms import AnomalyDetection
from apache_beam.testing.util import assert_that
from apache_beam.yaml import yaml_transform

from isoline.transforms.anomaly import LevelSet
from tests.models.streams import SPEC, machine_events, plain_records

EVENTS = machine_events(rows=300)

YAML = """
pipeline:
  transforms:
    - type: ReadFromJson
      config: {path: events.jsonl}
    - type: Monitor
      input: ReadFromJson
      config: {key: machine, time: t, keep: [t, machine], detector: {alarm_rate: 0.01}, drift: {window: 128}}
    - type: Filter
      input: Monitor.incidents
      config: {language: python, keep: status == "closed"}
    - {type: WriteToJson, name: Incidents, input: Filter, config: {path: incidents.json}}
    - {type: WriteToJson, name: Scores, input: Monitor.scores, config: {path: scores.json}}
    - {type: WriteToParquet, name: Alarms, input: Monitor.alarms, config: {path: alarms.parquet}}
providers:
  - type: python
    config: {}
    transforms: {Monitor: isoline.transforms.yaml.Monitor}
"""


def test_monitor_is_a_beam_yaml_transform(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in EVENTS))
    with beam.Pipeline("FnApiRunner") as pipeline:
        yaml_transform.expand_pipeline(pipeline, YAML)

    def written(name):
        return [
            json.loads(line)
            for path in tmp_path.glob(f"{name}.json*")
            for line in path.read_text().splitlines()
        ]

    expected = plain_records(EVENTS, **SPEC)
    closed = {
        record["id"]: record["count"] for record in expected["incidents"] if record["status"] == "closed"
    }
    assert {record["id"]: record["count"] for record in written("incidents")} == closed
    assert sorted((s["machine"], s["t"]) for s in written("scores")) == sorted(
        (e["machine"], e["t"]) for e in EVENTS
    )
    alarms = pq.read_table(list(tmp_path.glob("alarms.parquet*"))).to_pylist()
    blamed = [
        {a["id"]: a["causes"][0]["feature"] for a in records} for records in (alarms, expected["alarms"])
    ]
    assert blamed[0] == blamed[1]


def test_the_detector_plugs_into_beams_anomaly_detection():
    expected = plain_records(EVENTS, **SPEC)["scores"]

    def check(results):
        results.sort(key=lambda item: (item[0], item[1].example.t))
        predictions = [result.predictions[0] for _, result in results]
        scores = [score["score"] if score["ready"] else math.nan for score in expected]
        assert [p.score for p in predictions] == pytest.approx(scores, abs=1e-5, nan_ok=True)
        assert [p.label for p in predictions] == [int(s["alarm"]) if s["ready"] else -2 for s in expected]

    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create(
            [(event["machine"], beam.Row(**event)) for event in EVENTS], reshuffle=False
        )
        assert_that(rows | AnomalyDetection(LevelSet(features=["a", "b", "c"], alarm_rate=0.01)), check)


def test_a_worker_that_never_imported_the_detector_can_build_it():
    code = (
        "import pickle, sys; from apache_beam.ml.anomaly.specifiable import Specifiable;"
        "Specifiable.from_spec(pickle.load(sys.stdin.buffer))"
    )
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(LevelSet(seed=1).to_spec()), check=True)
