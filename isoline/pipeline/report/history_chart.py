"""One key's score, features and drift, in strips over one axis of time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from isoline.pipeline.report import formats, plotting
from isoline.pipeline.report.outline import Outline, moments
from isoline.pipeline.report.plotting import Figure, markers, rounded
from isoline.pipeline.report.stream import Alarm, DriftWindow, Incident, Stream

_ALL_STRIPS, _LOWEST_STRIP, _HIGHEST_STRIP, _CAPTION, _FOOT = 340, 56, 110, 26, 54  # pixels
_MOST_GAPS = 30
_SHORTEST_SPAN = np.timedelta64(1, "s")


class Detail(NamedTuple):
    """How much of a key is drawn."""

    points: int
    features: int

    @property
    def incidents(self) -> int:
        return self.points // 5


class _Strip(NamedTuple):
    caption: str
    traces: list[Figure]
    from_zero: bool = False


def history_chart(
    stream: Stream, detail: Detail, alarm_score: float | None, is_classifier: bool
) -> Figure | None:
    """A trace with no `x` takes the figure's, which is written once. None if there is nothing to draw."""
    timed = is_timed(stream)
    layout: Figure = {"shapes": [], "annotations": []}
    shared_x: list[Any] = []
    strips: list[_Strip] = []
    if stream.outline is not None:
        outline = stream.outline.merged(detail.points)
        shared_x = _edges(outline, timed)
        strips = [_score_strip(outline, is_classifier), *_feature_strips(stream, outline, detail.features)]
        layout["shapes"] += _gaps(outline) if timed else []
    elif stream.top_alarms:
        strips = _alarm_strips(stream, detail, timed)
    if strips and alarm_score is not None:
        layout["shapes"].append(plotting.level_line(alarm_score))
    if stream.windows:
        strips.append(_drift_strip(stream, detail.points, timed))
    if not strips:
        return None
    layout["shapes"] += [_shade(incident, timed) for incident in stream.incidents[: detail.incidents]]
    traces = _stack(strips, layout, timed)
    if shared_x[:1] != shared_x[-1:]:
        layout["xaxis"]["range"] = [shared_x[0], shared_x[-1]]
    return {"x": shared_x, "data": traces, "layout": layout}


def is_timed(stream: Stream) -> bool:
    """Whether to draw against time. Events that all have about one time are drawn by their number."""
    if stream.outline is not None:
        times = stream.outline.times
        return times is not None and bool(times.max() - times.min() >= _SHORTEST_SPAN)
    events: list[Alarm | DriftWindow] = [*stream.top_alarms[:1], *stream.windows[:1]]
    return any(event.time for event in events)


def surroundings(incident: Incident) -> list[Any]:
    """The stretch of the axis to zoom to: the incident, with enough on both sides to see what is usual."""
    outline, timed = incident.stream.outline, is_timed(incident.stream)
    ends: Any = _ends(incident, timed)
    least: Any = np.timedelta64(10, "m") if timed else 100
    if outline is not None:
        edges: Any = outline.times if timed else outline.places
        least = 30 * (edges.max() - edges.min()) // len(outline)
    margin = max(2 * abs(ends[1] - ends[0]), least)
    ends = np.array([ends.min() - margin, ends.max() + margin])
    if outline is not None:
        ends = ends.clip(edges.min(), edges.max())
    return plotting.positions(ends, ends if timed else None)


def _stack(strips: list[_Strip], layout: Figure, timed: bool) -> list[Figure]:
    each = min(max(_ALL_STRIPS // len(strips), _LOWEST_STRIP), _HIGHEST_STRIP)
    height, traces = len(strips) * (each + _CAPTION), []
    for index, strip in enumerate(strips):
        suffix, top = index + 1 if index else "", 1 - (index * (each + _CAPTION) + _CAPTION) / height
        domain = [max(round(top - each / height, 4), 0), round(top, 4)]
        layout[f"yaxis{suffix}"] = {"domain": domain, "fixedrange": True, "nticks": 4}
        layout[f"yaxis{suffix}"]["rangemode"] = "tozero" if strip.from_zero else "normal"
        layout["annotations"].append(
            {"text": strip.caption, "font": {"size": 12, "color": plotting.INK}, "bgcolor": "white"}
            | {
                "xref": "paper",
                "x": 0,
                "xanchor": "left",
                "yref": "paper",
                "y": domain[1],
                "yanchor": "bottom",
            }
        )
        traces += [trace | {"yaxis": f"y{suffix}"} for trace in strip.traces]
    layout["xaxis"] = plotting.titled("time (UTC)" if timed else "event number", anchor=f"y{suffix}")
    layout["xaxis"] |= {"type": "date" if timed else "linear", "showgrid": False, "showline": True}
    layout["xaxis"] |= {"showspikes": True, "spikemode": "across", "spikethickness": 1, "spikedash": "solid"}
    layout["xaxis"] |= {"spikecolor": plotting.MUTED, "hoverformat": "%Y-%m-%d %H:%M:%S" if timed else ","}
    layout |= {"height": height + _FOOT, "margin": {"l": 60, "t": 0, "b": _FOOT}, "hovermode": "x"}
    return traces


def _edges(outline: Outline, timed: bool) -> list[Any]:
    """Where each bucket's step begins, and where the last one ends."""
    times = np.append(outline.times[0], outline.times[1, -1]) if timed and outline.times is not None else None
    return plotting.positions(np.append(outline.places[0], outline.places[1, -1]), times)


def _steps(values: list[Any], **line: Any) -> Figure:
    return {"y": values + values[-1:], "line": {"shape": "hv", **line}}


def _score_strip(outline: Outline, is_classifier: bool) -> _Strip:
    title, width = "Probability of the positive class" if is_classifier else "Score", int(outline.counts[0])
    score = _steps(outline.peaks.round(2).tolist(), color=plotting.INK, width=1)
    score["hovertemplate"] = "%{y}<extra></extra>"
    return _Strip(
        _caption(title, f"the highest of every {width:,} events" if width > 1 else ""),
        [score],
        from_zero=True,
    )


def _feature_strips(stream: Stream, outline: Outline, most: int) -> list[_Strip]:
    strips = []
    edge = {"width": 0.7, "color": "#9dbbda"}  # It keeps a spike in one narrow step visible.
    for name, values in list(outline.features.items())[:most]:
        low, mean, high = rounded(values)
        traces = [
            _steps(low, **edge) | {"hovertemplate": "min %{y}<extra></extra>"},
            _steps(high, **edge)
            | {
                "hovertemplate": "max %{y}<extra></extra>",
                "fill": "tonexty",
                "fillcolor": plotting.PALE_BLUE,
            },
            _steps(mean) | {"hovertemplate": "mean %{y}<extra></extra>"},
        ]
        strips.append(_Strip(_feature_caption(stream, name), traces))
    return strips


def _alarm_strips(stream: Stream, detail: Detail, timed: bool) -> list[_Strip]:
    alarms = stream.top_alarms[: detail.points]
    places = _where(alarms, timed)
    score = {"x": places, "y": [round(alarm.score, 1) for alarm in alarms], **markers(plotting.INK, 4)}
    score["hovertemplate"] = "score %{y}<extra></extra>"
    which = "alarms only" if len(alarms) == stream.alarms else f"the {len(alarms):,} highest alarms"
    strips = [_Strip(_caption("Score", which), [score], from_zero=True)]
    blamed: dict[str, list[tuple[Any, float, float]]] = {name: [] for name in stream.suspects}
    for place, alarm in zip(places, alarms, strict=True):
        for cause in alarm.causes:
            if cause["observed"] is not None:
                blamed.setdefault(cause["feature"], []).append((place, cause["observed"], cause["expected"]))
    for name in [name for name, points in blamed.items() if points][: detail.features]:
        x, observed, expected = zip(*blamed[name], strict=True)
        traces = [
            {
                "x": x,
                "y": rounded(values),
                "hovertemplate": label + " %{y}<extra></extra>",
                **markers(color, 4),
            }
            for label, values, color in (
                ("expected", expected, plotting.BLUE),
                ("was", observed, plotting.RED),
            )
        ]
        strips.append(
            _Strip(_caption(plotting.text(name), "at its alarms (red), and as expected (blue)"), traces)
        )
    return strips


def _drift_strip(stream: Stream, points: int, timed: bool) -> _Strip:
    windows, drifts = _highest(stream.windows, points), _highest(stream.drifts, points // 4)
    curve: Figure = {"x": _where(windows, timed), "y": rounded([window.l2 for window in windows])}
    curve |= {"line": {"color": plotting.MUTED}, "hovertemplate": "L₂ %{y}<extra></extra>"}
    curve |= {"mode": "lines+markers", "marker": {"size": 3}} if len(windows) < 100 else {}
    verdicts: Figure = {"x": _where(drifts, timed), "y": rounded([window.l2 for window in drifts])}
    verdicts |= markers(plotting.AMBER, 8, "diamond") | {"hoverinfo": "text", "cliponaxis": False}
    verdicts["hovertext"] = [
        "<br>".join(
            ["<b>drift</b>"]
            + [
                f"{plotting.text(part['feature'])} {formats.percent(part['share'])}"
                for part in window.contributions
            ]
        )
        for window in drifts
    ]
    found = f"drift in {len(stream.drifts):,}" if drifts else "no drift in"
    note = f"{found}{' of' if drifts else ''} {formats.count(len(stream.windows), 'window')}"
    return _Strip(_caption("L₂ distance from the reference", note), [curve, verdicts], from_zero=True)


def _highest(windows: list[DriftWindow], most: int) -> list[DriftWindow]:
    """The window with the greatest distance in each of at most `most` runs."""
    run = max(math.ceil(len(windows) / most), 1)
    return [max(windows[i : i + run], key=lambda window: window.l2) for i in range(0, len(windows), run)]


def _where(events: Sequence[Alarm | DriftWindow], timed: bool) -> list[Any]:
    times = moments([event.time or "" for event in events]) if timed else None
    return plotting.positions([event.n for event in events], times)


def _ends(incident: Incident, timed: bool) -> np.ndarray:
    if timed:
        return moments([incident.start or "", incident.end or ""])
    return np.array([incident.start_n, incident.end_n])


def _shade(incident: Incident, timed: bool) -> Figure:
    ends = _ends(incident, timed)
    # The border keeps an incident visible when it is narrower than a pixel.
    border = {"color": "rgba(209,52,47,0.35)", "width": 1}
    return _band(plotting.positions(ends, ends if timed else None), plotting.PALE_RED, border, "below")


def _gaps(outline: Outline) -> list[Figure]:
    """Cover the steps where no events came for a long while, or they would look like steady values."""
    assert outline.times is not None
    starts, ends = outline.times
    silences = starts[1:] - ends[:-1]
    if not len(silences):
        return []
    usual = np.median(np.diff(starts))
    least = max(5 * usual, (ends[-1] - starts[0]) / 100)
    return [
        _band(
            plotting.positions([], np.array([ends[i] + usual, starts[i + 1]])),
            "#f4f5f7",
            {"width": 0},
            "above",
        )
        for i in np.argsort(-silences)[:_MOST_GAPS]
        if silences[i] > least
    ]


def _band(ends: list[Any], fill: str, border: Figure, layer: str) -> Figure:
    place = {"x0": ends[0], "x1": ends[1], "yref": "paper", "y0": 0, "y1": 1}
    return {"type": "rect", **place, "fillcolor": fill, "line": border, "layer": layer}


def _feature_caption(stream: Stream, name: str) -> str:
    blamed = sum(incident.causes[0]["feature"] == name for incident in stream.incidents if incident.causes)
    return _caption(
        plotting.text(name), f"main cause of {formats.count(blamed, 'incident')}" if blamed else ""
    )


def _caption(title: str, note: str) -> str:
    return f'<b>{title}</b>   <span style="color:{plotting.MUTED}">{note}</span>'
