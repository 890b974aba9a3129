"""Beam's options and runner for a job, and its failures in a line."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, suppress
from io import StringIO
from itertools import pairwise
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    StandardOptions,
)

from isoline.pipeline.beam import faults
from isoline.pipeline.beam.staging import shipping_isoline
from isoline.pipeline.errors import JobError, did_you_mean
from isoline.transforms.beam_internals import local_runner
from isoline.transforms.loopback import loopback_only

_DIRECT = ("", "direct", "switchingdirect")


def pipeline_options(settings: Mapping[str, Any], flags: Sequence[str]) -> PipelineOptions:
    """The job's `beam` section, overridden by flags."""
    for before, flag in pairwise(["", *flags]):
        if not flag.startswith("-") and (not before.startswith("--") or "=" in before):
            raise JobError(
                f"unexpected argument {flag!r}: after the job file come Beam's flags, as --name=value"
            )
    flagged = [flag[2:].partition("=")[0] for flag in flags if flag.startswith("--")]
    # There is no one way to turn a switch off by a flag, so that is done by name.
    off = {name: False for name, value in settings.items() if value is False and name not in flagged}
    try:
        with redirect_stderr(StringIO()), _quiet():
            options = PipelineOptions([*_as_flags(settings), *flags], **off)
            known = options.get_all_options()
    except SystemExit as stop:
        raise JobError(f"beam: {stop.__context__}") from None
    if runs_locally(options):
        # Other runners have options of their own, which only they can check.
        given = [*settings, *flagged]
        for name in given:
            if name not in known and name.removeprefix("no_") not in known:
                raise JobError(f"beam.{name}: not an option of Beam; {did_you_mean(name, known)}")
        direct = options.view_as(DirectOptions)
        if direct.direct_num_workers != 1 and "direct_running_mode" not in given:
            direct.direct_running_mode = "multi_processing"  # Beam's default would run them in turn.
    return options


def _as_flags(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if value is True:
            yield f"--{name}"
        elif value is not None and value is not False:
            for item in value if isinstance(value, list) else [value]:
                yield f"--{name}={json.dumps(item) if isinstance(item, dict) else item}"


def runner_name(options: PipelineOptions) -> str:
    """Such as "dataflow", however the runner was spelt."""
    return (options.view_as(StandardOptions).runner or "").rpartition(".")[2].lower().removesuffix("runner")


def is_direct(options: PipelineOptions) -> bool:
    """Whether the choice among the local runners is left to Isoline."""
    return runner_name(options) in _DIRECT


def runs_locally(options: PipelineOptions) -> bool:
    return runner_name(options) in (*_DIRECT, "fnapi", "bundlebaseddirect")


def new_pipeline(options: PipelineOptions) -> beam.Pipeline:
    """DirectRunner is resolved here, because Beam's own choice starts by downloading Prism."""
    runner: Any = None
    if is_direct(options):
        setup = options.view_as(SetupOptions)
        setup.beam_plugins = [*(setup.beam_plugins or ()), faults.__name__]
        runner = local_runner(options)
    elif runner_name(options) == "dask":  # Beam knows it only by its full name.
        runner = "apache_beam.runners.dask.dask_runner.DaskRunner"
    try:
        return beam.Pipeline(runner, options)
    except (ValueError, ImportError) as error:
        raise JobError("beam: " + " ".join(str(error).split())) from None


def has_remote_workers(options: PipelineOptions) -> bool:
    """Whether the workers are containers, which start without Isoline."""
    if runs_locally(options) or runner_name(options) == "dask":
        return False
    default = "LOOPBACK" if runner_name(options) == "prism" else "DOCKER"
    return (options.view_as(PortableOptions).environment_type or default) == "DOCKER"


def execute(pipeline: beam.Pipeline, wait: bool = True) -> Any:
    """Run the pipeline, and return Beam's result."""
    shipping = shipping_isoline(pipeline.options) if has_remote_workers(pipeline.options) else nullcontext()
    with faults.plain_faults(), _quiet(runs_locally(pipeline.options)), loopback_only(), shipping:
        result = pipeline.run()
        if wait and runner_name(pipeline.options) == "dataflow":
            _wait_or_cancel(result)
        elif wait:
            result.wait_until_finish()
        return result


def _wait_or_cancel(job: Any) -> None:
    """A Dataflow job outlives this process, and must end before its staging files are deleted."""
    print(f"Dataflow job {job.job_id()} is running. Ctrl-C cancels it.", file=sys.stderr)
    try:
        job.wait_until_finish()
    except KeyboardInterrupt:
        job.cancel()
        with suppress(Exception):  # Beam takes a cancelled job for a failed one.
            job.wait_until_finish()
        raise


@contextmanager
def _quiet(wanted: bool = True) -> Iterator[None]:
    """Beam's local runners log each exception that they then raise."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL if wanted else before)
    try:
        yield
    finally:
        logging.disable(before)
