"""One table of awkward cells gives the same records, whichever way it comes in."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import apache_beam as beam
import numpy as np
import pytest

from isoline import StreamMonitor
from isoline.pipeline.beam.run import run_job
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.live import JsonDecoder, Lines
from isoline.pipeline.watch.command import watch
from isoline.transforms import Monitor
from tests.pipeline.helpers import records, write
from tests.transforms import helpers as on_beam

PARIS = ZoneInfo("Europe/Paris")
START = int(datetime(2026, 3, 28, 21, tzinfo=PARIS).timestamp())  # The clocks go forward five hours later.
ROWS = 400
SPEC = {"key": "k", "time": "t", "label": "y", "detector": {"timezone": "Europe/Paris"}}

# row: (field, as written, what it means)
READ = {
    10: ("t", (START + 600) * 10**6, START + 600),
    11: ("t", (START + 660) * 10**9, START + 660),
    12: ("t", str(START + 720), START + 720),
    13: ("t", "2026-03-28 21:13:00 CET", START + 780),
    14: ("t", "28 Mar 2026 21:14", START + 840),
    330: ("t", "2026-03-29T02:30", START + 330 * 60),
    200: ("a", "#N/A", None),
    201: ("a", " null ", None),
    202: ("a", "-", None),
    203: ("a", " 0.5", 0.5),
    204: ("a", "48%", 48),
    205: ("a", "($1.25)", -1.25),
    206: ("a", "\u22122", -2),
    207: ("a", True, 1),
    208: ("k", " Zu\u0308rich ", "Zürich"),
    209: ("y", "n/a", None),
}
REJECTED = {
    220: ("a", "warm", "a: 'warm' is not a number"),
    221: ("a", [1], "a: '[1]' is not a number"),
    222: ("a", "1e999", "a: the value is infinite"),
    223: ("t", "never", "t: 'never' is not a time"),
    224: ("t", "N/A", "t: the time is missing"),
    225: ("k", " ", "k: the key is missing"),
}


def tables():
    """The awkward events, and the plain ones that they stand for."""
    noise = np.random.default_rng(0).normal(size=(ROWS, 2)).round(3).tolist()
    clean = [
        {"k": "Zürich", "t": START + 60 * i, "a": a, "b": b, "y": "ok"} for i, (a, b) in enumerate(noise)
    ]
    awkward = [event | {"b": str(event["b"])} for event in clean]
    for row, (name, written, _) in (READ | REJECTED).items():
        awkward[row][name] = written
    for row, (name, _, meant) in READ.items():
        clean[row][name] = meant
    return awkward, [event for row, event in enumerate(clean) if row not in REJECTED]


def job(folder, events, spec):
    files = {"source": {"path": write(folder / "e.jsonl", events)}}
    return make_job(spec | files | {"output": {"path": str(folder / "out"), "scores": True}})


def by_run(folder, events, spec):
    run_job(job(folder, events, spec))
    return records(folder / "out", "scores"), records(folder / "out", "rejected")


def by_watch(folder, events, spec):
    watch(job(folder, events, spec), True, lambda: False)
    return records(folder / "out", "scores"), records(folder / "out", "rejected")


def by_stream(folder, events, spec):
    """Messages in groups, through the decoder of streaming jobs and the transform for unbounded input."""
    layout = Layout.of(job(folder, events, spec))
    decoder, steps, unreadable = JsonDecoder(layout), [], []
    for start in range(0, ROWS, 50):
        messages = [json.dumps(event).encode() for event in events[start : start + 50]]
        for batch, rejected in decoder.decode(Lines.of_messages("topic", range(start, start + 50), messages)):
            steps.append((on_beam.stamped([batch], lambda _, at=START + 60 * start: at), None))
            unreadable += rejected
    source = on_beam.script(steps, beam.coders.PickleCoder())
    found = on_beam.run(source, Monitor(layout.spec), ("scores", "rejected"), **on_beam.STREAMING)
    return found["scores"], unreadable + found["rejected"]


def by_transform(folder, events, spec):
    found = on_beam.run(events, Monitor(**spec), ("scores", "rejected"))
    return found["scores"], found["rejected"]


def by_python(folder, events, spec):
    results = StreamMonitor(**spec).process(events)
    return results.scores, results.rejected


def essence(scores):
    ordered = sorted(scores, key=lambda record: record["n"])
    return [(r["id"], r["time"], round(r["score"], 4), r["alarm"], r["label"]) for r in ordered]


@pytest.mark.parametrize("way", [by_run, by_watch, by_stream, by_transform, by_python])
def test_awkward_cells_mean_the_same_everywhere(tmp_path, way):
    awkward, clean = tables()
    spec = SPEC | {"features": ["a", "b"]}
    scores, rejected = way(tmp_path, awkward, spec)
    assert essence(scores) == essence(by_python(tmp_path, clean, spec)[0])
    assert any(record["score"] for record in scores)
    assert sorted(record["reason"] for record in rejected) == sorted(why for *_, why in REJECTED.values())


@pytest.mark.parametrize("way", [by_run, by_watch, by_stream])
def test_json_numbers_in_quotes_are_features_without_being_named(tmp_path, way):
    clean = [{"k": "a", "t": START + i, "a": i % 7, "b": i % 11 / 4, "y": "ok"} for i in range(ROWS)]
    # Ids that now and then look like numbers are still no feature.
    quoted = [e | {"b": str(e["b"]), "trace": "12e3" if i % 9 == 8 else f"f{i}"} for i, e in enumerate(clean)]
    assert essence(way(tmp_path, quoted, SPEC)[0]) == essence(by_python(tmp_path, clean, SPEC)[0])
