"""The smaller charts: all keys at a glance, the alarm rate, the bandwidth, accuracy and a backtest."""

from collections.abc import Iterator

import numpy as np

from isoline.models.monitor.records import Record
from isoline.pipeline.report import formats, plotting
from isoline.pipeline.report.accuracy import Accuracy
from isoline.pipeline.report.plotting import Figure, markers, rounded, spread, titled
from isoline.pipeline.report.stream import Stream, link

_HEIGHT = 250
_LANES, _LANE = 10, 24  # and the pixels of each, as in report.css
_MARKS_IN_A_LANE = 400
_CURVE_POINTS = 400


def overview_chart(streams: list[Stream]) -> Figure | None:
    """A lane for each of the worst keys and one for all the rest, to show what happened together.

    The page names the lanes, with links. A mark's `customdata` is the link that a click on it follows.
    """
    troubled = [s for s in streams if s.incidents or s.silences or s.drifts or s.faults]
    if len(streams) < 2 or not troubled:
        return None
    timed = any(stream.is_timed for stream in troubled)
    troubled = [stream for stream in troubled if stream.is_timed == timed]
    lanes = [[stream] for stream in troubled[:_LANES]] + [troubled[_LANES:]] * (len(troubled) > _LANES)
    traces = [trace for lane, members in enumerate(lanes) for trace in _lane(lane, members) if trace["x"]]
    for stream in troubled[:_LANES]:  # Unseen, so that the axis covers the whole run.
        if (steps := stream.steps) is not None:
            edges = steps.times / 1000 if timed and steps.times is not None else steps.places
            x = edges[[0, 1], [0, -1]].tolist()
            traces.append({"x": x, "y": [0, 0], "line": {"width": 0}, "hoverinfo": "skip"})
    rows = {"tickvals": list(range(len(lanes))), "showticklabels": False, "gridcolor": plotting.RULE}
    layout = {
        "height": _LANE * len(lanes) + 44,
        "margin": {"l": 4, "t": 0, "b": 44},
        "xaxis": {"automargin": False} | ({"type": "date"} if timed else titled("event number")),
        "yaxis": rows | {"range": [len(lanes) - 0.5, -0.5]},
    }
    return {"data": traces, "layout": layout, "lanes": lanes}


def _lane(lane: int, members: list[Stream]) -> Iterator[Figure]:
    faults = [(stream, fault) for stream in members for fault in stream.faults]
    for found, color in (True, plotting.PALE_PURPLE), (False, plotting.PURPLE):
        picked = [(stream, fault) for stream, fault in faults if fault.found == found]
        picked = [picked[i] for i in spread(len(picked), _MARKS_IN_A_LANE)]
        notes = ["labelled fault, " + ("found" if found else "missed")] * len(picked)
        trace = plotting.bars([stream.span(fault) for stream, fault in picked], lane + 0.33, color, notes)
        trace["line"]["width"], trace["marker"]["size"] = 4, 3
        yield trace | {"customdata": [link(stream) for stream, _ in picked for _ in range(3)]}
    drifts = [(stream, window) for stream in members for window in stream.drifts]
    drifts = [drifts[i] for i in spread(len(drifts), _MARKS_IN_A_LANE)]
    x = [stream.place(window.time, window.n) for stream, window in drifts]
    yield markers(plotting.AMBER, 6, "diamond") | {
        "x": x,
        "y": [lane] * len(x),
        "hovertemplate": "drift, %{x}<extra></extra>",
        "customdata": [link(stream) for stream, _ in drifts],
    }
    for kind, color in ("silences", plotting.MUTED), ("incidents", plotting.RED):
        incidents = sorted((i for stream in members for i in getattr(stream, kind)), key=lambda i: i.number)
        incidents = incidents[:_MARKS_IN_A_LANE]
        notes = [f"{kind[:-1]} {incident.number:,}" for incident in incidents]
        trace = plotting.bars([i.stream.span(i) for i in incidents], lane, color, notes)
        yield trace | {"customdata": [link(i.stream, i) for i in incidents for _ in range(3)]}


def rate_chart(stream: Stream, asked: float | None, points: int) -> Figure | None:
    """The share of scored events that have alarmed so far."""
    if stream.steps is None or not stream.ready or stream.events is None:
        return None
    steps = stream.steps
    scored = np.cumsum(steps.counts) - (stream.events - stream.ready)
    picked = np.flatnonzero(scored > 0)
    picked = picked[np.unique(scored[picked].searchsorted(np.linspace(1, scored[-1], points).round()))]
    rates = 100 * np.cumsum(steps.alarms)[picked] / scored[picked]
    curve = {"x": steps.places[1, picked].tolist(), "y": rounded(rates)}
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


def backtest_chart(backtest: Record | None) -> Figure | None:
    """What each alarm rate finds, above its false pages. With nothing known, its pages."""
    if not backtest:
        return None
    rates = sorted(backtest["rates"], key=lambda each: each["alarm_rate"])
    suffix, unit = ("_a_week", " a week") if backtest["weeks"] else ("", "")
    strips = [(f"pages{suffix}", f"pages{unit}", [0, 1.0])]
    if backtest["known"]:
        strips = [(f"false_pages{suffix}", f"false pages{unit}", [0, 0.47])]
        strips.append(("found", f"found, of {backtest['known']:,}", [0.53, 1]))
    is_best = [each["alarm_rate"] == backtest["recommended"] for each in rates]
    bars: Figure = {"type": "bar", "textposition": "outside", "cliponaxis": False, "hoverinfo": "skip"}
    bars["x"] = [formats.percent(each["alarm_rate"]) for each in rates]
    bars["marker"] = {"color": np.where(is_best, plotting.GREEN, plotting.PALE_BLUE).tolist()}
    layout: Figure = {"height": _HEIGHT + 50, "xaxis": titled("alarm rate", type="category")}
    traces = []
    for axis, (name, title, domain) in zip(("", "2"), strips, strict=False):
        y = [each[name] for each in rates]
        traces.append(bars | {"y": y, "text": [*map(formats.number, y)], "yaxis": f"y{axis}"})
        scale = {"domain": domain, "range": [0, 1.25 * max(y) or 1], "showticklabels": False}
        layout[f"yaxis{axis}"] = titled(title, showgrid=False, **scale)
    return {"data": traces, "layout": layout}
