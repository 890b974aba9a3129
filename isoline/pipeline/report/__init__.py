"""One self-contained HTML page that shows what a run found."""

from apache_beam.io.filesystems import FileSystems

from isoline.pipeline.folder import REPORT
from isoline.pipeline.report import page
from isoline.pipeline.report.findings import gather
from isoline.pipeline.report.level_set import level_set_charts
from isoline.pipeline.report.results import Results

__all__ = ["write_report"]


def write_report(out: str) -> str:
    """Write report.html into a run's output folder, and return its path."""
    results = Results(out)
    findings = gather(results)
    level_sets = level_set_charts(results, page.shown_streams(findings), page.alarm_score(results.summary))
    results.folder.add(REPORT, page.render(findings, dict(level_sets)))
    return FileSystems.join(out, REPORT)
