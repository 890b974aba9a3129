"""The one rule for times. Other spellings are rewritten as ISO 8601, which Arrow or DuckDB then reads."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from operator import attrgetter
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isoline.kernels.arrays import Integers
from isoline.models import sql
from isoline.models.events.cells import Cells, cast, column_of, holds_numbers, is_missing, is_text
from isoline.models.events.numbers import parse_numbers

TIME = pa.timestamp("us", "UTC")
NO_TIME = int(np.iinfo(np.int64).min)  # NaT's value
EARLIEST, LATEST = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6  # the years 1 to 9999
MOST_SECONDS = 2e10  # A larger epoch number is in a finer unit.

# Only ever detected: a job's time_format names the others.
EPOCH, COMPACT = "epoch", "compact"

_1970, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_NAIVE_1970 = datetime(1970, 1, 1)
_NUMBERS = (float, int)
_STRICT_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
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

_FEW = 128  # Python reads so many cells before Arrow has begun.
_MICROS_PER_UNIT = {"epoch-seconds": 1e6, "epoch-milliseconds": 1e3, "spreadsheet": 86400e6}
_SPREADSHEET_DAYS_TO_1970 = 25569


def to_microseconds(value: Any, zone: tzinfo) -> int:
    """Epoch microseconds of one time, or NO_TIME if it is missing. A time without a zone is in `zone`."""
    micros = _usual_time(value, zone)
    if micros is None:
        micros = NO_TIME if is_missing(value) else int(parse_times(column_of([value]), str(zone))[0])
        if micros == NO_TIME and not is_missing(value):
            raise ValueError(
                f"{value!r:.80} is not a time: give a datetime, ISO 8601 text or an epoch number"
            )
    return micros


def _usual_time(value: Any, zone: tzinfo) -> int | None:
    """A quicker way for the usual forms, since Arrow is slow on a single cell."""
    if isinstance(value, _NUMBERS):
        size = abs(value)
        return (
            round(value * (10**6 if size <= MOST_SECONDS else 1000 if size <= 2e13 else 1))
            if size <= 2e16
            else None
        )
    if isinstance(value, str) and _STRICT_ISO.fullmatch(value):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    elif isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime) and value == value:
        since = value - _1970 if value.tzinfo else value - _NAIVE_1970 - zone.utcoffset(value)  # type: ignore[operator]
        return since // _MICROSECOND
    return getattr(value, "micros", None)  # as Beam's Timestamp has


def parse_times(cells: Cells, zone: str, style: str | None = None) -> Integers:
    """Epoch microseconds, with NO_TIME for a missing or unusable cell. A time with no zone is in `zone`.

    With no `style`, text may be ISO 8601, a date in words or an epoch number.
    """
    if not isinstance(cells, pa.Array) and _are_like_datetimes(cells):
        cells = pa.array(cells, TIME if cells[0].tzinfo else pa.timestamp("us"))
    if not isinstance(cells, pa.Array) and style is None and (len(cells) < _FEW or _holds_objects(cells)):
        local = ZoneInfo(zone)
        usual = [_usual_time(cell, local) for cell in cells]
        micros = np.array([each or 0 for each in usual], np.int64)
        if others := [row for row, each in enumerate(usual) if each is None]:
            micros[others] = parse_times(column_of([cells[row] for row in others]), zone)
    else:
        times = _parsed(column_of(cells), zone, style).view(pa.int64())
        micros = (times.fill_null(NO_TIME) if times.null_count else times).to_numpy()
    outside = (micros < EARLIEST) | (micros >= LATEST)
    return np.where(outside, NO_TIME, micros) if outside.any() else micros


def _are_like_datetimes(cells: Cells) -> bool:
    """Whether Arrow reads them as Python does: it ignores `fold`, and gives one column one kind of time."""
    if len(cells) < 16 or {*map(type, cells)} != {datetime} or any(map(attrgetter("fold"), cells)):
        return False
    return len({*map(type, map(attrgetter("tzinfo"), cells))}) == 1


def _holds_objects(cells: Cells) -> bool:
    return not set(map(type, cells)) <= {str, int, float}


def _parsed(column: pa.Array, zone: str, style: str | None) -> pa.Array:
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return _in_utc(column, zone)
    if pa.types.is_duration(column.type):
        return column.cast(pa.duration("us"), safe=False).view(TIME)
    if not (is_text(column) or holds_numbers(column.type)):
        return pa.nulls(len(column), TIME)
    if style is None and is_text(column):
        with suppress(pa.ArrowInvalid):
            column = cast(column, pa.float64())
    if style == EPOCH or style in _MICROS_PER_UNIT or (style is None and not is_text(column)):
        return _from_numbers(column, zone, style or EPOCH)
    times = _from_text(column.cast(pa.string()), zone, style or "iso")
    if style is None and times.null_count > column.null_count:
        times = pc.coalesce(times, _from_numbers(column, zone, EPOCH))
    return times


def _in_utc(times: pa.Array, zone: str) -> pa.Array:
    """As in Python, a time that a change of the clocks skips or repeats has the offset from before it."""
    times = times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False)
    if times.type.tz is None and zone != "UTC":
        before = pc.assume_timezone(times, zone, ambiguous="earliest", nonexistent="earliest")
        times = pc.add(before, pc.subtract(times, pc.local_timestamp(before)))
    return times.view(TIME)


def _from_numbers(column: pa.Array, zone: str, style: str) -> pa.Array:
    numbers = parse_numbers(pc.replace_substring(column, ",", ".") if is_text(column) else column)[0]
    if style == EPOCH:
        # Seconds, milliseconds, microseconds or nanoseconds: whichever gives a year before 2600.
        size = np.abs(numbers)
        micros = numbers * np.select(
            [size <= MOST_SECONDS, size <= 2e13, size <= 2e16], [1e6, 1e3, 1.0], 1e-3
        )
    elif style == "spreadsheet":
        micros = np.round((numbers - _SPREADSHEET_DAYS_TO_1970) * _MICROS_PER_UNIT[style], -3)
    else:
        micros = numbers * _MICROS_PER_UNIT[style]
    usable = np.abs(micros) < LATEST
    times = pa.array(np.where(usable, micros, 0).round().astype(np.int64), pa.timestamp("us"), mask=~usable)
    return _in_utc(times, zone if style == "spreadsheet" else "UTC")


def _from_text(text: pa.Array, zone: str, style: str) -> pa.Array:
    if "%" in style:
        return _by_pattern(pc.utf8_trim_whitespace(text), [style], zone)
    if style != "iso":
        text = _rewritten(pc.utf8_trim_whitespace(text), _REWRITES[style])
    for kind in pa.timestamp("us"), TIME:
        with suppress(pa.ArrowInvalid):
            return _in_utc(cast(text, kind), zone)
    text = _with_offsets(_rewritten(pc.utf8_trim_whitespace(text), _LOOSE_ISO))
    if not pc.match_substring_regex(text, r"[^\d.]").true_count:  # DuckDB is slow to refuse plain numbers.
        return pa.nulls(len(text), TIME)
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
    parsed = f"try_strptime(text, [{', '.join(map(sql.literal, patterns))}])"
    # %Y also takes two digits, which nobody means as the first century.
    micros = sql.evaluate(f"CASE WHEN year({parsed}) >= 1000 THEN epoch_us({parsed}) END", text=text)
    return _in_utc(micros.view(pa.timestamp("us")), "UTC" if "%z" in patterns[0].lower() else zone)


def _rewritten(text: pa.Array, rewrites: list[tuple[str, str]]) -> pa.Array:
    for pattern, replacement in rewrites:
        text = pc.replace_substring_regex(text, pattern, replacement, max_replacements=1)
    return text
