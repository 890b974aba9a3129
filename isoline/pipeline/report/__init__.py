"""One self-contained HTML page that shows what a run found."""

from apache_beam.io.filesystems import FileSystems

from isoline.pipeline.errors import JobError
from isoline.pipeline.report import page
from isoline.pipeline.report.findings import gather
from isoline.pipeline.report.level_set import level_set_charts
from isoline.pipeline.report.results import RunFolder
from isoline.pipeline.write.folder import REPORT

__all__ = ["write_report"]


def write_report(out: str) -> str:
    """Write report.html into a run's output folder, and return its path."""
    results = RunFolder(out)
    try:
        findings = gather(results)
    except (KeyError, TypeError) as error:
        raise JobError(f"the records in {out} are not as Isoline writes them: run the job again") from error
    level_sets = {}
    if findings.has_detector:
        level_sets = dict(level_set_charts(results, findings.streams, findings.alarm_score))
    results.folder.add(REPORT, page.render(findings, level_sets))
    return FileSystems.join(out, REPORT)
