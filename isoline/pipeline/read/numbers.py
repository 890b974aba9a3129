"""Numbers from a column of any type, in one of the three ways that people write them."""

from contextlib import suppress
from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MISSING_WORDS = (
    "",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "n.a.",
    "nan",
    "nat",
    "null",
    "none",
    "nil",
    r"\n",
    "-",
    "--",
    "?",
)
_MISSING = pa.array({case(word) for word in _MISSING_WORDS for case in (str.lower, str.upper, str.title)})
_NO_TEXT = pa.scalar(None, pa.string())
# Currency and percent signs, booleans, and the minus of typesetters and of accountants.
_RARE_SPELLINGS = (
    (r"^([(+\x{2212}-]?)\p{Sc} *| *[\p{Sc}%](\)?)$", r"\1\2"),
    ("^true$", "1"),
    ("^false$", "0"),
    ("\u2212", "-"),
    (r"^\((.+)\)$", r"-\1"),
    ("^(.+)-$", r"-\1"),
)
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_SPACES = r" '\x{a0}\x{202f}\x{2019}"


class Notation(Enum):
    """The decimal mark, and the marks that may group thousands."""

    PLAIN = (".", "")  # 1234.5
    POINT = (".", "," + _SPACES)  # 1,234.5
    COMMA = (",", "." + _SPACES)  # 1.234,5


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type)


def holds_numbers(kind: pa.DataType) -> bool:
    checks = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(check(kind) for check in checks)


def without_missing(text: pa.Array) -> pa.Array:
    """Trimmed text, with null for each spelling of "no value"."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, _MISSING), _NO_TEXT, text)


def parse_numbers(column: pa.Array, notation: Notation) -> tuple[pa.Array, np.ndarray]:
    """Floats with null for a missing or unusable cell, and the rows of the unusable ones."""
    none = np.empty(0, np.int64)
    if holds_numbers(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.float64(), safe=False), none
    if not is_text(column):
        return pa.nulls(len(column), pa.float64()), true_rows(pc.is_valid(column))
    with suppress(pa.ArrowInvalid):
        _ungrouped(column[:64], notation)  # A cast is slow to fail, so try a few first.
        return _ungrouped(column, notation), none
    text = without_missing(column)
    numbers = _in_notation(text, notation)
    if numbers.null_count == text.null_count:
        return numbers, none
    left = pc.and_(pc.is_valid(text), pc.is_null(numbers))
    rare = pc.utf8_lower(pc.utf8_normalize(text.filter(left), "NFKC"))
    for pattern, plain in _RARE_SPELLINGS:
        rare = pc.replace_substring_regex(rare, pattern, plain)
    numbers = pc.replace_with_mask(numbers, left, _in_notation(rare, notation))
    return numbers, true_rows(pc.and_(left, pc.is_null(numbers)))


def _ungrouped(text: pa.Array, notation: Notation) -> pa.Array:
    """The usual case, with no pattern to match. Raises `ArrowInvalid` on any other."""
    if notation is Notation.COMMA:
        validity, offsets, data = text.buffers()
        swapped = pa.py_buffer((data or pa.py_buffer(b"")).to_pybytes().translate(_SWAP_MARKS))
        text = pa.Array.from_buffers(text.type, len(text), [validity, offsets, swapped], offset=text.offset)
    return text.cast(pa.float64())


def _in_notation(text: pa.Array, notation: Notation) -> pa.Array:
    decimal, grouping = notation.value
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)" if grouping else r"\d+"
    pattern = rf"(?i)^[+-]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
    text = pc.if_else(pc.match_substring_regex(text, pattern), text, _NO_TEXT)
    if grouping:
        text = pc.replace_substring_regex(text, f"[{grouping}]", "")
    if decimal != ".":
        text = pc.replace_substring(text, decimal, ".")
    return text.cast(pa.float64())


def true_rows(mask: pa.Array) -> np.ndarray:
    return np.flatnonzero(mask.to_numpy(zero_copy_only=False))
