"""The HTML file: text from templates, charts as compressed JSON, and Plotly to draw them."""

import base64
import gzip
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import orjson
from plotly.offline import get_plotlyjs

from isoline.models.history.timeline import MOST_INCIDENTS
from isoline.models.history.worst import BRIEF, CLOSE_UPS_OF_ANY_KEY, FULL, KEYS_IN_FULL, Detail
from isoline.pipeline.report import charts, formats, plotting
from isoline.pipeline.report.findings import MOST_KEYS, Findings
from isoline.pipeline.report.history_chart import history_chart, shaded, surroundings
from isoline.pipeline.report.plotting import Figure
from isoline.pipeline.report.stream import Stream, link

MAX_BYTES = 9_500_000


class _Allowance(NamedTuple):
    """How much of a run the page holds."""

    keys: int = MOST_KEYS
    keys_in_full: int = KEYS_IN_FULL
    incidents: int = MOST_INCIDENTS
    brief: Detail = BRIEF

    def smaller(self) -> "_Allowance":
        """The quieter keys lose detail first, and then the lists get shorter."""
        if self.brief == BRIEF:
            return self._replace(brief=Detail(BRIEF.steps // 2, 2), keys_in_full=self.keys_in_full // 2)
        return _Allowance(self.keys // 2, self.keys_in_full // 2, max(self.incidents // 2, 1), self.brief)


def render(findings: Findings, level_sets: dict[Stream, Figure]) -> bytes:
    """The page, with less and less detail until it fits in `MAX_BYTES`."""
    room = _Allowance()
    while len(page := _render(findings, level_sets, room)) > MAX_BYTES and room.keys:
        room = room.smaller()
    return page


def _render(findings: Findings, level_sets: dict[Stream, Figure], room: _Allowance) -> bytes:
    streams = findings.streams[: room.keys]
    overview = charts.overview_chart(findings.streams)
    lanes = overview.pop("lanes") if overview else []
    figures = {"overview": overview, "backtest": charts.backtest_chart(findings.summary.get("backtest"))}
    figures |= charts.accuracy_charts(findings.accuracy)
    keys = [
        _key(findings, stream, FULL if rank < room.keys_in_full else room.brief, room, level_sets.get(stream))
        for rank, stream in enumerate(streams)
    ]
    content = {"template": plotting.TEMPLATE, "figures": figures, "keys": keys}
    packed = gzip.compress(orjson.dumps(content, option=orjson.OPT_NON_STR_KEYS), 5, mtime=0)
    scripts = [get_plotlyjs(), _asset("history.js"), _asset("report.js")]
    page = _templates().get_template("page.html")
    return page.render(
        findings=findings,
        summary=findings.summary,
        job=findings.summary["job"],
        incidents=findings.incidents[: room.incidents],
        silences=findings.silences[: room.incidents],
        shown=dict.fromkeys(streams),
        lanes=lanes,
        figures=figures,
        content=base64.b64encode(packed).decode(),
        style=_asset("report.css"),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    ).encode()


def _key(
    findings: Findings, stream: Stream, detail: Detail, room: _Allowance, level_set: Figure | None
) -> dict[str, Any]:
    listed = sum(incident.number <= room.incidents for incident in stream.incidents)
    chosen = stream.incidents[: max(listed, CLOSE_UPS_OF_ANY_KEY)] + stream.silences[: room.incidents]
    asked = findings.summary.get("alarm_rate_asked")
    figures = {
        "history": history_chart(findings, stream, detail, chosen),
        "level-set": level_set,
        "rate": charts.rate_chart(stream, asked, detail.steps // 4) if findings.has_detector else None,
        "bandwidth": charts.bandwidth_chart(stream, detail.steps // 4),
    }
    describe = _templates().get_template("parts.html").module.chosen  # type: ignore[attr-defined]
    incidents = [
        {"address": each.address, "span": stream.span(each), "range": surroundings(stream, each)}
        | {"html": str(describe(each))}
        for each in chosen
    ]
    template = _templates().get_template("key.html")
    return {
        "address": stream.address,
        "figures": figures,
        "incidents": sorted(incidents, key=lambda incident: incident["span"]),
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
    numbers = formats.count, formats.number, formats.percent, formats.ratio, formats.differences
    others = formats.moment, formats.duration, formats.seconds, formats.name, link, shaded
    environment.filters |= {function.__name__: function for function in (*numbers, *others)}
    return environment


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")
