"""What a sample says about a column. Where two readings fit equally well, the user is asked."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isoline.pipeline.errors import JobError, shortened
from isoline.pipeline.read.layout import text_of
from isoline.pipeline.read.numbers import Notation, holds_numbers, is_text, parse_numbers, without_missing
from isoline.pipeline.read.times import COMPACT, EPOCH, parse_times

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|uuid|serial|seq|row|pid|port|zip|mcc|code)$|^unnamed|^__index_level_)"
    r"|[a-z]I[dD]$"
)
_CLOCK = re.compile(r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?")
_LABEL_NAME = re.compile(r"(?i)(^|[\W_])(label|anomaly|anomalous|outlier|target|class|fraud|changepoint)$")
_SPREADSHEET_DAYS = (20_000, 70_000)  # 1954 to 2091


def values_of(column: pa.Array) -> pa.Array:
    return (without_missing(column) if is_text(column) else column).drop_null()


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
    styles = "iso", "day-first", "month-first"
    return any(2 * parse_times(values, style, "UTC").null_count < len(values) for style in styles)


def doubtful_part(name: str, column: pa.Array, notation: Notation) -> str | None:
    """What a numeric column seems to be, if not a measurement: "time", "counter", "id" or "label"."""
    values = parse_numbers(column, notation)[0].drop_null().to_numpy()
    values = values[np.isfinite(values)]
    if len(values) < 10:
        return None
    steps = np.diff(values)
    whole = bool((values == np.round(values)).all())
    if (steps >= 0).all() and 2 * np.count_nonzero(steps) > len(steps):
        if any(1e9 * unit < values[0] < 4e9 * unit for unit in (1, 1e3, 1e6, 1e9)):
            return "time"
        if whole or np.allclose(steps, steps[0], rtol=0.01, atol=0):
            return "counter"
    padded = is_text(column) and pc.any(pc.match_substring_regex(column, r"^0\d+$")).as_py()
    as_long_as_a_card_number = values.min() > 1e14
    if whole and (padded or as_long_as_a_card_number or _ID_NAME.search(name)):
        return "id"
    if whole and _LABEL_NAME.search(name) and len(np.unique(values)) <= 10:
        return "label"
    return None


def time_style(name: str, column: pa.Array, given: str | None, further: Iterable[pa.Array]) -> str | None:
    """How the times are written. `further` is read only until it tells the day from the month."""
    values = values_of(column)
    if not len(values) or not (is_text(values) or holds_numbers(values.type)):
        return given
    example = shortened(text_of(values[len(values) // 2 :][:1])[0].as_py())
    styles = [given] if given else ["iso", COMPACT, EPOCH, "day-first", "month-first", "year-first"]
    if not given and "-" not in example:
        styles.remove("year-first")
    styles = _best_styles(values, styles)
    if not given and _CLOCK.fullmatch(example):
        raise JobError(
            f"{name}: '{example}' has no date: name the column of dates as time "
            "(the rows of one day keep their order), or no column"
        )
    if 2 * parse_times(values, styles[0], "UTC").null_count > len(values):
        fault = f"does not fit '{given}'" if given else "is not a time in a known form"
        raise JobError(
            f"{name}: '{example}' {fault}: set source.time_format to a pattern such as '%d %b %Y %H:%M'"
        )
    if styles[0] == EPOCH and _may_be_spreadsheet_days(values):
        raise JobError(
            f"{name}: '{example}' may be a spreadsheet's date or seconds: "
            "set source.time_format to spreadsheet or epoch-seconds"
        )
    if styles[0] in ("iso", COMPACT) or len(styles) == 1:
        return styles[0]
    for more in further:
        if len(styles := _best_styles(more, styles)) == 1:
            return styles[0]
    raise JobError(f"{name}: '{example}' is ambiguous: set source.time_format to {' or '.join(styles)}")


def _best_styles(column: pa.Array, styles: list[str]) -> list[str]:
    unread = {style: parse_times(column, style, "UTC").null_count for style in styles}
    return [style for style in styles if unread[style] == min(unread.values())]


def _may_be_spreadsheet_days(values: pa.Array) -> bool:
    days = parse_times(values, "epoch-seconds", "UTC").drop_null().cast(pa.int64()).to_numpy() / 1e6
    return len(days) > 0 and _SPREADSHEET_DAYS[0] < days.min() and days.max() < _SPREADSHEET_DAYS[1]
