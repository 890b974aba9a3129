"""The pages on job files and outputs say what the code does."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from isoline.models.monitor.records import SCHEMAS
from isoline.pipeline.job.job import Job
from isoline.pipeline.job.loading import load_job
from tests.pipeline.helpers import make_events, records, run, write

JOB_PAGE, OUTPUT_PAGE = (
    (Path(__file__).parents[2] / "docs" / name).read_text("utf-8") for name in ("job-file.md", "outputs.md")
)


def fences(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.S)


def undocumented(names, page):
    return [name for name in names if not re.search(rf"[`.]{name}`", page)]


@pytest.mark.parametrize("text", fences(JOB_PAGE + OUTPUT_PAGE, "yaml"), ids=lambda text: text[:30])
def test_an_example_is_a_valid_job(tmp_path, text):
    assert load_job(Path(write(tmp_path / "job.yaml", text))).source.path
    # PyYAML alone, unlike editors, takes 1e-4 for text.
    jsonschema.validate(yaml.safe_load(text.replace("1e-4", "1.0e-4")), Job.model_json_schema())


def test_every_setting_is_documented():
    schema = Job.model_json_schema()
    sections = [
        schema["$defs"][name]
        for name in ("Source", "OutputSection", "Drift", "DetectorOptions", "ClassifierOptions")
    ]
    assert not undocumented(
        [name for section in (schema, *sections) for name in section["properties"]], JOB_PAGE
    )


def test_every_output_field_is_documented(tmp_path):
    events = [event | {"bad": 0} for event in make_events(300, spike_at=250)]
    summary = run(write(tmp_path / "a.csv", events), tmp_path / "out", label="bad")
    assert not undocumented(
        [*summary, *(name for schema in SCHEMAS.values() for name in schema.names)], OUTPUT_PAGE
    )
    (example,) = map(json.loads, fences(OUTPUT_PAGE, "json"))
    alarm = records(tmp_path / "out", "alarms")[0]
    assert (alarm.keys() - {"label"}, alarm["causes"][0].keys()) == (
        example.keys(),
        example["causes"][0].keys(),
    )
