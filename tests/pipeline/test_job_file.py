"""A mistake in a job file gets one line with the field and the fix."""

import json
from importlib import resources
from itertools import product
from pathlib import Path

import jsonschema
import pytest
import yaml

from isoline.pipeline.beam.runners import pipeline_options
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.job.loading import load_job
from isoline.pipeline.read.survey import survey
from tests.pipeline.helpers import job_for, write

SOURCE = "source: {path: a.csv}\n"
SCHEMA = json.loads((resources.files("isoline") / "job.schema.json").read_bytes())
CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))


def load(tmp_path, text):
    return load_job(Path(write(tmp_path / "job.yaml", text)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a job is a set of sections"),
        ("a,b\n1,2\n", "use `isoline scan`"),
        ("key: a\n", "source: add this setting"),
        ("sorce: {path: a.csv}\n", "sorce: unknown setting; did you mean 'source'?"),
        ("source: a.csv\n", "source: should be a section, such as {path: data.csv}"),
        ("source: {path: *.csv}\n", "put a glob or other text that starts with * in quotes"),
        (SOURCE + "drift: false\n", "`drift: null` turns it off"),
        ("source: {path: a.csv, dataset: Shuttle}\n", "source: set exactly one of"),
        ("source: {path: a.csv, encoding: hex}\n", "source.encoding: 'hex' is not an encoding"),
        ("source: {path: a.csv, time_format: dmy}\n", "source.time_format: use one of"),
        ("source: {kafka: {topic: t, server: s}}\n", "source.kafka.server: unknown setting; did you mean"),
        (
            SOURCE + "detector: {alarmrate: 0.1}\n",
            "detector.alarmrate: unknown setting; did you mean 'alarm_rate'",
        ),
        (SOURCE + "alarm_rate: 0.1\n", "alarm_rate: unknown setting; it belongs under detector"),
        (
            SOURCE + "detector: {alarm_rate: 5}\n",
            "detector.alarm_rate: should be less than or equal to 0.5",
        ),
        (SOURCE + "features: temp\n", "features: should be a list"),
        (SOURCE + "key:\n", "key: has no value"),
        (SOURCE + "key: 7\n", "key: should be text (put it in quotes)"),
        (SOURCE + "output: {format: csv}\n", "output.format: should be 'jsonl' or 'parquet'"),
        (SOURCE + "key: a\nkey: b\n", "key: set twice, again on line 3"),
        (SOURCE + "detector:\n\tseed: 1\n", "line 3: not valid YAML"),
        (SOURCE + "key: !!python/name:os.getcwd\n", "line 2: not valid YAML"),
        (SOURCE + "detector: {alarm_rate:0.01}\n", "line 2: write `name: value`"),
        (SOURCE + "keep: [a, b\nkey: c\n", "lines 2 to 3: not valid YAML: check"),
        ('source: {path: "C:\\data\\a.csv"}\n', "backslash in single quotes"),
        ("source:\n  path:\u00a0a.csv\n", "line 2 has a no-break space"),
        (SOURCE + "learn: false\n", "start_from"),
        (SOURCE + "key: !!int x\n", "not valid YAML"),
        (SOURCE + "classifier: {}\n", "label: a classifier learns from labels"),
        (SOURCE + "classifier: {}\nlabel: y\ndetector: {}\n", "detector: a job with a classifier"),
        (SOURCE + "drift: {window: 1h}\n", "set time"),
        (SOURCE.encode() + b"# \xe9\n", "not YAML text in UTF-8"),
    ],
)
def test_a_mistake_names_the_field_and_the_fix(tmp_path, text, message):
    with pytest.raises(JobError) as raised:
        load(tmp_path, text)
    assert str(raised.value).startswith(str(tmp_path / "job.yaml"))
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


SECRET_PLACES = [
    "source:\n  kafka:\n    servers: a\n    topic: b\n    options:\n      sasl.password%s\n",
    "source: {kafka: {servers: a, topic: b, options: {sasl.password%s}}}\n",
    "source: {prometheus: {url: 'http://a', query: up, username: me, password%s}}\n",
    SOURCE + "output:\n  webhook:\n    url%s\n",
    SOURCE + "output:\n  webhook%s\n",
    SOURCE + "output:\n  password%s\n",
    SOURCE + "output%s\n",
    "source%s\n",
    SOURCE + "beam%s\n",
]
SLIPS = ["*%s", "!%s", "!%s! a", "&%s a, b: &%s c", "@%s", "%%%s", "[%s]", "{%s}", "%s: 1", "'%s"]
SLIPS += ['"\\q%s"', "!!int %s", "%s", "https://me:%s@host/a", "https://host/hook/%s", "\x01%s", "|%s"]


@pytest.mark.parametrize("place", SECRET_PLACES)
def test_no_slip_around_a_secret_shows_it(tmp_path, place):
    messages = []
    for joint, slip in product([": ", ":", "=", " "], SLIPS):
        try:
            load(tmp_path, place % (joint + slip.replace("%s", "Sesame42")))
        except JobError as error:
            messages.append(str(error))
    assert len(messages) > 40
    assert [message for message in messages if "Sesame" in message] == []


@pytest.mark.parametrize(
    "path", ["ftp://me:Sesame@host/a.csv", "ftp://host/a.csv?token=Sesame", "x://a:b/Sesame@c"]
)
def test_a_secret_in_an_address_is_not_shown(path):
    with pytest.raises(JobError, match="no file system") as raised:
        survey(job_for(path))
    assert "Sesame" not in str(raised.value)


def test_yaml_values_mean_what_they_look_like(tmp_path):
    job = load(tmp_path, SOURCE + "key: no\nkeep: [on, 007, 2024-01-31]\ndetector: {alarm_rate: 1e-4}\n")
    assert (job.key, job.keep, job.detector.alarm_rate) == ("no", ("on", "007", "2024-01-31"), 1e-4)


def test_a_section_with_every_line_commented_out_has_its_defaults(tmp_path):
    job = load(tmp_path, SOURCE + "detector:\n  # seed: 1\noutput:\nkeep:\ndrift:\n")
    assert job.model_dump() == load(tmp_path, SOURCE).model_dump()
    assert load(tmp_path, SOURCE + "drift: null\n").drift is None
    assert load(tmp_path, SOURCE + "label: y\nclassifier:\n").classifier is not None


def test_the_shipped_schema_is_current():
    assert Job.model_json_schema() == SCHEMA, "run: isoline schema > isoline/job.schema.json"


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_configs_fit_the_model_and_the_schema(path):
    assert load_job(path).source
    jsonschema.validate(yaml.safe_load(path.read_bytes()), SCHEMA)


def test_the_schema_refuses_a_misspelt_setting():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"source": {"path": "a.csv"}, "detector": {"alarmrate": 0.1}}, SCHEMA)


def test_beam_flags_override_the_job_and_mistakes_are_refused():
    options = pipeline_options(
        {"direct_num_workers": 3, "experiments": ["a", "b"]}, ["--direct_num_workers=2"]
    )
    given = {"direct_num_workers": 2, "direct_running_mode": "multi_processing", "experiments": ["a", "b"]}
    assert options.get_all_options(drop_default=True) == given
    with pytest.raises(JobError, match="did you mean 'direct_num_workers'"):
        pipeline_options({}, ["--direct_num_worker=2"])
    with pytest.raises(JobError, match="direct_num_workers: invalid int"):
        pipeline_options({"direct_num_workers": "two"}, [])
    with pytest.raises(JobError, match=r"unexpected argument 'second\.yaml'"):
        pipeline_options({}, ["second.yaml"])
