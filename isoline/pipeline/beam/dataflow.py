"""What a job needs in order to run on Dataflow, and its translation with no credentials and no network."""

import re

from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    TestOptions,
)

from isoline.pipeline.beam.runners import runner_name
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.files import is_local


def check_settings(job: Job, options: PipelineOptions) -> None:
    """Left to itself, Beam would ask gcloud for a region and create a bucket."""
    if runner_name(options) != "dataflow":
        return
    cloud = options.view_as(GoogleCloudOptions)
    for name in "project", "region":
        if not getattr(cloud, name):
            raise JobError(f"beam.{name}: Dataflow needs it")
    if not re.fullmatch(r"gs://[a-z0-9][-_a-z0-9.]+[a-z0-9]/.+", cloud.temp_location or ""):
        raise JobError(
            "beam.temp_location: Dataflow needs a folder in Cloud Storage, such as gs://my-bucket/temp"
        )
    paths: list[tuple[str, str | None]] = [("source.path", path) for path in job.source.path or ()]
    paths += [
        ("output.path", job.output.path),
        ("start_from", job.start_from),
        ("save_models", job.save_models),
    ]
    for setting, path in paths:
        if path and is_local(path):
            raise JobError(f"{setting}: Dataflow's workers cannot reach {path}: use a gs:// address")


def make_offline(options: PipelineOptions) -> None:
    """With these options, running the pipeline only translates it, and builds and fetches nothing."""
    options.view_as(GoogleCloudOptions).no_auth = True
    options.view_as(TestOptions).dry_run = True
    options.view_as(DebugOptions).add_experiment("disable_logging_submission_environment")
    setup = options.view_as(SetupOptions)
    setup.setup_file = setup.requirements_file = setup.extra_packages = (
        setup.prebuild_sdk_container_engine
    ) = None
    setup.sdk_location = "default"
