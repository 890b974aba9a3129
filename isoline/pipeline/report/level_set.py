"""What a key's final model accepts, with its ordinary events and its incidents.

The model judges a value against what it expects at that moment, so the axes show the difference.
An incident can lie inside the region, as a long small shift does. It is then named, and not marked.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.models.events.rows import Rows
from isoline.models.history.steps import Steps
from isoline.models.state import StateError
from isoline.pipeline.errors import JobError
from isoline.pipeline.report import formats, plotting
from isoline.pipeline.report.plotting import Figure, markers, rounded, spread, titled
from isoline.pipeline.report.results import RunFolder
from isoline.pipeline.report.stream import Incident, Stream, link

_GRID, _DOTS, _INCIDENTS, _HEIGHT = 40, 250, 8, 250
_REACH = 6  # widths of the bulk: an incident beyond that is drawn at the edge, with its value
_DOT = markers("rgba(28,36,48,0.35)", 3) | {"hoverinfo": "skip"}


def level_set_charts(
    results: RunFolder, streams: list[Stream], alarm_score: float | None
) -> Iterator[tuple[Stream, Figure]]:
    """The charts of those `streams` whose models the run kept."""
    wanted = {(stream.key, stream.shard): stream for stream in streams if stream.ready and stream.steps}
    for record in results.records("models"):
        from isoline.models.monitor.key_monitor import KeyMonitor  # It loads river and Numba.

        try:
            monitor = KeyMonitor.from_bytes(record["model"])
        except StateError as error:
            raise JobError(f"{results.folder.name}: cannot load a saved model: {error}") from None
        stream = wanted.get((monitor.key, monitor.shard))
        if stream and (figure := _level_set_chart(monitor.detector, stream, alarm_score)):
            yield stream, figure


def _level_set_chart(detector: Any, stream: Stream, alarm_score: float | None) -> Figure | None:
    """With one feature, the score against its value. None in warm-up, or with no feature that varies."""
    steps = stream.steps
    assert steps is not None
    misses = (steps.readings.first - steps.readings.expected)[:, _ordinary(stream, steps)]
    samples = dict(zip(steps.names, misses, strict=True))
    samples = {name: sample for name, sample in samples.items() if np.isfinite(sample).any()}
    names = [name for name in samples if name in stream.suspects or len(np.unique(samples[name])) > 1][:2]
    if not names or detector.last_fit is None:
        return None
    if not np.isfinite(expected := _expected_next(detector, steps, names)).all():
        return None

    def scores(differences: Any) -> Floats:
        """On the grid of each feature's differences from what is expected."""
        values = [own + centre for own, centre in zip(differences, expected, strict=True)]
        across = values[0] if len(names) == 2 else values[0][:1]
        return detector.contour_scores(names[0], names[-1], across, values[-1])

    incidents = [i for i in stream.incidents if i.causes and i.causes[0]["feature"] in names][:_INCIDENTS]
    places = np.array([[incident.worst_miss(name) for incident in incidents] for name in names])
    there = np.array([scores(place[:, None]).item() for place in places.T])
    outside = (there > (alarm_score or 3)) & np.isfinite(places).all(axis=0)
    ranges = [_range(samples[name], row[outside]) for name, row in zip(names, places, strict=True)]
    grids = [_grid(samples[name], ends) for name, ends in zip(names, ranges, strict=True)]
    titles = [f"{plotting.text(name, 22)} − expected" for name in names]
    if len(names) == 1:
        curve = scores(grids)[:, 0]
        places, titles = np.vstack([places, there]), [*titles, "score"]
        ranges.append([0, 1.25 * float(max(curve.max(), *there, alarm_score or 3))])
        traces = [{"x": grids[0].tolist(), "y": curve.round(2).tolist(), "hoverinfo": "skip"}]
    else:
        traces = _contours(grids, scores(grids), alarm_score)
        traces.append(_DOT | {"x": rounded(samples[names[0]]), "y": rounded(samples[names[1]])})
    shown = [incident for incident, is_out in zip(incidents, outside, strict=True) if is_out]
    layout: Figure = {"height": _HEIGHT}
    layout |= {f"{axis}axis": titled(t, range=r) for axis, t, r in zip("xy", titles, ranges, strict=True)}
    if len(names) == 1 and alarm_score:
        layout["shapes"] = [plotting.level_line(alarm_score, "alarm level")]
    return {
        "data": [*traces, _marks(shown, places[:, outside], ranges)],
        "layout": layout,
        "features": len(names),
        "inside": [incident.number for incident in incidents if incident not in shown],
    }


def _expected_next(detector: Any, steps: Steps, names: list[str]) -> Floats:
    """At the moment for which `contour_scores` answers. A copy is shown one more event."""
    times = None if steps.times is None else steps.times[1, -1:] + steps.spacing()
    event = Rows(tuple(names), np.zeros((1, len(names))), times)
    copy = detector.from_bytes(detector.to_bytes())
    return copy.process_many(event, learn=False, bands=True).bands[1, 0]


def _ordinary(stream: Stream, steps: Steps) -> np.ndarray:
    """Steps at even distances, without those in warm-up or in an incident."""
    starts = steps.places[0]
    is_quiet = np.isfinite(steps.readings.expected).sum(axis=0) > 0
    for incident in stream.incidents:
        is_quiet[slice(*starts.searchsorted([incident.start_n, incident.end_n + 1]))] = False
    even = np.unique(starts.searchsorted(starts[0] + spread(starts[-1] - starts[0] + 1, _DOTS)))
    return even[is_quiet[even]]


def _bulk(sample: Floats) -> tuple[float, float, float]:
    """The ends of the usual values, and a width that is never 0."""
    known = sample[np.isfinite(sample)].clip(-1e300, 1e300)
    low, high = np.quantile(known, [0.01, 0.99], method="nearest").tolist()
    return low, high, high - low or abs(high) / 10 or 1.0


def _range(sample: Floats, places: Floats) -> list[float]:
    """Covers the usual values, and the `places` within reach of them."""
    low, high, width = _bulk(sample)
    ends = np.append(places.clip(low - _REACH * width, high + _REACH * width), [low, high])
    margin = max(0.12 * np.ptp(ends), 0.6 * width)
    return [float(ends.min() - margin), float(ends.max() + margin)]


def _grid(sample: Floats, ends: list[float]) -> Floats:
    """Fine around the usual values, and coarse beyond them."""
    low, high, width = _bulk(sample)
    fine = np.linspace(low - 0.6 * width, high + 0.6 * width, _GRID)
    coarse = np.linspace(ends[0], ends[1], _GRID // 3)
    return np.union1d(fine, coarse[(coarse < fine[0]) | (coarse > fine[-1])])


def _contours(grids: list[Floats], scores: Floats, alarm_score: float | None) -> list[Figure]:
    """The alarm level in bold, and inside it the regions that hold 90%, 99% and so on of events."""
    grid = {"type": "contour", "x": rounded(grids[0], 4), "y": rounded(grids[1], 4), "showscale": False}
    grid |= {"z": scores.clip(0, 12).round(1).tolist(), "hoverinfo": "skip"}
    last = max(math.ceil(alarm_score or 4) - 1, 1)
    inner = {"contours": {"coloring": "none", "start": 1, "end": last, "size": 1}, "autocontour": False}
    inner["line"] = {"color": "rgba(26,127,75,0.5)", "width": 0.7}
    if alarm_score is None:
        return [grid | inner]
    edge: Figure = {"contours": {"type": "constraint", "operation": ">", "value": alarm_score}}
    edge |= {"fillcolor": plotting.PALE_GREEN, "line": {"color": plotting.GREEN, "width": 1.8}}
    return [grid | edge, grid | inner]


def _marks(incidents: list[Incident], places: Floats, ranges: list[list[float]]) -> Figure:
    """Each incident by its number. One that is off the chart is an arrow at the edge, with its value."""
    low, high = np.array(ranges).T[:, :, None]
    shares = (places - low) / (high - low)
    beyond = (shares < 0) | (shares > 1)
    shares = np.where(beyond, shares.clip(0.06, 0.94), shares)
    names = [f"#{incident.number}" for incident in incidents]
    for axis, index in np.argwhere(beyond):
        names[index] += f" ({formats.number(places[axis, index])})"
    arrows = np.where(shares > 0.5, [["right"], ["up"]], [["left"], ["down"]])
    symbols = np.where(beyond.any(axis=0), "triangle-" + np.where(beyond[1], arrows[1], arrows[0]), "circle")
    x, y = (low + shares * (high - low)).tolist()
    return {
        "x": x,
        "y": y,
        "mode": "markers+text",
        "text": _without_overlaps(names, shares),
        "textposition": np.where(shares[0] > 0.5, "middle left", "middle right").tolist(),
        "textfont": {"color": plotting.RED, "size": 12},
        "marker": {"color": plotting.RED, "size": 9, "opacity": 1, "symbol": symbols.tolist()},
        "cliponaxis": False,
        "hovertext": names,
        "hoverinfo": "text",
        "customdata": [link(incident.stream, incident) for incident in incidents],
    }


def _without_overlaps(names: list[str], shares: Floats) -> list[str]:
    """Marks that fall together share the label of the worst, so that it can be read."""
    groups: dict[int, list[str]] = {}
    for index, name in enumerate(names):
        near = (first for first in groups if (abs(shares[:, first] - shares[:, index]) < (0.3, 0.08)).all())
        groups.setdefault(next(near, index), []).append(name)
    labels = [""] * len(names)
    for first, (name, *others) in groups.items():
        labels[first] = f"{name} and {len(others)} more" if others else name
    return labels
