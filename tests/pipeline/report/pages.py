"""Run small jobs, and take their reports apart."""

import base64
import gzip
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from isoline.models.history.steps import Readings, Steps
from isoline.pipeline.beam.run import run_job
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.report import write_report

PUMPS = {"key": "pump", "time": "time", "label": "fault"}
MARKUP_KEY = '</script><img src=x onerror="document.title=1">'
MARKUP_FEATURE = "<b>$x^2$</b> %{y} &amp; {{ 7*7 }}"
FOREIGN_KEY, FOREIGN_FEATURE = "ポンプ مضخة", "Давление"


class Page(HTMLParser):
    """`text` is what a reader sees before any script runs; `keys` and `figures` are what the script draws."""

    def __init__(self, html):
        super().__init__()
        self.tags, self._parts, self._hidden = [], [], False
        self.feed(html)
        self.text = " ".join("".join(self._parts).split())
        if found := re.search(r'<script id="content"[^>]*>([^<]*)', html):
            content = json.loads(gzip.decompress(base64.b64decode(found[1])))
            self.keys, self.figures = content["keys"], content["figures"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._hidden = tag in ("script", "style")
        self._parts.append(" " if tag in ("td", "dt", "dd") else "")

    def handle_data(self, data):
        self._parts.append("" if self._hidden else data)


def run(table, folder, output=None, **settings):
    """The output folder of a job on `table`."""
    pq.write_table(table, folder / "events.parquet")
    places = {"source": {"path": str(folder / "events.parquet")}, "output": {"path": str(folder / "out")}}
    places["output"] |= output or {}
    run_job(make_job(places | settings))
    return folder / "out"


def report(out):
    return Page(Path(write_report(str(out))).read_text("utf-8"))


def records(out, kind):
    return [
        json.loads(line) for path in out.glob(f"{kind}-*.jsonl") for line in path.read_text().splitlines()
    ]


def steps_of(values, seconds=None):
    """A step for each value of one feature."""
    places, values, blank = (
        np.arange(1, len(values) + 1),
        np.array([values]),
        np.full((1, len(values)), np.nan),
    )
    times = None if seconds is None else np.array([seconds, seconds]) * 10**6
    readings = Readings(values, values, values, blank, blank, blank)
    return Steps(np.array([places, places]), times, places % 2, np.abs(values[0]), ("a",), readings)


def milliseconds(time):
    return int(np.datetime64(time.removesuffix("Z"), "ms").astype(int))


def captions(figure):
    return [Page(note["text"]).text for note in figure["layout"]["annotations"]]


def with_odd_names(table):
    keys = {"pump-3": MARKUP_KEY, "pump-4": FOREIGN_KEY}
    table = table.set_column(1, "pump", [[keys.get(key, key) for key in table["pump"].to_pylist()]])
    return table.rename_columns({"vibration": MARKUP_FEATURE, "pressure": FOREIGN_FEATURE})
