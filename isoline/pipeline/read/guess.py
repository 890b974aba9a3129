"""What a sample says about a column. Where two readings fit equally well, the user is asked."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isoline.models.events.cells import MISSING, Cells, as_text, holds_numbers, is_text
from isoline.models.events.numbers import Notation, parse_numbers
from isoline.models.events.times import COMPACT, EPOCH, NO_TIME, parse_times
from isoline.models.events.units import split_unit, units_of
from isoline.pipeline.errors import JobError, shortened

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|uuid|serial|seq|row|table|pid|port|zip|mcc|code)$|^unnamed|^__index_level_)"
    r"|[a-z]I[dD]$"
)
_TIME_NAME = re.compile(r"(?i)time|date|epoch|clock|^ts?$|_(ts|at)$")
_CLOCK = re.compile(r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?")
_LABEL_NAME = re.compile(r"(?i)(^|[\W_])(label|anomaly|anomalous|outlier|target|class|fraud|changepoint)$")
_SPREADSHEET_DAYS = (20_000, 70_000)  # 1954 to 2091


def values_of(column: pa.Array) -> pa.Array:
    """The cells that are not missing."""
    if is_text(column):
        column = pc.utf8_trim_whitespace(column)
        column = column.filter(pc.invert(pc.is_in(pc.utf8_lower(column), pa.array(MISSING))))
    return column.drop_null()


def without_units(column: pa.Array) -> tuple[pa.Array, list[str]]:
    """The column's cells without their units, and the bases of those."""
    values = values_of(column)
    has_letters = (
        is_text(values) and pc.any(pc.match_substring_regex(values, r"\d\s*[^\d\s.,:+-]\D*[23]?\D*$")).as_py()
    )
    if not (has_letters and (units := units_of(values.tolist()))):
        return column, []
    parts = ((cell, split_unit(cell)) for cell in values.tolist())
    return pa.array([part[0] if part and part[1] in units else cell for cell, part in parts]), units


def number_notations(columns: Mapping[str, pa.Array]) -> tuple[Notation, dict[str, Notation]]:
    """The notation of the file, and that of each column. One that fits several follows the others."""
    texts = {name: values_of(column) for name, column in columns.items() if is_text(column)}
    fitting = {name: _fitting_notations(text) for name, text in texts.items()}
    shown = {
        Notation.COMMA in fits for fits in fitting.values() if {Notation.POINT, Notation.COMMA} - {*fits}
    }
    usual = Notation.COMMA if shown == {True} else Notation.PLAIN
    for name, fits in fitting.items():
        if len(shown) != 1 and (example := _ambiguous_number(texts[name], fits)):
            raise JobError(
                f"{shortened(name)}: the mark in '{shortened(example)}' may be for decimals or thousands: "
                'set source.decimal to "," or "."'
            )
    return usual, {name: usual if usual in fits else fits[0] for name, fits in fitting.items()}


def _ambiguous_number(text: pa.Array, fits: list[Notation]) -> str | None:
    """1,234 always is. 1.234 is far more often a fraction, unless it stands among such as 950."""
    if not {Notation.POINT, Notation.COMMA} <= {*fits}:
        return None
    marked = text.filter(pc.match_substring_regex(text, r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*$"))
    hundreds = text.filter(pc.match_substring_regex(text, r"^[^\d.,]*[1-9]\d\d[^\d.,]*$"))
    doubtful = Notation.PLAIN not in fits or (len(hundreds) and 2 * (len(marked) + len(hundreds)) > len(text))
    return marked[0].as_py() if len(marked) and doubtful else None


def _fitting_notations(text: pa.Array) -> list[Notation]:
    """Those that read the most cells. All of them, for a column that is not numbers in any."""
    unusable = {notation: len(parse_numbers(text, notation)[1]) for notation in Notation}
    least = min(unusable.values())
    return [notation for notation in Notation if unusable[notation] == least or 2 * least > len(text)]


def why_not_numbers(column: pa.Array, notation: Notation, named: bool = False) -> str | None:
    """None if the column's text is a stray cell or up to a tenth of it, or half if the user `named` it.

    Text in a feature rejects its row, and a column of codes such as 12 and B7 should not cost half the file.
    """
    values = values_of(column)
    unusable = parse_numbers(values, notation)[1]
    if len(unusable) <= min(len(values) / 2, len(values) if named else max(len(values) / 10, 1)):
        return None
    if looks_like_times(values):
        return "times"
    if not is_text(values):
        return f"of type {shortened(str(values.type))}"
    kind = "text" if 2 * len(unusable) > len(values) else "numbers mixed with text"
    return f"{kind}, such as '{shortened(values[unusable[0]].as_py(), 30)}'"


def looks_like_times(column: pa.Array) -> bool:
    values = values_of(column)[:50]
    if not is_text(values):
        return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)
    if not len(values) or not pc.any(pc.match_substring_regex(values, r"\d.*\d")).as_py():
        return False
    return any(2 * _unread(values, style) < len(values) for style in ("iso", "day-first", "month-first"))


def doubtful_part(name: str, column: pa.Array, notation: Notation) -> str | None:
    """What a numeric column seems to be, if not a measurement: "time", "counter", "id" or "label"."""
    values = parse_numbers(column, notation)[0]
    values = values[np.isfinite(values)]
    if len(values) < 10:
        return None
    steps = np.diff(values)
    whole = bool((values == np.round(values)).all())
    is_rising = (steps >= 0).all() and 2 * np.count_nonzero(steps) > len(steps)
    is_epoch = any(1e9 * unit < np.median(values) < 4e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    if is_epoch and (is_rising or _TIME_NAME.search(name)):
        return "time"
    if is_rising and (whole or np.allclose(steps, steps[0], rtol=0.01, atol=0)):
        return "counter"
    padded = is_text(column) and pc.any(pc.match_substring_regex(column, r"^0\d+$")).as_py()
    as_long_as_a_card_number = values.min() > 1e14
    if whole and (padded or as_long_as_a_card_number or _ID_NAME.search(name)):
        return "id"
    if whole and _LABEL_NAME.search(name) and len(np.unique(values)) <= 10:
        return "label"
    return None


def naming_columns(columns: Mapping[str, pa.Array], notation: Notation) -> list[str]:
    """Those that may name a series: first the ones of text, then numbers that seem to be ids."""
    texts, ids = [], []
    for name, column in columns.items():
        values = values_of(column)
        if doubtful_part(name, values, notation) == "id":
            ids.append(name)
        elif is_text(values) and why_not_numbers(without_units(values)[0], notation) not in (None, "times"):
            texts += [] if _CLOCK.fullmatch(values[0].as_py()) else [name]
    return texts + ids


def time_style(
    name: str, column: pa.Array, given: str | None, further: Iterable[Cells], typed: bool
) -> str | None:
    """How the times are written. `further` is read only until it tells the day from the month.

    In a `typed` format, ISO 8601 text and epoch numbers may be mixed, as they may in a stream.
    """
    values = values_of(column)
    if not len(values) or not (is_text(values) or holds_numbers(values.type)):
        return given
    example = shortened(as_text(values[len(values) // 2].as_py()) or "")
    styles = [given] if given else ["iso", COMPACT, EPOCH, "day-first", "month-first", "year-first"]
    if not given and "-" not in example:
        styles.remove("year-first")
    styles = best_styles(values, styles)
    if not given and _CLOCK.fullmatch(example):
        raise JobError(
            f"{name}: '{example}' has no date: name the column of dates as time "
            "(the rows of one day keep their order), or no column"
        )
    style = None if typed and not given and styles[0] in ("iso", EPOCH) else styles[0]
    if 2 * _unread(values, style) > len(values):
        fault = f"does not fit '{given}'" if given else "is not a time in a known form"
        raise JobError(
            f"{name}: '{example}' {fault}: set source.time_format to a pattern such as '%d %b %Y %H:%M'"
        )
    if styles[0] == EPOCH and may_be_spreadsheet_days(values):
        raise JobError(
            f"{name}: '{example}' may be a spreadsheet's date or seconds: "
            "set source.time_format to spreadsheet or epoch-seconds"
        )
    if styles[0] in ("iso", COMPACT) or len(styles) == 1:
        return style
    for more in further:
        if len(styles := best_styles(more, styles)) == 1:
            return styles[0]
    raise JobError(f"{name}: '{example}' is ambiguous: set source.time_format to {' or '.join(styles)}")


def _unread(column: Cells, style: str | None) -> int:
    return int(np.count_nonzero(parse_times(column, "UTC", style) == NO_TIME))


def best_styles(column: Cells, styles: list[Any]) -> list[Any]:
    unread = {style: _unread(column, style) for style in styles}
    return [style for style in styles if unread[style] == min(unread.values())]


def may_be_spreadsheet_days(values: pa.Array) -> bool:
    micros = parse_times(values, "UTC", "epoch-seconds")
    days = micros[micros != NO_TIME] / 1e6
    return len(days) > 0 and _SPREADSHEET_DAYS[0] < days.min() and days.max() < _SPREADSHEET_DAYS[1]
