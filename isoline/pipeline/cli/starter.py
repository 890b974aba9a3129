"""A first job file for some data, with comments that show what else can be set."""

import json
from collections.abc import Iterable, Iterator
from importlib import resources
from typing import Any

import pyarrow.compute as pc
import yaml

from isoline.models.events.times import parse_times
from isoline.pipeline.errors import shortened
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.read.guess import naming_columns
from isoline.pipeline.read.mixed_series import separating_columns, take_turns
from isoline.pipeline.read.survey import Survey, look_at

_TEMPLATE = """\
# yaml-language-server: $schema={schema}
# Try it with `isoline check`, and run it with `isoline run`. Paths start from the working folder.

# A file or a glob: CSV, JSON Lines or Parquet.
source:
{source}

# One model for each value of this column, or of these columns.
{key}

# Events are taken in the order of this column; without it, in file order.
{time}

# The numbers to watch.
features:
{features}

# Columns to copy into the records.
# keep: {keep}

# True answers, if there are any: the report then rates the alarms against them.
{label}

detector:
  alarm_rate: 0.001  # the share of normal events that alarm
  # seasonality: week  # compare with the same time and day of the week (or: day)
  # timezone: Europe/Paris  # for the seasons, and for times that have no zone
  # lags: 4  # see each value together with the ones before it

drift:
  window: 512  # events, or a duration such as 1h

output:
  path: out
  format: jsonl  # or parquet
  scores: false  # true writes a record for every event
"""


def starter_job(source: dict[str, Any]) -> str:
    """The text of a job for this `source` section."""
    found = look_at(make_job({"source": source}))
    layout = found.layout
    parts = {name: "time" for name, reason in layout.left_out.items() if reason == "times"} | found.doubts
    time, label = (next((name for name in parts if parts[name] == part), None) for part in ("time", "label"))
    features = [name for name in (*layout.features, *layout.undecided) if name not in found.doubts]
    features = (
        features or [name for name in layout.features if name not in (time, label)] or [*layout.features]
    )
    time, label = (None if name in features else name for name in (time, label))
    key = _key(
        found, look_at(make_job({"source": source, "time": time, "label": label, "features": features}))
    )
    unused = {name: f"looks like a {part}".replace("a id", "an id") for name, part in found.doubts.items()}
    unused = {
        name: why
        for name, why in (unused | layout.left_out).items()
        if name not in (time, label, *key, *features)
    }
    return _TEMPLATE.format(
        schema=resources.files("isoline") / "job.schema.json",
        source="\n".join(f"  {name}: {_scalar(value)}" for name, value in source.items()),
        key=f"key: {_names(key)}"
        if key
        else f"# key: {_scalar(next(_possible_keys(found, unused), 'machine'))}",
        time=f"time: {_scalar(time)}" if time else "# time: timestamp",
        label=f"label: {_scalar(label)}" if label else "# label: anomaly",
        features="\n".join(
            [f"  - {_scalar(name)}" for name in features]
            + [f"  # - {_scalar(name)}  # {shortened(why, 80)}" for name, why in unused.items()]
        ),
        keep=_names([next(iter(unused), "order_id")]),
    )


def _key(untimed: Survey, timed: Survey) -> list[str]:
    """The columns that tell the file's series apart, in the file's order."""
    layout, cells = timed.layout, untimed.sample.cells
    key = separating_columns(timed.chunks, layout)
    unused = {name: cells[name] for name in layout.left_out if name in cells}
    if layout.spec.time in cells:
        times = parse_times(cells[layout.spec.time], "UTC", layout.time_style)
        whole = {name: column for name, column in unused.items() if len(column) == len(times)}
        for name in naming_columns(whole, layout.notation):
            if name not in key and take_turns(
                times, [whole[each] for each in key if each in whole], whole[name]
            ):
                key.append(name)
    return sorted(key, key=[*layout.left_out].index)


def _names(names: list[str]) -> str:
    return f"[{', '.join(map(_scalar, names))}]"


def _possible_keys(found: Survey, unused: Iterable[str]) -> Iterator[str]:
    for name in unused:
        cells = found.sample.cells.get(name)
        if (
            cells is not None
            and found.doubts.get(name) != "label"
            and not cells.type.num_fields
            and 1 < pc.count_distinct(cells).as_py() <= len(cells) / 4
        ):
            yield name


def _scalar(value: Any) -> str:
    """Plain where YAML leaves no doubt, else quoted, and always on one line."""
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = (value[:1].isalpha() or value[:1] == "/") and all(c.isalnum() or c in "_./-" for c in value)
    style = None if is_plain else '"'
    text = yaml.safe_dump([value], default_style=style, allow_unicode=True, width=float("inf"))
    return text.removeprefix("- ").rstrip("\n")
