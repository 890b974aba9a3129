"""Times from a column of any type. Other spellings are rewritten as ISO 8601, which DuckDB then reads."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isoline.models.monitor.records import EARLIEST, LATEST, TIME
from isoline.pipeline import sql
from isoline.pipeline.errors import JobError
from isoline.pipeline.read.numbers import Notation, holds_numbers, is_text, parse_numbers, without_missing

# Only ever detected: a job's time_format names the others.
EPOCH, COMPACT = "epoch", "compact"

_SHORT = r"(\d{1,2})"
_DAY_MONTH = rf"^{_SHORT}[./-]{_SHORT}[./-]"
_REWRITES = {
    "iso": [],
    "day-first": [(_DAY_MONTH + r"(\d{4})\b,?", r"\3-\2-\1"), (_DAY_MONTH + r"(\d\d)\b,?", r"20\3-\2-\1")],
    "month-first": [(_DAY_MONTH + r"(\d{4})\b,?", r"\3-\1-\2"), (_DAY_MONTH + r"(\d\d)\b,?", r"20\3-\1-\2")],
    "year-first": [(rf"^(\d\d)[./-]{_SHORT}[./-]{_SHORT}\b", r"20\1-\2-\3")],
    COMPACT: [
        (r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3"),
        (r"^((?:19|20)\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5:\6"),
    ],
}
_LOOSE_ISO = [
    (r"^(\d{4})(\d\d)(\d\d)[T _](\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (rf"^(\d{{4}})[./]{_SHORT}[./]{_SHORT}", r"\1-\2-\3"),
    (r"^(\d{4}-\d\d)$", r"\1-01"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"(\d) ([+-]\d\d:?\d\d)( [A-Z]{3,5})?$", r"\1\2"),
]
# DuckDB takes BST for Bangladesh and does not know CEST. CST, IST and the like name several zones.
_OFFSETS = {
    "+00:00": "UTC|GMT|WET",
    "+01:00": "BST|CET|WEST|MEZ",
    "+02:00": "CEST|EET|MESZ",
    "+03:00": "EEST|MSK",
    "+09:00": "JST|KST",
    "+10:00": "AEST",
    "+11:00": "AEDT",
    "-04:00": "EDT",
    "-05:00": "EST|CDT",
    "-06:00": "MDT",
    "-07:00": "MST|PDT",
    "-08:00": "PST",
}
_ZONE_LETTERS = r":\d\d(\.\d*)? ?[A-Za-z]{3,5}$"
_DATES = ("%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y")
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
_WORDED = [date + clock for date in _DATES for clock in _CLOCKS]
_WORDED += ["%a %b %d %H:%M:%S %Y", "%b %d, %Y @ %H:%M:%S.%f"]  # C's ctime, and Kibana
_WORDED_WITH_ZONE = ["%d/%b/%Y:%H:%M:%S%z", "%a, %d %b %Y %H:%M:%S%z"]  # access logs, and HTTP

_MICROS_PER_UNIT = {"epoch-seconds": 1e6, "epoch-milliseconds": 1e3, "spreadsheet": 86400e6}
_SPREADSHEET_DAYS_TO_1970 = 25569


def parse_times(column: pa.Array, style: str | None, zone: str) -> pa.Array:
    """Timestamps in UTC, with null for a missing or unusable cell. A time with no zone is in `zone`.

    With no `style`, a cell may be ISO 8601 or an epoch number.
    """
    times = _parsed(column, style, zone)
    micros = times.view(pa.int64())
    in_range = pc.and_(pc.greater_equal(micros, EARLIEST), pc.less(micros, LATEST))
    return pc.if_else(in_range, times, None) if in_range.false_count else times


def _parsed(column: pa.Array, style: str | None, zone: str) -> pa.Array:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_timestamp(column.type):
        return _in_utc(column, zone)
    if pa.types.is_duration(column.type):
        return column.cast(pa.duration("us"), safe=False).view(TIME)
    if style == EPOCH or style in _MICROS_PER_UNIT or (style is None and holds_numbers(column.type)):
        return _from_numbers(column, style or EPOCH, zone)
    if not (is_text(column) or holds_numbers(column.type)):
        return pa.nulls(len(column), TIME)
    times = _from_text(column.cast(pa.string()), style or "iso", zone)
    if style is None and times.null_count > column.null_count:
        times = pc.coalesce(times, _from_numbers(column, EPOCH, zone))
    return times


def _in_utc(times: pa.Array, zone: str) -> pa.Array:
    times = times.cast(pa.timestamp("us", times.type.tz), safe=False)
    if times.type.tz is None and zone != "UTC":
        times = pc.assume_timezone(times, zone, ambiguous="earliest", nonexistent="latest")
    return times.view(TIME)


def _from_numbers(column: pa.Array, style: str, zone: str) -> pa.Array:
    if is_text(column):
        column = pc.replace_substring(column, ",", ".")
    numbers = parse_numbers(column, Notation.PLAIN)[0].to_numpy(zero_copy_only=False)
    if style == EPOCH:
        # Seconds, milliseconds, microseconds or nanoseconds: whichever gives a year before 2600.
        size = np.abs(numbers)
        micros = numbers * np.select([size <= 2e10, size <= 2e13, size <= 2e16], [1e6, 1e3, 1.0], 1e-3)
    elif style == "spreadsheet":
        micros = np.round((numbers - _SPREADSHEET_DAYS_TO_1970) * _MICROS_PER_UNIT[style], -3)
    else:
        micros = numbers * _MICROS_PER_UNIT[style]
    usable = np.abs(micros) < LATEST
    times = pa.array(np.where(usable, micros, 0).round().astype(np.int64), pa.timestamp("us"), mask=~usable)
    return _in_utc(times, zone if style == "spreadsheet" else "UTC")


def _from_text(text: pa.Array, style: str, zone: str) -> pa.Array:
    if "%" in style:
        return _by_pattern(without_missing(text), [style], zone)
    if style != "iso":
        text = _rewritten(pc.utf8_trim_whitespace(text), _REWRITES[style])
    for kind in pa.timestamp("us"), TIME:
        with suppress(pa.ArrowInvalid):
            text[:64].cast(kind)  # A cast is slow to fail, so try a few first.
            return _in_utc(text.cast(kind), zone)
    text = _with_offsets(_rewritten(without_missing(text), _LOOSE_ISO))
    iso = r"CASE WHEN regexp_matches(text, '^\d{4}-') THEN epoch_us(TRY_CAST(text AS TIMESTAMPTZ)) END"
    clock = sql.evaluate(iso, text=text).view(pa.timestamp("us"))
    has_zone = pc.match_substring_regex(text, r":\d\d(\.\d*)?\s*[A-Za-z+-]")
    times = pc.if_else(has_zone, clock.view(TIME), _in_utc(clock, zone))
    for patterns in _WORDED_WITH_ZONE, _WORDED:
        if times.null_count > text.null_count:
            left = pc.and_(pc.is_valid(text), pc.is_null(times))
            times = pc.replace_with_mask(times, left, _by_pattern(text.filter(left), patterns, zone))
    return times


def _with_offsets(text: pa.Array) -> pa.Array:
    """With an offset in place of a zone's abbreviation, or null if that does not tell the offset."""
    if not pc.match_substring_regex(text, _ZONE_LETTERS).true_count:
        return text
    text = _rewritten(
        text, [(rf"(?i)(\d) ?({names})$", rf"\1{offset}") for offset, names in _OFFSETS.items()]
    )
    return pc.if_else(pc.match_substring_regex(text, _ZONE_LETTERS), None, text)


def _by_pattern(text: pa.Array, patterns: list[str], zone: str) -> pa.Array:
    import duckdb

    parsed = f"try_strptime(text, [{', '.join(map(sql.literal, patterns))}])"
    # %Y also takes two digits, which nobody means as the first century.
    try:
        micros = sql.evaluate(f"CASE WHEN year({parsed}) >= 1000 THEN epoch_us({parsed}) END", text=text)
    except duckdb.Error as error:
        raise JobError(f"source.time_format: {str(error).splitlines()[0]}") from None
    return _in_utc(micros.view(pa.timestamp("us")), "UTC" if "%z" in patterns[0].lower() else zone)


def _rewritten(text: pa.Array, rewrites: list[tuple[str, str]]) -> pa.Array:
    for pattern, replacement in rewrites:
        text = pc.replace_substring_regex(text, pattern, replacement, max_replacements=1)
    return text
