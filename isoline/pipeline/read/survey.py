"""A look at the start of a job's files, which settles what each column is before any worker reads them."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from isoline.models.events.cells import Cells, is_text
from isoline.models.events.fields import Wanted
from isoline.models.events.numbers import Notation, parse_numbers
from isoline.pipeline.errors import JobError, did_you_mean, listed, shortened
from isoline.pipeline.job.job import Job
from isoline.pipeline.job.source import Source
from isoline.pipeline.read import guess
from isoline.pipeline.read.chunk import Chunk
from isoline.pipeline.read.datasets import TARGET, target_is_a_class
from isoline.pipeline.read.files import Part, find_parts, read_part
from isoline.pipeline.read.layout import Layout, folded
from isoline.pipeline.read.mixed_series import refuse_mixed_series
from isoline.pipeline.read.sample import FirstRows, take_sample

_MAX_FILES = 256
_MIXED_UNITS = "in units that cannot be converted"


@dataclass
class Survey:
    source: Source
    parts: list[Part]
    layout: Layout
    sample: FirstRows
    doubts: dict[str, str]  # features that seem to be a "time", "counter", "id" or "label"

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        """Those of the first files."""
        for part in self.parts[:_MAX_FILES]:
            yield from read_part(part, self.source, wanted)


def survey(job: Job, parts: list[Part] | None = None) -> Survey:
    """Raises `JobError` if the files do not suit the job, or if it would lose a column or mix up series."""
    found = look_at(job, parts)
    for name, reason in found.layout.left_out.items():
        if reason.startswith(_MIXED_UNITS):
            raise JobError(f"'{shortened(name)}' is {reason}: write it in one, or list it under ignore")
    if not job.source.prometheus:  # There the key is the whole series.
        refuse_mixed_series(found.chunks, found.layout)
    return found


def look_at(job: Job, parts: list[Part] | None = None, needs_time: bool = True) -> Survey:
    """Raises `JobError` if the files are missing, are ambiguous, or lack a column that the job names."""
    source, layout = job.source, Layout.of(job)
    parts = parts or find_parts(source)
    unclaimed = job.label is None and TARGET not in (*layout.named, *job.ignore)
    if source.dataset and unclaimed and target_is_a_class(source.dataset):
        layout = _with_spec(layout, label=TARGET)
    sample = take_sample(parts, source, layout)
    time = layout.spec.time if needs_time or layout.spec.time in sample.names else None
    layout = _with_spec(layout, time=time, keep=_with_nested(layout.spec.keep, sample.names))
    _check_names(layout, sample, parts, source)
    layout = _with_columns(layout, sample, source.decimal is None)
    _check_features(layout, sample, parts[0])
    _check_feature_options(job, layout)
    if time in sample.cells:
        further, typed = _cells_of(time, parts, source, layout), all(part.format != "csv" for part in parts)
        style = guess.time_style(time, sample.cells[time], source.time_format, further, typed)
        layout = replace(layout, time_style=style)
    if all(part.format != "jsonl" for part in parts):
        layout = replace(layout, carry_as_text=False)
    return Survey(source, parts, layout, sample, _doubts(layout, sample))


def unopened(job: Job) -> Survey:
    """What is known without a look at the input, as for a stream."""
    parts = [Part(path, job.source.format or "csv") for path in job.source.path or ()]
    return Survey(job.source, parts, Layout.of(job), FirstRows([], {}, {}), {})


def _with_spec(layout: Layout, **changes: Any) -> Layout:
    return replace(layout, spec=layout.spec.model_copy(update=changes))


def _with_nested(keep: tuple[str, ...], names: list[str]) -> tuple[str, ...]:
    """To keep an object is to keep the fields in it."""
    inside = {kept: [name for name in names if folded(name).startswith(f"{folded(kept)}.")] for kept in keep}
    return tuple(name for kept in keep for name in ([kept] if kept in names else inside[kept] or [kept]))


def _check_names(layout: Layout, sample: FirstRows, parts: list[Part], source: Source) -> None:
    spec = layout.spec
    settings = {"key": spec.key_columns, "time": [spec.time], "label": [spec.label], "keep": spec.keep}
    settings |= {"features": spec.features or (), "categorical": spec.context.categorical}
    for setting, names in settings.items():
        for name in names:
            if (
                name
                and name not in sample.names
                and next(_cells_of(name, parts, source, layout), None) is None
            ):
                raise _no_such_column(setting, name, sample.names, parts[0])
    # Ignoring a column that is not there does no harm, unless it is a slip for one that is.
    others = [name for name in sample.names if name not in layout.named and not layout.is_ignored(name)]
    for name in spec.ignore:
        is_there = any(f"{folded(column)}.".startswith(f"{folded(name)}.") for column in sample.names)
        if not is_there and difflib.get_close_matches(folded(name), [*map(folded, others)], 1, 0.7):
            raise _no_such_column("ignore", name, others, parts[0])


def _no_such_column(setting: str, name: str, columns: list[str], part: Part) -> JobError:
    advice = did_you_mean(name, columns)
    if part.format == "csv" and advice.startswith("choose"):
        advice += " (if these are not its columns, set source.skip_rows or source.delimiter)"
    return JobError(f"{setting}: {part.name} has no column '{shortened(name)}'; {advice}")


def _cells_of(name: str, parts: list[Part], source: Source, layout: Layout) -> Iterator[Cells]:
    """A JSON field may first appear on any line, and a column in any file."""
    for part in parts:
        for chunk in read_part(part, source, lambda column: layout.name_of(column) == name):
            if not chunk.columns and part.format != "jsonl":
                break
            yield from chunk.columns.values()


def _with_columns(layout: Layout, sample: FirstRows, find_notation: bool) -> Layout:
    """Sort the columns into numeric, left out, and those that have no value yet."""
    spec = layout.spec
    features = set(spec.features or ()) - {*spec.context.categorical}
    left_out, candidates = {}, {}
    for name in sample.names:
        if name in features or (name not in layout.named and not spec.features and layout.wanted(name)):
            candidates[name] = sample.cells.get(name, pa.nulls(0))  # A file with no rows has only names.
        elif name not in layout.named:
            left_out[name] = (
                "ignored" if layout.is_ignored(name) or not spec.features else "not under features"
            )
    _check_width(candidates, layout)
    units = {}
    for name, cells in candidates.items():
        candidates[name], units[name] = guess.without_units(cells)
    usual, notations = guess.number_notations(candidates) if find_notation else (layout.notation, {})
    numeric, undecided = {}, []
    for name, cells in candidates.items():
        notation = notations.get(name, usual)
        reason = guess.why_not_numbers(cells, notation, named=name in features)
        if not reason and len(units[name]) > 1:
            reason = f"{_MIXED_UNITS} ({listed(units[name])})"
        if reason and name in features:
            raise JobError(
                f"features: '{shortened(name)}' is {reason}: take it out, or list it under categorical"
            )
        if reason:
            left_out[name] = reason
        elif name in features or len(guess.values_of(cells)):
            numeric[name] = notation
        else:
            undecided.append(name)
    if spec.label in sample.cells and _is_numeric_label(sample.cells[spec.label], usual):
        numeric[spec.label] = usual
    layout = replace(layout, notation=usual, numeric=numeric, left_out=left_out, undecided=tuple(undecided))
    return replace(layout, units={name: units[name][0] for name in numeric if units.get(name)})


def _check_width(columns: dict[str, pa.Array], layout: Layout) -> None:
    """Before the notations are looked for, which would take long in a very wide file."""
    limit = layout.spec.max_features
    if len(columns) > limit:
        filled = (cells for cells in columns.values() if len(guess.values_of(cells)))
        numeric = (cells for cells in filled if not all(guess.why_not_numbers(cells, n) for n in Notation))
        if next(islice(numeric, limit, None), None) is not None:
            raise JobError(f"more than {limit:,} columns are numeric: name the ones to use under features")


def _is_numeric_label(cells: pa.Array, notation: Notation) -> bool:
    values = guess.values_of(cells)
    if not is_text(values) or not len(values) or values[0].as_py().isalpha():
        return False
    return not len(parse_numbers(values, notation)[1])


def _check_features(layout: Layout, sample: FirstRows, part: Part) -> None:
    if not (layout.features or layout.undecided or layout.spec.features or layout.spec.context.categorical):
        reasons = "; ".join(f"{shortened(name)} is {why}" for name, why in islice(layout.left_out.items(), 5))
        advice = ": if the columns look wrong, set source.delimiter or source.skip_rows"
        raise JobError(
            f"{part.name} has no numeric column to score ({reasons or 'it has only ' + listed(sample.names)})"
            + (advice if part.format == "csv" else "")
        )


def _check_feature_options(job: Job, layout: Layout) -> None:
    features = (*(job.features or layout.features), *layout.undecided)
    for option in "direction", "min_change":
        by_feature = getattr(job.detector, option, None)
        for name in by_feature if isinstance(by_feature, dict) else ():
            if name not in features:
                advice = did_you_mean(str(name), features)
                raise JobError(f"detector.{option}: {name!r:.60} is not a feature; {advice}")


def _doubts(layout: Layout, sample: FirstRows) -> dict[str, str]:
    """Features that the user named are taken as meant."""
    if layout.spec.features:
        return {}
    parts = {
        name: guess.doubtful_part(name, sample.first[name], notation)
        for name, notation in layout.numeric.items()
        if name in sample.first and name != layout.spec.label
    }
    return {name: part for name, part in parts.items() if part}
