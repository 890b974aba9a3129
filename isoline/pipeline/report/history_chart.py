"""One key's score, features, labelled faults and drift, in strips over one axis of time.

Every x is a number, as `Stream.place` gives it. The steps' edges are written once, in the figure's `edges`
and `breaks`, and history.js draws each trace that has `between` or `steps` along them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from isoline.models.history.steps import CONTEXT, Steps
from isoline.models.history.timeline import FAULTS_IN_CLOSE_UP
from isoline.models.history.worst import Detail
from isoline.pipeline.report import formats, plotting
from isoline.pipeline.report.findings import Findings
from isoline.pipeline.report.plotting import Figure, markers, rounded
from isoline.pipeline.report.stream import DriftWindow, Fault, Incident, Stream

_CAPTION, _FOOT = 24, 54  # pixels
_ALL_FEATURES, _LOWEST_STRIP, _HIGHEST_STRIP, _SMALL_STRIP = 340, 70, 200, 56
_LONGEST_CAPTION = 36  # characters that fit a phone


class _Strip(NamedTuple):
    caption: str
    traces: list[Figure]
    height: int | None = None  # Features share what room there is.
    axis: Figure = {}  # noqa: RUF012
    level: float | None = None


def history_chart(
    findings: Findings, stream: Stream, detail: Detail, chosen: list[Incident]
) -> Figure | None:
    """`chosen` are the incidents that keep their close-up. None if there is nothing to draw."""
    figure: Figure = {"layout": {"shapes": [], "annotations": []}, "edges": [], "breaks": {}}
    shapes, strips = figure["layout"]["shapes"], [_fault_strip(stream)] if stream.faults else []
    if stream.steps is not None:
        longest = sorted(stream.faults, key=lambda fault: fault.start_n - fault.end_n)[:FAULTS_IN_CLOSE_UP]
        runs: list[Incident | Fault] = [*chosen, *longest]
        steps = stream.steps.with_features(stream.steps.names[: detail.features])
        steps = steps.thinned(detail.steps, [(run.start_n, run.end_n) for run in runs])
        figure |= _edges(stream, steps)
        shapes += [_pause([figure["breaks"][i - 1], figure["edges"][i]]) for i in _pauses(stream, steps)]
        strips += _feature_strips(steps)
        if findings.has_detector or findings.is_classifier:
            strips.append(_score_strip(findings, stream, steps))
    elif stream.top_alarms:
        strips += _alarm_strips(stream, detail, findings.alarm_score)
    if stream.windows:
        strips.append(_drift_strip(stream, detail.steps))
    if not strips:
        return None
    shapes += [_pause(stream.span(silence)) for silence in stream.silences[: shaded(detail)]]
    shapes += [_shade(stream.span(incident)) for incident in stream.incidents[: shaded(detail)]]
    return figure | {"data": _stack(strips, figure["layout"], stream.is_timed)}


def shaded(detail: Detail) -> int:
    """How many of a key's incidents are drawn."""
    return detail.steps // 5


def surroundings(stream: Stream, run: Incident | Fault) -> list[float]:
    """The stretch of the axis to zoom to, with enough on both sides to see what is usual."""
    start, end = stream.span(run)
    least = 0.75 * CONTEXT * stream.spacing or 600_000
    margin = max(end - start, least)
    return [start - margin, end + margin]


def _stack(strips: list[_Strip], layout: Figure, timed: bool) -> list[Figure]:
    features = sum(strip.height is None for strip in strips)
    each = min(max(_ALL_FEATURES // max(features, 1), _LOWEST_STRIP), _HIGHEST_STRIP)
    height = sum((strip.height or each) + _CAPTION for strip in strips)
    traces, bottom = [], 1.0
    for index, strip in enumerate(strips):
        axis, top = f"y{index + 1 if index else ''}", bottom - _CAPTION / height
        bottom = top - (strip.height or each) / height
        domain = [max(round(bottom, 4), 0), round(top, 4)]
        layout[axis.replace("y", "yaxis")] = {"domain": domain, "fixedrange": True, "nticks": 4} | strip.axis
        caption: Figure = {"text": strip.caption, "font": {"size": 12, "color": plotting.INK}}
        caption |= {"bgcolor": "white", "xref": "paper", "x": 0, "xanchor": "left"}
        layout["annotations"].append(caption | {"yref": "paper", "y": domain[1], "yanchor": "bottom"})
        layout["shapes"] += [plotting.level_line(strip.level, axis=axis)] if strip.level else []
        traces += [trace | {"yaxis": axis} for trace in strip.traces]
    layout["xaxis"] = plotting.titled("time (UTC)" if timed else "event number", anchor=axis)
    layout["xaxis"] |= {"type": "date" if timed else "linear", "showgrid": False, "showline": True}
    layout["xaxis"] |= {"showspikes": True, "spikemode": "across", "spikethickness": 1, "spikedash": "solid"}
    layout["xaxis"] |= {"spikecolor": plotting.MUTED, "hoverformat": "%Y-%m-%d %H:%M:%S" if timed else ","}
    layout |= {"height": height + _FOOT, "margin": {"l": 44, "t": 0, "b": _FOOT}}
    layout |= {"hovermode": "x", "dragmode": "zoom"}
    return traces


def _pauses(stream: Stream, steps: Steps) -> list[int]:
    return steps.pauses().tolist() if stream.is_timed else []


def _edges(stream: Stream, steps: Steps) -> Figure:
    """Where each step starts and the last one ends, and where those end that no other follows at once."""
    starts, lasts = steps.times / 1000 if stream.is_timed and steps.times is not None else steps.places
    ends = np.minimum(lasts + stream.spacing, np.append(starts[1:], np.inf)).tolist()
    breaks = {after - 1: ends[after - 1] for after in _pauses(stream, steps) + steps.holes().tolist()}
    return {"edges": [*starts.tolist(), ends[-1]], "breaks": breaks}


def _score_strip(findings: Findings, stream: Stream, steps: Steps) -> _Strip:
    score = {"steps": steps.peaks.round(2).tolist(), "line": {"color": plotting.INK, "width": 1}}
    traces = [score]
    if accepted := [incident for incident in stream.incidents if incident.outcome == "accepted"]:
        x = [stream.span(incident)[1] for incident in accepted]
        marks = {"x": x, "y": [0] * len(x), "hovertemplate": "accepted as the new normal<extra></extra>"}
        traces.append(marks | markers(plotting.GREEN, 10, "triangle-up") | {"cliponaxis": False})
    title = "Probability of the positive class" if findings.is_classifier else "Score"
    return _Strip(_caption(title), traces, _SMALL_STRIP, {"rangemode": "tozero"}, findings.alarm_score)


def _feature_strips(steps: Steps) -> list[_Strip]:
    strips = []
    for name in steps.names:
        own = steps.feature(name)
        floor = -np.inf if (own.min < 0).any() else 0  # A count's band would waste room below zero.
        lowest, highest, low, high = rounded([own.min, own.max, own.low.clip(floor), own.high])
        band = {"between": [low, high], "band": True, "fillcolor": plotting.PALE_GREEN}
        values = {"between": [lowest, highest], "fillcolor": plotting.PALE_BLUE, "line": {"width": 1}}
        strips.append(_Strip(_caption(name), [values] if np.isnan(own.low).all() else [band, values]))
    return strips


def _fault_strip(stream: Stream) -> _Strip:
    traces = []
    for found, color in (True, plotting.PALE_PURPLE), (False, plotting.PURPLE):
        faults = [fault for fault in stream.faults if fault.found == found]
        verdict = "found" if found else "missed"
        notes = [f"{verdict}: {formats.count(fault.end_n - fault.start_n + 1, 'event')}" for fault in faults]
        traces.append(plotting.bars([*map(stream.span, faults)], 0, color, notes))
    return _Strip(_caption("Labelled faults"), traces, 16, {"visible": False, "range": [-1, 1]})


def _alarm_strips(stream: Stream, detail: Detail, alarm_score: float | None) -> list[_Strip]:
    alarms = stream.top_alarms[: detail.steps]
    places = [stream.place(alarm.time, alarm.n) for alarm in alarms]
    blamed: dict[str, list[tuple[Any, float, float]]] = {name: [] for name in stream.suspects}
    for place, alarm in zip(places, alarms, strict=True):
        for cause in alarm.causes:
            if cause["observed"] is not None and cause["expected"] is not None:
                blamed.setdefault(cause["feature"], []).append((place, cause["observed"], cause["expected"]))
    strips = []
    for name in [name for name, points in blamed.items() if points][: detail.features]:
        x, observed, expected = zip(*blamed[name], strict=True)
        traces = [
            {"x": x, "y": rounded(values), "hovertemplate": label + " %{y}<extra></extra>"}
            | markers(color, 5)
            for label, values, color in (
                ("expected", expected, plotting.GREEN),
                ("was", observed, plotting.BLUE),
            )
        ]
        strips.append(_Strip(_caption(name), traces))
    score = {"x": places, "y": [round(alarm.score, 1) for alarm in alarms], **markers(plotting.INK, 4)}
    score["hovertemplate"] = "score %{y}<extra></extra>"
    return [*strips, _Strip(_caption("Score"), [score], _SMALL_STRIP, {"rangemode": "tozero"}, alarm_score)]


def _drift_strip(stream: Stream, points: int) -> _Strip:
    """Each window has its own bar, so its distance is drawn as a multiple of that."""
    windows, drifts = _highest(stream.windows, points), _highest(stream.drifts, points // 4)
    curve, verdicts = (
        {
            "x": [stream.place(window.time, window.n) for window in some],
            "y": [round(window.strength, 3) for window in some],
            "hovertext": [*map(_described, some)],
            "hoverinfo": "text",
        }
        for some in (windows, drifts)
    )
    curve |= {"line": {"color": plotting.MUTED}}
    curve |= {"mode": "lines+markers", "marker": {"size": 3}} if len(windows) < 100 else {}
    verdicts |= markers(plotting.AMBER, 8, "diamond") | {"cliponaxis": False}
    has_bars = all(window.threshold for window in windows)
    title = "Drift strength (1 or more is drift)" if has_bars else "Drift, as L₂ distance"
    level = 1.0 if has_bars else None
    return _Strip(_caption(title), [curve, verdicts], _SMALL_STRIP, {"rangemode": "tozero"}, level)


def _described(window: DriftWindow) -> str:
    verdict = "<b>drift</b>" if window.drift else "no drift"
    if window.drift and window.l2 < (window.threshold or 0):
        return f"{verdict}, by the test of one feature"
    bar = f", bar {formats.number(window.threshold)}" if window.threshold else ""
    return f"{verdict}: L₂ distance {formats.number(window.l2)}{bar}"


def _highest(windows: list[DriftWindow], most: int) -> list[DriftWindow]:
    """The strongest window in each of at most `most` runs."""
    run = max(math.ceil(len(windows) / most), 1)
    return [
        max(windows[i : i + run], key=lambda window: window.strength) for i in range(0, len(windows), run)
    ]


def _shade(span: list[float]) -> Figure:
    # The border keeps an incident visible when it is narrower than a pixel.
    return _stretch(span, plotting.PALE_RED, {"color": "rgba(209,52,47,0.35)", "width": 1})


def _pause(span: list[float]) -> Figure:
    return _stretch(span, plotting.GREY, {"width": 0})


def _stretch(span: list[float], fill: str, border: Figure) -> Figure:
    place = {"x0": span[0], "x1": span[1], "yref": "paper", "y0": 0, "y1": 1}
    return {"type": "rect", **place, "fillcolor": fill, "line": border, "layer": "below"}


def _caption(title: str) -> str:
    return f"<b>{plotting.text(title, _LONGEST_CAPTION)}</b>"
