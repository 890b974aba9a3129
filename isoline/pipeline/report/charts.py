"""The smaller charts: all keys at a glance, the alarm rate, the bandwidth, and accuracy."""

from typing import Any

import numpy as np

from isoline.pipeline.report import formats, plotting
from isoline.pipeline.report.accuracy import Accuracy
from isoline.pipeline.report.history_chart import is_timed
from isoline.pipeline.report.plotting import Figure, markers, rounded, spread, titled
from isoline.pipeline.report.stream import Stream

_HEIGHT = 250
_LANES = 10
_MARKS_IN_A_LANE = 400
_CURVE_POINTS = 400


def overview_chart(streams: list[Stream]) -> Figure | None:
    """A lane for each of the worst keys and one for all the rest, to show what happened together."""
    troubled = [stream for stream in streams if stream.incidents or stream.drifts]
    if len(streams) < 2 or not troubled:
        return None
    timed = any(map(is_timed, troubled))
    lanes = [[stream] for stream in troubled[:_LANES]] + [troubled[_LANES:]] * (len(troubled) > _LANES)
    labels = [plotting.text(stream.name or "(no key)", 28) for stream in troubled[:_LANES]]
    labels.append(formats.count(len(troubled) - _LANES, "other key"))

    def where(time: str | None, n: int) -> Any:
        return time[:23] if timed and time else n

    traces: list[Figure] = []
    for lane, members in enumerate(lanes):
        drifts = [window for stream in members for window in stream.drifts]
        x = [where(drifts[i].time, drifts[i].n) for i in spread(len(drifts), _MARKS_IN_A_LANE)]
        traces.append({"x": x, "y": [lane] * len(x), "hovertemplate": "drift, %{x}<extra></extra>"})
        traces[-1] |= markers(plotting.AMBER, 6, "diamond")
        incidents = sorted((i for stream in members for i in stream.incidents), key=lambda i: -i.severity)
        incidents = incidents[:_MARKS_IN_A_LANE]
        x = [end for i in incidents for end in (where(i.start, i.start_n), where(i.end, i.end_n), None)]
        traces.append({"x": x, "y": [lane] * len(x), "hovertemplate": "incident, %{x}<extra></extra>"})
        traces[-1] |= {"mode": "lines+markers", "line": {"color": plotting.RED, "width": 12}}
        traces[-1]["marker"] = {"symbol": "line-ns", "size": 8.5, "line": {"color": plotting.RED, "width": 3}}
    for stream in troubled[:_LANES]:  # Unseen, so that the axis covers the whole run.
        if (outline := stream.outline) is not None:
            times = outline.times[[0, 1], [0, -1]] if timed and outline.times is not None else None
            x = plotting.positions(outline.places[[0, 1], [0, -1]], times)
            traces.append({"x": x, "y": [0, 0], "line": {"width": 0}, "hoverinfo": "skip"})
    rows = {"tickvals": list(range(len(lanes))), "ticktext": labels[: len(lanes)], "ticklabelstandoff": 8}
    rows |= {"range": [len(lanes) - 0.4, -0.6], "fixedrange": True, "gridcolor": plotting.RULE}
    rows |= {"tickfont": {"size": 12, "color": plotting.INK}}
    layout = {
        "height": 20 * len(lanes) + 48,
        "xaxis": {"type": "date"} if timed else titled("event number", type="linear"),
        "yaxis": rows,
    }
    return {"data": traces, "layout": layout, "keys": [streams.index(stream) for stream in troubled[:_LANES]]}


def rate_chart(stream: Stream, asked: float | None, points: int) -> Figure | None:
    """The share of scored events that have alarmed so far."""
    if stream.outline is None or not stream.ready or stream.events is None:
        return None
    outline = stream.outline.merged(points)
    scored = np.cumsum(outline.counts) - (stream.events - stream.ready)
    rates = 100 * np.cumsum(outline.alarms)[scored > 0] / scored[scored > 0]
    curve = {"x": outline.places[1, scored > 0].tolist(), "y": rounded(rates)}
    curve["hovertemplate"] = "%{y}% after %{x:,} events<extra></extra>"
    layout: Figure = {"height": _HEIGHT, "xaxis": titled("events seen")}
    layout["yaxis"] = {"ticksuffix": "%", "rangemode": "tozero"}
    if asked is not None:
        layout["shapes"] = [plotting.level_line(100 * asked, f"asked: {formats.percent(asked)}")]
        # The first few alarms give a rate that says little, and would squash the rest.
        layout["yaxis"]["range"] = [0, 1.25 * max(160 * asked, float(rates[len(rates) // 10 :].max()))]
    return {"data": [curve], "layout": layout}


def bandwidth_chart(stream: Stream, points: int) -> Figure | None:
    if not stream.refits:
        return None
    # The early refits are few, yet take most of a logarithmic axis.
    picked = np.unique(np.geomspace(1, len(stream.refits), points).round().astype(int)) - 1
    refits = stream.refits if len(stream.refits) <= points else [stream.refits[i] for i in picked]
    curve: Figure = {"x": [refit.n for refit in refits], "y": rounded([refit.sigma for refit in refits])}
    curve |= {"mode": "lines+markers", "marker": {"size": 4 if len(refits) < 60 else 1}}
    curve["hovertemplate"] = "σ = %{y} at n = %{x:,}<extra></extra>"
    events = titled("n, events seen", type="log", tickformat="~s")
    events |= (
        {"dtick": 1} if refits[-1].n > 100 * refits[0].n else {"dtick": "D2", "minorloglabels": "complete"}
    )
    layout = {"height": _HEIGHT, "xaxis": events, "yaxis": titled("σ, in scaled units", rangemode="tozero")}
    return {"data": [curve], "layout": layout}


def accuracy_charts(accuracy: Accuracy | None) -> dict[str, Figure]:
    """The ROC and precision-recall curves, each with the point where alarms are raised."""
    if accuracy is None or accuracy.roc_auc is None:
        return {}
    travelled = accuracy.false_rates + accuracy.recalls
    picked = np.unique(
        np.searchsorted(travelled, np.linspace(0, 2, _CURVE_POINTS)).clip(0, len(travelled) - 1)
    )
    false_rate, base_rate = accuracy.false_alarms / accuracy.normal, accuracy.precisions[-1].item()
    curves = {
        "roc": ("false alarm rate", accuracy.false_rates, "recall", accuracy.recalls),
        "precision": ("recall", accuracy.recalls, "precision", accuracy.precisions),
    }
    alarms = {"roc": (false_rate, accuracy.recall), "precision": (accuracy.recall, accuracy.precision)}
    chance = {"roc": [0, 1], "precision": [base_rate, base_rate]}
    figures = {}
    for name, (x_title, x, y_title, y) in curves.items():
        hover = {"hovertemplate": f"{x_title} %{{x:.2%}}<br>{y_title} %{{y:.2%}}<extra></extra>"}
        traces = [
            {"x": [0, 1], "y": chance[name], "hoverinfo": "skip"}
            | {"line": {"color": plotting.MUTED, "width": 1, "dash": "3px,3px"}},
            {"x": x[picked].round(4).tolist(), "y": y[picked].round(4).tolist(), **hover},
            {"x": [alarms[name][0]], "y": [alarms[name][1]], **hover, **markers(plotting.RED, 8)},
        ]
        scale = {"range": [-0.03, 1.03], "tickformat": ".0%"}
        layout = {"height": _HEIGHT, "xaxis": titled(x_title, **scale), "yaxis": titled(y_title, **scale)}
        figures[name] = {"data": traces, "layout": layout}
    return figures
