"""The `isoline` command. Each command imports what it needs, so that `--help` answers at once."""

import gc
import logging
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from isoline.pipeline.errors import JobError

if TYPE_CHECKING:
    from isoline.pipeline.job.job import Job

app = typer.Typer(
    help="Find anomalies and drift in files and streams. Start with: isoline scan FILE --out OUT",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="A YAML job file.")]
DataFiles = Annotated[list[str], typer.Argument(metavar="FILE...", help="CSV, JSON Lines or Parquet.")]
Columns = list[str] | None

# The settings of a job's `source` that say how to read a file, where that cannot be detected.
_READING = "format", "encoding", "delimiter", "skip_rows", "decimal", "time_format"
Format = Annotated[str | None, typer.Option(help="csv, jsonl or parquet. Default: by file name.")]
Encoding = Annotated[str | None, typer.Option(help="Default: utf-8.")]
Delimiter = Annotated[str | None, typer.Option(help="Between CSV fields. Default: detected.")]
SkipRows = Annotated[int | None, typer.Option(help="Lines above a CSV header. Default: detected.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark. Default: detected.")]
TimeFormat = Annotated[str | None, typer.Option(help="Such as day-first or %d.%m.%Y. Default: detected.")]

# New objects between collections of garbage. At Python's default, collecting takes a fifth of the time to
# import Beam. But in a job with no end, a few cycles can hold much memory.
_WHILE_IMPORTING, _IN_A_BATCH, _IN_A_LIVE_JOB = 1_000_000, 100_000, 700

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
    job = _load(job_file)
    if job.source.is_stream:
        from isoline.pipeline.beam.streams.run import run_stream

        _collect_garbage(_IN_A_LIVE_JOB)
        return run_stream(job, context.args, _show)

    from isoline.pipeline.beam.run import run_job
    from isoline.pipeline.write.summary import summary_lines

    _collect_garbage(_IN_A_BATCH)
    _show(summary_lines(run_job(job, context.args), job.output.path))


@app.command()
def scan(
    files: DataFiles,
    out: Annotated[str, typer.Option(metavar="FOLDER", help="Where the records and the report go.")] = "out",
    key: Annotated[
        Columns, typer.Option(metavar="COL", help="One model for each value. May be repeated.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="COL", help="Default: file order.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="True answers, to rate alarms.")] = None,
    features: Annotated[Columns, typer.Option(metavar="COL,...", help="Default: all numbers.")] = None,
    ignore: Annotated[Columns, typer.Option(metavar="COL,...", help="Numbers that are no features.")] = None,
    keep: Annotated[Columns, typer.Option(metavar="COL,...", help="Copied into the records.")] = None,
    alarm_rate: Annotated[float, typer.Option(help="The share of normal rows that alarm.")] = 0.001,
    scores: Annotated[bool, typer.Option("--scores", help="Write a record for every row.")] = False,
    report: Annotated[bool, typer.Option(help="Write report.html.")] = True,
    format: Format = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    skip_rows: SkipRows = None,
    decimal: Decimal = None,
    time_format: TimeFormat = None,
) -> None:
    """Find anomalies in files, with no job file."""
    from isoline.pipeline.beam.run import run_job
    from isoline.pipeline.cli.compiling import announce_compiling
    from isoline.pipeline.job.loading import make_job
    from isoline.pipeline.write.folder import REPORT
    from isoline.pipeline.write.summary import line, summary_lines

    _collect_garbage(_IN_A_BATCH)
    announce_compiling()
    settings = _given(
        key=key, time=time, label=label, features=_names(features), ignore=_names(ignore), keep=_names(keep)
    )
    settings |= {"detector": {"alarm_rate": alarm_rate}, "output": {"path": out, "scores": scores}}
    with _settings_as_flags():
        job = make_job(
            settings
            | {"source": _source(files, format, encoding, delimiter, skip_rows, decimal, time_format)}
        )
        summary = run_job(job, also_writes=[REPORT] if report else [])
    _show(summary_lines(summary, out))
    if report:
        from isoline.pipeline.report import write_report

        _show([line("Report", str(write_report(out)))])


@app.command(context_settings=WITH_BEAM_FLAGS)
def backtest(
    context: typer.Context,
    job_file: JobFile,
    known: Annotated[
        str | None, typer.Option(metavar="FILE", help="Real incidents: key, start, end.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FOLDER", help="Default: OUTPUT/backtest.")] = None,
) -> None:
    """Show what a job would have paged for at several alarm rates. No page is sent."""
    job = _load(job_file)

    from isoline.pipeline.cli import backtest

    _collect_garbage(_IN_A_BATCH)
    _show([*backtest.backtest(job, known, out, context.args)])


@app.command()
def watch(
    job_file: JobFile,
    until_end: Annotated[bool, typer.Option("--until-end", help="Stop at the end of the input.")] = False,
) -> None:
    """Run a job live on this machine, from standard input, a growing file, Kafka or Prometheus."""
    from isoline.pipeline.signals import catch_stop

    should_stop = catch_stop()

    job = _load(job_file)

    from isoline.pipeline.watch import command
    from isoline.pipeline.write.summary import summary_lines

    _collect_garbage(_IN_A_LIVE_JOB)
    _show(summary_lines(command.watch(job, until_end, should_stop), job.output.path or "Kafka"))


@app.command()
def report(out: Annotated[str, typer.Argument(metavar="OUT", help="A run's output folder.")]) -> None:
    """Write OUT/report.html: one page that shows what a run found."""
    from isoline.pipeline.report import write_report

    _show([write_report(out)])


@app.command(context_settings=WITH_BEAM_FLAGS)
def check(context: typer.Context, job_file: JobFile) -> None:
    """Check a job and show how it would read its input, without running it."""
    job = _load(job_file)

    from isoline.pipeline.cli.check import check_job

    _show([*check_job(job, context.args), f"{job_file} is ready to run."])


@app.command()
def init(
    files: DataFiles,
    out: Annotated[Path, typer.Option(metavar="JOB", help="The job file to write.")] = Path("job.yaml"),
    format: Format = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    skip_rows: SkipRows = None,
    decimal: Decimal = None,
    time_format: TimeFormat = None,
) -> None:
    """Write a commented job file for your data."""
    from isoline.pipeline.cli.starter import starter_job

    with _settings_as_flags():
        text = starter_job(_source(files, format, encoding, delimiter, skip_rows, decimal, time_format))
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise JobError(f"{out}: {error.strerror}: name another job file with --out") from None
    _show([f"Wrote {out}. Look it over, then: isoline run {shlex.quote(str(out))}"])


@app.command()
def schema() -> None:
    """Print the JSON Schema of job files, for editors."""
    import json

    from isoline.pipeline.job.job import Job

    print(json.dumps(Job.model_json_schema(), indent=2))


def _load(job_file: Path) -> "Job":
    from isoline.pipeline.job.loading import load_job

    job = load_job(job_file)

    from isoline.pipeline.cli.compiling import announce_compiling

    announce_compiling()
    return job


def _source(files: list[str], *reading: Any) -> dict[str, Any]:
    return _given(path=files if files[1:] else files[0], **dict(zip(_READING, reading, strict=True)))


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _names(lists: list[str] | None) -> list[str] | None:
    return [name.strip() for names in lists or () for name in names.split(",") if name.strip()] or None


@contextmanager
def _settings_as_flags() -> Iterator[None]:
    """Where there is no job file, a message names the flag in place of the setting."""
    try:
        yield
    except JobError as error:
        message = (
            (error.with_flags or str(error)).removeprefix("source.path: ").replace("output.path", "--out")
        )
        for name in (*(f"source.{name}" for name in _READING), "detector.alarm_rate"):
            message = message.replace(name, "--" + name.partition(".")[2].replace("_", "-"))
        raise JobError(
            re.sub(r"(?:^|(?<=under ))(key|time|label|features|ignore|keep)(?=:|$)", r"--\1", message)
        ) from None


def _collect_garbage(every: int) -> None:
    """Once the imports are done, after `every` new objects."""
    gc.freeze()
    gc.set_threshold(every)


def _show(lines: Iterable[str]) -> None:
    print(*lines, sep="\n", flush=True)


def main() -> None:
    """Exit with 0 on success, 2 on a `JobError` or bad usage, and 130 on Ctrl-C."""
    # Beam's workers are the parallelism: more threads in each would only compete.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_WHILE_IMPORTING)
    # Beam says this at import, whenever its Google Cloud extra is not installed.
    logging.getLogger().addFilter(lambda record: "apitools not found" not in str(record.msg))
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except JobError as error:
        print(f"isoline: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # Nor is it of any use on the way out.
