"""The region that a key's final model takes as normal, over its two most relevant features."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from isoline.kernels.arrays import Flags, Floats
from isoline.kernels.detector.baseline import LEVEL
from isoline.kernels.sampling.geometry import FOLLOW
from isoline.models.detector.estimator import LevelSetDetector
from isoline.models.detector.fit import Fit
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.state import StateError
from isoline.pipeline.errors import JobError
from isoline.pipeline.report import plotting
from isoline.pipeline.report.plotting import Figure, markers, rounded, spread, titled
from isoline.pipeline.report.results import RunFolder
from isoline.pipeline.report.stream import Incident, Stream

_GRID, _DOTS, _INCIDENTS, _HEIGHT = 48, 250, 40, 250
_REACH = 2.5  # widths of the bulk: an incident beyond that is drawn at the edge


class _Feature(NamedTuple):
    """A wandering feature is judged by its distance from a moving baseline, so the region moves with it.

    `sample` is the reservoir, moved to where the baseline ended.
    """

    name: str
    sample: Floats
    weights: Floats
    follow: float
    baseline: float
    is_residual: bool

    def place(self, incident: Incident) -> float:
        """Where the incident's worst moment lies; at the usual value if this feature was no cause of it."""
        usual = float(np.nanmedian(self.sample))
        for cause in incident.causes:
            if cause["feature"] == self.name and cause["expected"] is not None:
                if self.is_residual:
                    return usual + cause["observed"] - cause["expected"]
                return cause["observed"] + self.follow * (self.baseline - cause["expected"])
        return usual

    def bulk(self) -> Floats:
        """The range of 99% of events. It takes the weights, since the reservoir favours the tails."""
        return np.nanquantile(self.sample, [0.005, 0.995], weights=self.weights, method="inverted_cdf")

    def surroundings(self) -> Floats:
        low, high = self.bulk()
        width = high - low or np.nanstd(self.sample) or abs(high) / 10 or 1.0
        return np.linspace(low - _REACH * width, high + _REACH * width, _GRID)

    def grid(self, places: list[float], normal: Flags) -> Floats:
        """Covers the bulk, the `normal` part of `surroundings`, and the `places` within them."""
        around = self.surroundings()
        ends = np.concatenate([self.bulk(), around[normal], places])
        low, high = ends.clip(around[0], around[-1])[[ends.argmin(), ends.argmax()]]
        margin = 1.5 * (around[1] - around[0])
        return np.linspace(low - margin, high + margin, _GRID)

    @property
    def title(self) -> str:
        return plotting.text(self.name, 30) + (" − its seasonal value" if self.is_residual else "")


def level_set_charts(
    results: RunFolder, streams: list[Stream], alarm_score: float | None
) -> Iterator[tuple[Stream, Figure]]:
    """The charts of those `streams` whose models the run kept."""
    wanted = {(stream.key, stream.shard): stream for stream in streams}
    for record in results.records("models"):
        try:
            monitor = KeyMonitor.from_bytes(record["model"])
        except StateError as error:
            raise JobError(f"{results.folder.name}: cannot load a saved model: {error}") from None
        stream = wanted.get((monitor.key, monitor.shard))
        if stream and (figure := level_set_chart(monitor.detector, stream, alarm_score)):
            yield stream, figure


def level_set_chart(detector: LevelSetDetector, stream: Stream, alarm_score: float | None) -> Figure | None:
    """With one feature, the score against its value. None in warm-up, or with no numeric feature."""
    features = _most_relevant(detector, stream)
    if not features:
        return None
    names = {feature.name for feature in features}
    incidents = [i for i in stream.incidents if i.causes and i.causes[0]["feature"] in names][:_INCIDENTS]
    places = [[feature.place(incident) for incident in incidents] for feature in features]
    x, y = features[0], features[-1]
    moving = bool(x.follow or y.follow)
    normal = detector.contour_scores(x.name, y.name, x.surroundings(), y.surroundings()) < (alarm_score or 3)
    extents: list[Any] = [normal.any(axis=0), normal.any(axis=1)][-len(features) :]
    grids = [*map(_Feature.grid, features, places, extents)]
    layout: Figure = {"height": _HEIGHT, "xaxis": titled(x.title, ticks="", range=grids[0][[0, -1]].tolist())}
    if len(features) == 1:
        values = np.linspace(grids[0][0], grids[0][-1], 4 * _GRID)
        scores = detector.contour_scores(x.name, x.name, [0.0], values)[:, 0]
        layout["yaxis"] = titled("score", rangemode="tozero")
        layout["shapes"] = [plotting.level_line(alarm_score, "alarm level")] if alarm_score else []
        curve = {"x": rounded(values, 4), "y": scores.round(2).tolist()}
        return {
            "data": [curve | {"hovertemplate": "score %{y} at %{x}<extra></extra>"}],
            "layout": layout,
            "moving": moving,
        }
    layout["yaxis"] = titled(y.title, ticks="", range=grids[1][[0, -1]].tolist())
    dots = spread(len(x.sample), _DOTS)
    traces = [
        *_contours(grids, detector.contour_scores(x.name, y.name, *grids), alarm_score),
        {"x": rounded(x.sample[dots]), "y": rounded(y.sample[dots]), "hoverinfo": "skip"}
        | markers("rgba(28,36,48,0.4)", 2.5),
        _incident_marks(np.array(places), grids),
    ]
    return {"data": traces, "layout": layout, "moving": moving}


def _most_relevant(detector: LevelSetDetector, stream: Stream) -> list[_Feature]:
    state = detector.get_state()
    if not state["fitted"]:
        return []
    options, fit = state["options"], Fit.from_state(state["fitted"], state["options"]["seed"])
    columns, axes = fit.level_set.geometry.columns, fit.level_set.geometry.axes
    follows = dict(zip(columns.tolist(), axes[:, FOLLOW].tolist(), strict=True))
    # The columns of categorical fields come first; then each numeric feature, followed by its lags.
    names, step, values = state["features"]["names"], options["lags"] + 1, fit.sample.values
    first = state["tracks"].shape[1] - step * len(names)
    places = {name: first + step * index for index, name in enumerate(names)}
    varying = [
        name for name in sorted(places) if places[name] in follows and np.nanstd(values[:, places[name]])
    ]
    features = []
    for name in [name for name in dict.fromkeys(stream.suspects + varying) if places.get(name) in follows][
        :2
    ]:
        column = places[name]
        follow, baseline = follows[column], float(state["tracks"][LEVEL, column])
        sample = values[:, column] + follow * (baseline - values[:, column] + fit.sample["gaps"][:, column])
        features.append(
            _Feature(name, sample, fit.sample["weight"], follow, baseline, bool(options["seasonality"]))
        )
    return features


def _contours(grids: list[Floats], scores: Floats, alarm_score: float | None) -> list[Figure]:
    """The alarm level in bold, and inside it the regions that hold 90%, 99% and so on of events."""
    grid = {"type": "contour", "x": rounded(grids[0], 4), "y": rounded(grids[1], 4), "showscale": False}
    grid["z"] = scores.clip(0, 12).round(2).tolist()
    last = math.ceil(alarm_score or 4) - 1
    inner = {
        "contours": {"coloring": "none", "start": 1, "end": max(last, 1), "size": 1},
        "autocontour": False,
    }
    inner |= {
        "line": {"color": "rgba(37,99,168,0.5)", "width": 0.7},
        "hovertemplate": "score %{z}<extra></extra>",
    }
    if alarm_score is None:
        return [grid | inner]
    edge = {"contours": {"type": "constraint", "operation": ">", "value": alarm_score}, "hoverinfo": "skip"}
    edge |= {"fillcolor": "rgba(37,99,168,0.13)", "line": {"color": plotting.BLUE, "width": 1.8}}
    return [grid | edge, grid | inner]


def _incident_marks(places: Floats, grids: list[Floats]) -> Figure:
    shown = np.array([row.clip(grid[1], grid[-2]) for row, grid in zip(places, grids, strict=True)])
    beyond = (shown != places).any(axis=0)
    trace = {"x": shown[0].tolist(), "y": shown[1].tolist(), "hoverinfo": "text", **markers(plotting.RED, 7)}
    trace["marker"]["symbol"] = np.where(beyond, "circle-open", "circle").tolist()
    trace["hovertext"] = np.where(beyond, "an incident beyond the chart", "an incident").tolist()
    return trace
