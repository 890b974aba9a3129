"""Dataflow jobs, translated offline, and the package that their workers get."""

import subprocess
import sys
import tarfile
import tomllib
from importlib import metadata
from pathlib import Path
from unittest import mock

import pytest
import yaml
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.portability.api import beam_runner_api_pb2

from isoline.pipeline.beam import runners
from isoline.pipeline.beam.staging import shipping_isoline, source_archive
from isoline.pipeline.cli import check
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job

CONFIGS = Path(__file__).parents[2] / "configs"

# An audit hook stops Python before it looks up a name, connects, or starts gcloud or pip.
OFFLINE = """
import os, sys
def refuse(event, arguments):
    started = event == "subprocess.Popen" and any(name in str(arguments[1]) for name in ("gcloud", "'pip'"))
    if started or event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print("reached out:", event, arguments[:2], flush=True)
        os._exit(99)
sys.addaudithook(refuse)
from isoline.pipeline.cli.main import main
main()
"""


def config(name, **changes):
    return yaml.safe_load((CONFIGS / f"dataflow-{name}.yaml").read_text()) | changes


def translated(settings, monkeypatch):
    results = []
    monkeypatch.setattr(
        check, "execute", lambda *args, **more: results.append(runners.execute(*args, **more)) or results[0]
    )
    list(check.check_job(make_job(settings)))
    return results[0].job


@pytest.mark.parametrize("name", ["batch", "streaming"])
def test_check_translates_with_no_network_and_no_credentials(name, tmp_path):
    command = [sys.executable, "-c", OFFLINE, "check", CONFIGS / f"dataflow-{name}.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, env={"HOME": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "translated offline" in done.stdout


@pytest.mark.parametrize("name", ["batch", "streaming"])
def test_the_job_stages_isoline(name, monkeypatch):
    job = translated(config(name), monkeypatch)
    staged = {
        beam_runner_api_pb2.ArtifactStagingToRolePayload.FromString(artifact.role_payload).staged_name
        for environment in job.proto_pipeline.components.environments.values()
        for artifact in environment.dependencies
    }
    assert {"extra_packages.txt", f"isoline-{metadata.version('isoline')}.tar.gz"} <= staged
    assert job.options.get_all_options()["streaming"] == (name == "streaming")


@pytest.mark.parametrize("source", [None, {"kafka": {"servers": "127.0.0.1:1", "topic": "events"}}])
def test_step_names_are_stable_so_that_a_job_can_be_updated(source, monkeypatch):
    settings = config("streaming") | ({"source": source} if source else {})
    first, second = (
        {
            step.unique_name
            for step in translated(each, monkeypatch).proto_pipeline.components.transforms.values()
        }
        for each in (settings, settings | {"keep": ["note"]})
    )
    assert first == second
    assert {"Monitor/ProcessStream.128groups", "Window.alarms", "PubSub.alarms"} <= first
    assert not [name for name in first if "lambda" in name and not name.startswith("ReadKafka/Create")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"output": {"path": "out"}}, "output.path: Dataflow's workers cannot reach out"),
        ({"beam": {"runner": "DataflowRunner", "project": "my-project"}}, "beam.region"),
        ({"beam": config("streaming")["beam"] | {"temp_location": "/tmp"}}, "beam.temp_location"),
        ({"beam": {"runner": "FnApiRunner"}}, "cannot read Pub/Sub"),
        (
            {"output": {"pubsub": {"topics": {"predictions": "projects/my-project/topics/t"}}}},
            "no predictions",
        ),
    ],
)
def test_a_job_that_could_not_work_is_refused(changes, message):
    with pytest.raises(JobError, match=message):
        list(check.check_job(make_job(config("streaming", **changes))))


def test_a_custom_image_is_trusted_to_have_isoline():
    options = PipelineOptions(["--sdk_container_image=mine"])
    with shipping_isoline(options):
        assert options.view_as(SetupOptions).extra_packages is None


def test_the_archive_has_the_package_and_pins_its_libraries(tmp_path):
    root = f"isoline-{metadata.version('isoline')}"
    with tarfile.open(source_archive(tmp_path)) as archive:
        assert {f"{root}/isoline/py.typed", f"{root}/isoline/transforms/keyed.py"} <= set(archive.getnames())
        pins = tomllib.load(archive.extractfile(f"{root}/pyproject.toml"))["project"]["dependencies"]
    for name in "numba", "river", "apache-beam", "confluent-kafka":
        assert f"{name}=={metadata.version(name)}" in pins
    assert "pytest" not in str(pins)


def test_a_publisher_s_retries_are_dropped_by_the_id_attribute(monkeypatch):
    settings = config("streaming")
    settings["source"]["pubsub"]["id_attribute"] = "event_id"
    steps = translated(settings, monkeypatch).proto_pipeline.components.transforms.values()
    (read,) = (step.spec.payload for step in steps if step.spec.urn == "beam:transform:pubsub_read:v1")
    assert beam_runner_api_pb2.PubSubReadPayload.FromString(read).id_attribute == "event_id"


def test_ctrl_c_cancels_a_batch_job_and_waits_for_its_end(capsys):
    job = mock.Mock(**{"job_id.return_value": "j-1"})
    job.wait_until_finish.side_effect = [KeyboardInterrupt, RuntimeError("State: CANCELLED")]
    options = PipelineOptions(["--runner=DataflowRunner", "--sdk_container_image=mine"])
    with pytest.raises(KeyboardInterrupt):
        runners.execute(mock.Mock(options=options, run=lambda: job))
    assert [call[0] for call in job.method_calls[-3:]] == ["wait_until_finish", "cancel", "wait_until_finish"]
    assert "Dataflow job j-1" in capsys.readouterr().err
