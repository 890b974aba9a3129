"""The HTML file: text from templates, charts as compressed JSON, and Plotly to draw them."""

import base64
import gzip
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import orjson
from plotly.offline import get_plotlyjs

from isoline.pipeline.report import charts, formats, plotting
from isoline.pipeline.report.findings import MOST_FEATURES, Findings
from isoline.pipeline.report.history_chart import Detail, history_chart, surroundings
from isoline.pipeline.report.plotting import Figure
from isoline.pipeline.report.stream import Stream

MAX_BYTES = 9_500_000
MOST_KEYS = 1000
MOST_INCIDENTS = 200

_KEYS_IN_FULL = 12
_FULL, _BRIEF = Detail(1000, MOST_FEATURES), Detail(200, 6)


def render(findings: Findings, level_sets: dict[Stream, Figure]) -> bytes:
    """The page, with less and less detail until it fits in `MAX_BYTES`."""
    streams, in_full, brief = findings.streams[:MOST_KEYS], _KEYS_IN_FULL, _BRIEF
    while len(page := _render(findings, level_sets, streams, in_full, brief)) > MAX_BYTES and streams:
        if brief.points > _BRIEF.points // 4:
            brief = Detail(brief.points // 2, brief.features - 1)
        else:
            streams, in_full = streams[: len(streams) // 2], in_full // 2
    return page


def _render(
    findings: Findings, level_sets: dict[Stream, Figure], streams: list[Stream], in_full: int, brief: Detail
) -> bytes:
    figures = charts.accuracy_charts(findings.accuracy) | {
        "overview": charts.overview_chart(findings.streams)
    }
    keys = [
        _key(findings, stream, _FULL if rank < in_full else brief, level_sets.get(stream))
        for rank, stream in enumerate(streams)
    ]
    content = orjson.dumps({"template": plotting.TEMPLATE, "figures": figures, "keys": keys})
    scripts = [get_plotlyjs(), _asset("report.js")]
    page = (
        _templates()
        .get_template("page.html")
        .render(
            findings=findings,
            summary=findings.summary,
            job=findings.summary["job"],
            incidents=findings.incidents[:MOST_INCIDENTS],
            ranks={stream: rank for rank, stream in enumerate(streams)},
            figures=figures,
            content=base64.b64encode(gzip.compress(content, 5, mtime=0)).decode(),
            style=_asset("report.css"),
            scripts=scripts,
            hashes=[
                base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts
            ],
        )
    )
    return page.encode()


def _key(findings: Findings, stream: Stream, detail: Detail, level_set: Figure | None) -> dict[str, Any]:
    asked = findings.summary.get("alarm_rate_asked")
    figures = {
        "history": history_chart(stream, detail, findings.alarm_score, findings.is_classifier),
        "level-set": level_set,
        "rate": None if findings.is_classifier else charts.rate_chart(stream, asked, detail.points // 4),
        "bandwidth": charts.bandwidth_chart(stream, detail.points // 4),
    }
    template = _templates().get_template("key.html")
    return {
        "figures": figures,
        "html": template.render(stream=stream, figures=figures, detail=detail, findings=findings),
    }


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shown_as = (
        formats.count,
        formats.number,
        formats.percent,
        formats.ratio,
        formats.moment,
        formats.duration,
        formats.name,
    )
    environment.filters |= {function.__name__: function for function in (*shown_as, surroundings)}
    return environment


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")
