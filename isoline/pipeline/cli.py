"""The `isoline` command. Each command imports what it needs, so that `--help` answers at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from isoline.pipeline.errors import JobError

app = typer.Typer(
    help="Find anomalies and drift in files and streams. Start with: isoline scan FILE --out OUT",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="A YAML job file.")]
WITH_BEAM_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"isoline {version('isoline')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command(context_settings=WITH_BEAM_FLAGS)
def run(context: typer.Context, job_file: JobFile) -> None:
    """Run a job on Beam. Further flags go to Beam, such as --direct_num_workers=2."""
    from isoline.pipeline.jobfile import load_job

    job = load_job(job_file)

    from isoline.pipeline.run import run_job

    run_job(job, context.args)


def main() -> None:
    """Exit with 0 on success, 2 on a `JobError` or bad usage, and 130 on Ctrl-C."""
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except JobError as error:
        print(f"isoline: {error}", file=sys.stderr)
        sys.exit(2)
