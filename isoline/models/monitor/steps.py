"""A group of keys' rows through their drift tests and detectors, each in one call."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from isoline.models.drift.estimator import update_keys
from isoline.models.drift.window import Window
from isoline.models.frames import cause_record
from isoline.models.monitor.key_models import KeyModels
from isoline.models.monitor.processor import add_fit, heading_at
from isoline.models.monitor.records import EventTable, Output, Record, StreamName
from isoline.models.monitor.routing import KeyGroup
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.results import Scores

_ANSWERS = ("score", "p_value", "alarm", "ready")


def run_models(own: Sequence[KeyModels], group: KeyGroup, table: EventTable, output: Output) -> None:
    """Fill in the table's answers, and add alarms, fits and drift records. `own` are the group's models."""
    if young := [k for k, each in enumerate(own) if each.waiting is not None]:
        output.changed.update(group.codes[young].tolist())
        starts = group.starts.tolist()
        if held := [k for k in young if own[k].hold(group.rows, starts[k], starts[k + 1])]:
            if len(held) == len(own):
                return
            others = np.delete(np.arange(len(own)), held)
            group, own = group.part(others), [own[k] for k in others.tolist()]
    spec = own[0].spec
    onsets = [] if spec.drift is None else _test_drift(own, group, table, output)
    if spec.on_drift == "adapt" and onsets:
        models: dict[int, Any] = dict(zip(group.codes.tolist(), own, strict=True))
        # A detector adapts once it has seen the row that brought the verdict.
        for start, end in pairwise([0, *(row + 1 for row in onsets), len(group.rows)]):
            if start:
                models[table.codes[group.places[start - 1]]].detector.adapt()
            if end > start:
                part = group.between(start, end)
                _detect(spec, [models[code] for code in part.codes.tolist()], part, table, output)
    elif spec.detector is not None:
        _detect(spec, own, group, table, output)


def _test_drift(own: Sequence[KeyModels], group: KeyGroup, table: EventTable, output: Output) -> list[int]:
    """Returns the group's rows at which a drift began, in order."""
    onsets, times = [], group.rows.times
    tests: list[Any] = [each.drift for each in own]
    for k, row, window in update_keys(tests, group.rows, group.starts, learn=own[0].spec.learn):
        code, time = int(group.codes[k]), None if times is None else int(times[row])
        output.add("drift", int(group.places[row]), drift_record(table.names[code], own[k], window, time))
        output.changed.add(code)
        if window.onset:
            onsets.append(row)
    return sorted(onsets)


def process_keys(detectors: Any, rows: Any, starts: Any) -> Scores:
    parts = [
        (start, detector.process_many(rows[start:end], explain=True))
        for detector, (start, end) in zip(detectors, pairwise(starts.tolist()), strict=True)
    ]
    return Scores(
        **{name: np.concatenate([getattr(part, name) for _, part in parts]) for name in _ANSWERS},
        fits=[(start + row, fit) for start, part in parts for row, fit in part.fits],
        explanations={
            start + row: found for start, part in parts for row, found in part.explanations.items()
        },
    )


def _detect(
    spec: MonitorSpec, own: Sequence[KeyModels], group: KeyGroup, table: EventTable, output: Output
) -> None:
    scores = process_keys([each.detector for each in own], group.rows, group.starts)
    for name in _ANSWERS:
        table.answers[name][group.places] = getattr(scores, name)
    for row, fit in scores.fits:
        add_fit(output, table, int(group.places[row]), fit)
    if scores.explanations:
        rows = np.flatnonzero(scores.alarm)
        places = group.places[rows]
        for row, place, alarm in zip(rows.tolist(), places.tolist(), table.to_records(places), strict=True):
            alarm["causes"] = [*map(cause_record, scores.explanations[row])]
            output.add("alarms", place, alarm)


def drift_record(name: StreamName, models: KeyModels, window: Window, time: int | None) -> Record:
    """`time` is that of the window's last event. A full window of time has its own end."""
    start_n, end_n = models.drift_start + window.start + 1, models.drift_start + window.end
    heading = heading_at(name, end_n, time if window.time is None else window.time)
    return heading | {"start_n": start_n, "end_n": end_n} | window.findings()
