"""A group of keys' rows through their detectors and drift tests, each in one call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np

from isoline.models.detector.fleet import process_keys
from isoline.models.drift.fleet import update_keys
from isoline.models.drift.window import Window
from isoline.models.monitor.key_models import KeyModels
from isoline.models.monitor.processor import add_fit, heading_at
from isoline.models.monitor.records import EventTable, Output, Record, StreamName
from isoline.models.monitor.routing import KeyGroup, matching_columns
from isoline.models.results import Scores

_ANSWERS = ("score", "p_value", "alarm", "ready")
_ADAPT_EVERY = 32
_Span = tuple[int, int, int | None]
_span: Callable[[Window], _Span] = attrgetter("start", "end", "time")


def run_models(
    own: Sequence[KeyModels], group: KeyGroup, table: EventTable, output: Output
) -> Iterator[tuple[KeyGroup, Scores]]:
    """Fill in the table's answers, and add fits and drift records. `own` are the group's models.

    Yields the detectors' scores with the rows that they are for, each key's in order.
    """
    if young := [k for k, each in enumerate(own) if each.waiting is not None]:
        output.changed.update(group.codes[young].tolist())
        starts = group.starts.tolist()
        if held := [k for k in young if own[k].hold(group.rows, starts[k], starts[k + 1])]:
            if len(held) == len(own):
                return
            others = np.delete(np.arange(len(own)), held)
            group, own = group.part(others), [own[k] for k in others.tolist()]
    if own[0].spec.on_drift == "report":
        yield from _run(own, group, table, output)
        return
    # Each model depends on the other. They meet at fixed counts, so that it does not matter where blocks end.
    by_code, n = dict(zip(group.codes.tolist(), own, strict=True)), table.n[group.places]
    firsts = np.repeat(n[group.starts[:-1]], np.diff(group.starts))
    for piece in group.pieces((n - 1) // _ADAPT_EVERY - (firsts - 1) // _ADAPT_EVERY):
        models = [by_code[code] for code in piece.codes.tolist()]
        yield from _run(models, piece, table, output)
        for k in np.flatnonzero(table.n[piece.places[piece.starts[1:] - 1]] % _ADAPT_EVERY == 0).tolist():
            models[k].adapt_if_drifted()


def _run(
    own: Sequence[KeyModels], group: KeyGroup, table: EventTable, output: Output
) -> Iterator[tuple[KeyGroup, Scores]]:
    spec, cycles = own[0].spec, None
    if spec.detector is not None:
        scores = _detect(own, group, table, output)
        yield group, scores
        cycles = scores.cycles  # With these taken out, the drift tests compare like with like.
    if spec.drift is None:
        return
    tests: list[Any] = [each.drift for each in own]
    quiet, others = update_keys(tests, group.rows, group.starts, cycles, spec.learn)
    if len(quiet.log):
        _add_drift(own, group, table, output, quiet.models, quiet.rows, quiet.spans(), quiet.findings())
    if others:
        keys, rows, windows = map(list, zip(*others, strict=True))
        _add_drift(own, group, table, output, keys, rows, map(_span, windows), map(Window.findings, windows))
        output.changed.update(group.codes[keys].tolist())
        for k, _, window in others:
            own[k].has_drifted |= window.onset and spec.on_drift == "adapt"


def _add_drift(
    own: Sequence[KeyModels],
    group: KeyGroup,
    table: EventTable,
    output: Output,
    keys: Any,
    rows: Any,
    spans: Iterable[_Span],
    findings: Iterable[Record],
) -> None:
    """`keys` and `rows` are the places in the group of each window's key, and of the row that closed it."""
    names = map(table.names.__getitem__, group.codes[keys].tolist())
    times = repeat(None) if group.rows.times is None else group.rows.times[rows].tolist()
    models = map(own.__getitem__, np.asarray(keys).tolist())
    output.records["drift"] += map(_drift_record, names, models, spans, times, findings)
    output.rows["drift"] += group.places[rows].tolist()


def _detect(own: Sequence[KeyModels], group: KeyGroup, table: EventTable, output: Output) -> Scores:
    detectors: list[Any] = [each.detector for each in own]
    has_bands = table.bands is not None
    scores = process_keys(detectors, group.rows, group.starts, learn=own[0].spec.learn, bands=has_bands)
    for name in _ANSWERS:
        table.answers[name][group.places] = getattr(scores, name)
    if table.bands is not None and scores.bands is not None:
        if group.rows.names == table.block.rows.names:
            table.bands[:, group.places] = scores.bands
        else:
            given, columns = matching_columns(group.rows.names, table.block.rows.names)
            table.bands[:, group.places[:, None], columns] = scores.bands[..., given]
    for row, fit in scores.fits:
        add_fit(output, table, int(group.places[row]), fit)
    return scores


def drift_record(name: StreamName, models: KeyModels, window: Window, time: int | None) -> Record:
    """`time` is that of the window's last event. A window of time has its own end."""
    return _drift_record(name, models, _span(window), time, window.findings())


def _drift_record(
    name: StreamName, models: KeyModels, span: _Span, time: int | None, findings: Record
) -> Record:
    (start, end, own_time), before = span, models.drift_start
    heading = heading_at(name, before + end, time if own_time is None else own_time)
    return {**heading, "start_n": before + start + 1, "end_n": before + end, **findings}
