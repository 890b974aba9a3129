"""Run a job on its history once, and show what it would have paged for at each of several alarm rates."""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson
from pydantic import ValidationError

from isoline.models.monitor.backtest import RATES, BacktestSpec, judge
from isoline.pipeline.beam.run import output_folder, run_job
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.job.loading import explained
from isoline.pipeline.job.output import OutputSection
from isoline.pipeline.read.known import read_known
from isoline.pipeline.report import write_report
from isoline.pipeline.report.formats import number, seconds
from isoline.pipeline.write.folder import REPORT, SUMMARY, read_bytes
from isoline.pipeline.write.summary import line, summary_lines


class BacktestJob(Job):
    def spec(self) -> BacktestSpec:
        rates = (*RATES, self.detector.alarm_rate) if self.detector else RATES
        try:
            return BacktestSpec(**dict(super().spec()), rates=rates)
        except ValidationError as error:
            raise explained(error) from None


def backtest(job: Job, known_file: str | None, out: str | None, flags: Sequence[str]) -> Iterator[str]:
    """The lines to show. Only `out` is written to: no topic, pager or folder of saved models."""
    if job.classifier is not None:
        raise JobError(
            "classifier: a backtest tries alarm rates, and a classifier has none: use `isoline run`"
        )
    if job.source.is_stream:
        raise JobError("source: a backtest reads history: name files under path, or use prometheus")
    out = out or f"{(job.output.path or 'out').rstrip('/')}/backtest"
    changes: Any = {"output": OutputSection(path=out, scores=job.output.scores), "save_models": None}
    job = BacktestJob.model_construct(job.model_fields_set, **dict(job) | changes)
    spec, folder = job.spec(), output_folder(job)
    try:
        known = {} if known_file is None else read_known(known_file, job)
    except JobError as error:
        raise JobError("--known: " + str(error).removeprefix("source.path: ")) from None

    summary = run_job(job, flags, also_writes=[REPORT])
    files = (read_bytes(folder.join(name)) for name in summary["files"]["trials"])
    trials = (orjson.loads(text) for content in files for text in content.splitlines())
    result = summary["backtest"] = judge(spec, trials, [*known.values()] or None)
    if left_out := result["left_out"]:
        summary["notes"].append(
            f"{len(left_out):,} of {len(known):,} known incidents are not counted, since the history "
            f"does not have their key or their time. The first is {[*known][left_out[0]]}"
        )
    folder.add(SUMMARY, orjson.dumps(summary, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    yield from summary_lines(summary, None)
    yield from ("", *_table(result), "", _advice(result), line("Report", write_report(out)))


def _table(result: dict[str, Any]) -> Iterator[str]:
    weekly = ("_a_week", " a week") if result["weeks"] else ("", "")
    columns = {"alarm_rate": "alarm_rate", "pages": "pages", f"pages{weekly[0]}": f"pages{weekly[1]}"}
    if result["known"]:
        columns |= {
            "found": "found",
            "missed": "missed",
            f"false_pages{weekly[0]}": f"false pages{weekly[1]}",
        }
        columns |= {"median_delay_seconds": "median delay"} if result["weeks"] else {}
    written: dict[str, Any] = {"alarm_rate": "{:g}".format, "median_delay_seconds": seconds}
    rows = [[written.get(name, number)(rate[name]) for name in columns] for rate in result["rates"]]
    widths = [max(map(len, cells)) for cells in zip(columns.values(), *rows, strict=True)]
    for cells in columns.values(), *rows:
        yield "  ".join(map(str.rjust, cells, widths))


def _advice(result: dict[str, Any]) -> str:
    if result["recommended"] is not None:
        why = "the best balance of misses and false pages" if result["known"] else "going by its pages alone"
        return f"Recommended: detector: {{alarm_rate: {result['recommended']:g}}}, {why}."
    if result["known"]:
        return "No rate is recommended: none finds a known incident."
    return "No rate is recommended: for that, set time or label, or give --known."
