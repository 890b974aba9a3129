"""What the charts share. A figure is the plain JSON that Plotly draws in the browser."""

import html
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from isoline.pipeline.report import formats

Figure: TypeAlias = dict[str, Any]

INK, MUTED, RULE = "#1c2430", "#667085", "#e4e7ec"
BLUE, RED, AMBER, GREEN, PURPLE = "#2563a8", "#d1342f", "#d98a00", "#1a7f4b", "#7a3fc4"
PALE_BLUE, PALE_RED, PALE_GREEN = "rgba(37,99,168,0.7)", "rgba(209,52,47,0.13)", "rgba(26,127,75,0.17)"
PALE_PURPLE, GREY = "#c9b3ea", "#dfe2e7"

_AXIS = {"gridcolor": "#f0f2f5", "linecolor": RULE, "zeroline": False, "automargin": True}
_AXIS |= {"exponentformat": "e", "minexponent": 7, "title": {"standoff": 8, "font": {"size": 12}}}
TEMPLATE = {
    "layout": {
        "font": {"family": "Inter, system-ui, sans-serif", "size": 11, "color": MUTED},
        "margin": {"l": 50, "r": 12, "t": 8, "b": 36},
        "showlegend": False,
        "dragmode": False,
        "hoverlabel": {"bgcolor": "white", "bordercolor": RULE, "font": {"color": INK}, "align": "left"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "annotationdefaults": {"showarrow": False},
    },
    "data": {"scatter": [{"mode": "lines", "line": {"width": 1.3, "color": BLUE}}]},
}


def text(users_text: str, longest: int = 60) -> str:
    """Plotly reads some HTML tags and entities in labels, and `%{...}` in templates."""
    return (
        html.escape(formats.name(users_text, longest), quote=False)
        .replace("%", "&#37;")
        .replace("$", "&#36;")
    )


def rounded(values: ArrayLike, digits: int = 3) -> list[Any]:
    """Numbers to `digits` digits of their range, which is all that a chart can show."""
    array = np.asarray(values, float)
    known = array[np.isfinite(array)]
    # The range between the deciles, so that one spike does not flatten the rest when zoomed in on.
    low, high = np.sort(known)[[len(known) // 10, -1 - len(known) // 10]].tolist() if len(known) else (0, 0)
    if high == low and len(known):
        low, high = known.min().item(), known.max().item()
    if 1e-15 < high - low < 1e15 and np.abs(known).max() < 1e100:
        array = array.round(digits - math.ceil(math.log10(high - low)))
    return array.tolist()  # NaN is written as null.


def markers(color: str, size: float, symbol: str = "circle") -> Figure:
    return {"mode": "markers", "marker": {"color": color, "size": size, "symbol": symbol}}


def bars(spans: list[list[float]], lane: float, color: str, notes: list[str]) -> Figure:
    """A thick line for each span, in one lane. The marks at its ends keep a short one visible."""
    marker = {"symbol": "line-ns", "size": 8.5, "line": {"color": color, "width": 2}}
    return {
        "x": [end for span in spans for end in (*span, None)],
        "y": [lane] * 3 * len(spans),
        "hovertext": [note for note in notes for _ in range(3)],
        "hoverinfo": "text",
        "mode": "lines+markers",
        "line": {"color": color, "width": 12},
        "marker": marker,
    }


def level_line(y: float, label: str = "", axis: str = "y") -> Figure:
    """A dashed line across a panel."""
    return {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "yref": axis,
        "y0": y,
        "y1": y,
        "line": {"color": MUTED, "width": 1, "dash": "3px,3px"},
        "label": {"text": label, "textposition": "end", "font": {"size": 10}},
    }


def titled(title: str, **settings: Any) -> Figure:
    """An axis."""
    return {"title": {"text": title}, **settings}


def spread(size: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices below `size`, with the first and the last."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)
