"""A group of keys' rows through their detectors and drift tests, each in one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.models.detector.fleet import process_keys
from isoline.models.drift.estimator import update_keys
from isoline.models.drift.window import Window
from isoline.models.frames import cause_record
from isoline.models.monitor.key_models import KeyModels
from isoline.models.monitor.processor import add_fit, heading_at
from isoline.models.monitor.records import EventTable, Output, Record, StreamName
from isoline.models.monitor.routing import KeyGroup
from isoline.models.monitor.spec import MonitorSpec

_ANSWERS = ("score", "p_value", "alarm", "ready")
_ADAPT_EVERY = 32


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
    if own[0].spec.on_drift == "report":
        _run(own, group, table, output)
        return
    # Each model depends on the other. They meet at fixed counts, so that it does not matter where blocks end.
    by_code, n = dict(zip(group.codes.tolist(), own, strict=True)), table.n[group.places]
    firsts = np.repeat(n[group.starts[:-1]], np.diff(group.starts))
    for piece in group.pieces((n - 1) // _ADAPT_EVERY - (firsts - 1) // _ADAPT_EVERY):
        models = [by_code[code] for code in piece.codes.tolist()]
        _run(models, piece, table, output)
        for k in np.flatnonzero(table.n[piece.places[piece.starts[1:] - 1]] % _ADAPT_EVERY == 0).tolist():
            models[k].adapt_if_drifted()


def _run(own: Sequence[KeyModels], group: KeyGroup, table: EventTable, output: Output) -> None:
    spec, times = own[0].spec, group.rows.times
    cycles = None if spec.detector is None else _detect(spec, own, group, table, output)
    if spec.drift is None:
        return
    tests: list[Any] = [each.drift for each in own]
    for k, row, window in update_keys(tests, group.rows, group.starts, cycles, spec.learn):
        code, time = int(group.codes[k]), None if times is None else int(times[row])
        output.add("drift", int(group.places[row]), drift_record(table.names[code], own[k], window, time))
        output.changed.add(code)
        own[k].has_drifted |= window.onset and spec.on_drift == "adapt"


def _detect(
    spec: MonitorSpec, own: Sequence[KeyModels], group: KeyGroup, table: EventTable, output: Output
) -> Floats | None:
    """Returns the periodic part of the rows' values, so that the drift tests compare like with like."""
    detectors: list[Any] = [each.detector for each in own]
    scores = process_keys(detectors, group.rows, group.starts, learn=spec.learn)
    table.urgencies[group.places], table.accepted[group.places] = scores.urgencies, scores.accepted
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
    return scores.cycles


def drift_record(name: StreamName, models: KeyModels, window: Window, time: int | None) -> Record:
    """`time` is that of the window's last event. A window of time has its own end."""
    start_n, end_n = models.drift_start + window.start + 1, models.drift_start + window.end
    heading = heading_at(name, end_n, time if window.time is None else window.time)
    return heading | {"start_n": start_n, "end_n": end_n} | window.findings()
