"""The incidents that are known to have happened, for a backtest: a file with key, start and end."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isoline.kernels.arrays import Integers
from isoline.models.events.cells import distinct, text_of
from isoline.models.events.fields import Fields
from isoline.models.events.keys import join_key
from isoline.models.events.times import COMPACT, NO_TIME
from isoline.models.monitor.backtest import KnownIncident
from isoline.pipeline.errors import JobError, listed, shortened
from isoline.pipeline.job.job import Job
from isoline.pipeline.job.source import Source
from isoline.pipeline.read.files import find_parts, read_part
from isoline.pipeline.read.guess import best_styles, may_be_spreadsheet_days, values_of
from isoline.pipeline.read.layout import folded
from isoline.pipeline.read.series_names import labels_of, name_of

MAX_KNOWN = 100_000

_DATE_ALONE = r"^\s*(\w+[-./ ]\w{1,9}[-./, ]+\d{1,4}|(19|20)\d{6})\s*$"
_DAY = 86_400 * 10**6


def read_known(path: str, job: Job) -> dict[str, KnownIncident]:
    """Each incident by its place in the file. A bad row raises, since to skip it would falsify the result."""
    if job.time is None:
        raise JobError("known incidents are matched by their times: set time in the job")
    fields, places = _read(Source(path=(path,), encoding=job.source.encoding))
    has_key = "key" in fields or all(folded(name) in fields for name in job.key_columns)
    if not (has_key and "start" in fields and "end" in fields):
        raise JobError(f"{path} needs the columns key, start and end, but has {listed(fields)}")
    style, zone = _time_style(fields, job.source.time_format), job.context.timezone
    starts, ends = fields.times("start", zone, style), _ends(fields, zone, style)
    ends = np.where(ends == NO_TIME, starts, ends)
    fields.reject(ends < starts, "it ends before it starts")
    for row, reason in sorted(fields.problems.items()):
        raise JobError(f"{places[row]}: {reason}")
    known = map(KnownIncident, _keys(fields, job), starts.tolist(), ends.tolist())
    return dict(zip(places, known, strict=True))


def _read(source: Source) -> tuple[Fields, list[str]]:
    """Every cell as text, and the place of each row."""
    tables, places = [], []
    for part in find_parts(source):
        for chunk in read_part(part, source, lambda _: True):
            for record in chunk.rejected:
                raise JobError(f"{part.name}, row {record['row']}: {record['reason']}")
            places += [f"{part.name}, row {row}" for row in chunk.rows]
            if len(places) > MAX_KNOWN:
                raise JobError(f"{part.name} has more than {MAX_KNOWN:,} incidents")
            tables.append(pa.table({folded(name): text_of(cells) for name, cells in chunk.columns.items()}))
    if not places:
        raise JobError(f"{listed(source.path or ())} has no incidents")
    table = pa.concat_tables(tables, promote_options="default")
    return Fields({name: table[name].combine_chunks() for name in table.column_names}, len(places)), places


def _time_style(fields: Fields, given: str | None) -> str | None:
    """A few incidents seldom tell the day from the month, so the job's `time_format` may."""
    times = values_of(pa.concat_arrays([fields["start"], fields["end"]]))
    styles = best_styles(
        times, [*dict.fromkeys([given or COMPACT, COMPACT, None, "day-first", "month-first"])]
    )
    is_open = styles[:2] == ["day-first", "month-first"] or may_be_spreadsheet_days(times)
    if is_open and (given is None or styles[0] != given):
        raise JobError(f"'{shortened(times[0].as_py())}' is ambiguous: write times as 2024-01-31 14:05")
    return styles[0]


def _ends(fields: Fields, zone: str, style: str | None) -> Integers:
    """NO_TIME where there is none. A date alone stands for the whole of that day."""
    ends = fields.times("end", zone, style, may_be_missing=True)
    is_date = pc.match_substring_regex(fields["end"], _DATE_ALONE).fill_null(False)
    return ends + (_DAY - 1) * (is_date.to_numpy(zero_copy_only=False) & (ends != NO_TIME))


def _keys(fields: Fields, job: Job) -> list[str | None]:
    """None stands for any key. The parts of a key of several columns may be in columns of their own."""
    if not job.key_columns:
        return [None] * fields.size
    names = ["key"] if "key" in fields else map(folded, job.key_columns)
    columns = [[texts[code] for code in codes] for texts, codes in (distinct(fields[name]) for name in names)]
    keys = [join_key(values) if any(values) else None for values in zip(*columns, strict=True)]
    if job.source.prometheus:  # Labels may be written in any order.
        return [name_of(labels) if key and (labels := labels_of(key)) else key for key in keys]
    return keys
