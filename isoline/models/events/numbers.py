"""The one rule for numbers. `read_number` states it, and `parse_numbers` is a quicker way for a column."""

import math
import re
import struct
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isoline.kernels.arrays import Floats, Integers
from isoline.models.events.cells import MISSING, Cells, cast, column_of, distinct, holds_numbers, is_text
from isoline.models.events.units import is_scaled, split_unit

_NUMBER_TYPES = (Real, Decimal, np.bool_)
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING, math.nan)
# Full-width signs and digits, and the minus, spaces and apostrophe of typesetters.
_TO_ASCII = {0xFF01 + i: 0x21 + i for i in range(94)} | str.maketrans("\u2212\xa0\u2009\u202f\u2019", "-   '")
_CURRENCY = "$\xa2-\xa5\u0e3f\u20a0-\u20cf\uffe0-\uffe6"
_GAPS = pa.array({case(word) for word in MISSING for case in (str.lower, str.upper, str.title)})
_SWAP_MARKS = bytes.maketrans(b",.", b".,")


class Notation(Enum):
    """The decimal mark, and the marks that may group thousands."""

    PLAIN = (".", "")  # 1234.5
    POINT = (".", ", '")  # 1,234.5
    COMMA = (",", ". '")  # 1.234,5

    def __init__(self, decimal: str, grouping: str) -> None:
        whole = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+" if grouping else r"\d+"
        digits = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?|inf|infinity"
        money = f"[{_CURRENCY}]"
        self.pattern = re.compile(rf"([(+-]?)(?:{money} *([+-]?))?({digits})(?: *(?:{money}|%))?([)-]?)")
        self.to_plain = str.maketrans(decimal, ".", grouping)


# What may stand around the digits. Accountants write (5) or 5- for -5.
_SIGNS = {"x": 1, "+x": 1, "-x": -1, "x-": -1, "(x)": -1}


def read_number(cell: Any, notation: Notation = Notation.PLAIN, unit: str = "") -> float | None:
    """NaN for a missing value, and None for a cell that is not a number in the column's base `unit`.

    >>> read_number("($1,234.50)", Notation.POINT), read_number("#N/A"), read_number("warm")
    (-1234.5, nan, None)
    >>> read_number("1.5 min", unit="s"), read_number("1.5 kB", unit="s"), read_number("1.5K")
    (90.0, None, 1500.0)
    """
    number = _bare_number(cell, notation)
    if number is None and isinstance(cell, str) and (quantity := split_unit(cell)):
        digits, base, size = quantity
        number = _bare_number(digits, notation) if base == unit else None
        return number and number * size
    return None if unit and is_scaled(unit) and number and not math.isnan(number) else number


def _bare_number(cell: Any, notation: Notation) -> float | None:
    if not isinstance(cell, str) or (notation is Notation.PLAIN and "_" not in cell):
        try:
            return float(cell)
        except OverflowError:
            return math.inf
        except (TypeError, ValueError):
            cell = str(cell)
    text = (cell if cell.isascii() else cell.translate(_TO_ASCII)).strip().lower()
    if match := notation.pattern.fullmatch(text):
        sign = _SIGNS.get(f"{match[1]}{match[2] or ''}x{match[4]}")
        return sign and sign * float(match[3].translate(notation.to_plain))
    return _WORDS.get(text)


def to_number(value: Any) -> float:
    """For a model, to which whatever is not a number is a gap."""
    number = read_number(value)
    return math.nan if number is None else number


def parse_numbers(
    cells: Cells, notation: Notation = Notation.PLAIN, unit: str = ""
) -> tuple[Floats, Integers]:
    """Floats with NaN for a missing or unusable cell, and the rows of the unusable ones."""
    with suppress(ValueError, OverflowError, struct.error):
        if not unit:
            return _at_once(cells, notation), np.empty(0, np.int64)
    if not isinstance(cells, pa.Array):
        listed, codes = cells, np.arange(len(cells))
    elif is_text(cells := column_of(cells)) or holds_numbers(cells.type):
        listed, codes = distinct(cells)
    else:
        return np.full(len(cells), np.nan), np.flatnonzero(cells.is_valid())
    numbers = [read_number(cell, notation, unit) for cell in listed]
    unusable = np.array([number is None for number in numbers], bool)
    return np.array(numbers, np.float64)[codes], np.flatnonzero(unusable[codes])


def numbers_among(cells: Cells) -> Floats | None:
    """Only the cells that are numbers by their type, or None if there are none. Text is often an id."""
    if isinstance(cells, pa.Array):
        return parse_numbers(cells)[0] if holds_numbers(cells.type) else None
    with suppress(ValueError, OverflowError, struct.error):
        return _at_once(cells, Notation.PLAIN)
    if not any(issubclass(kind, _NUMBER_TYPES) for kind in set(map(type, cells))):
        return None
    return parse_numbers([cell if isinstance(cell, _NUMBER_TYPES) else None for cell in cells])[0]


def _at_once(cells: Cells, notation: Notation) -> Floats:
    """The usual columns, which hold nothing but numbers. Any other raises."""
    if not isinstance(cells, pa.Array):
        kinds = set(map(type, cells))
        if kinds == {NoneType} or not all(issubclass(kind, (*_NUMBER_TYPES, NoneType)) for kind in kinds):
            raise ValueError("not all numbers")
        if NoneType in kinds:
            return np.array(cells, np.float64)
        return np.frombuffer(struct.pack(f"{len(cells)}d", *cells))  # three times as fast
    column = column_of(cells)
    if holds_numbers(column.type):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if not is_text(column):
        raise ValueError("not numbers")
    if notation is Notation.COMMA:
        *buffers, data = column.buffers()
        swapped = pa.py_buffer(bytes(data or b"").translate(_SWAP_MARKS))
        column = pa.Array.from_buffers(column.type, len(column), [*buffers, swapped], offset=column.offset)
    with suppress(pa.ArrowInvalid):
        return cast(column, pa.float64()).to_numpy(zero_copy_only=False)
    return cast(pc.if_else(pc.is_in(column, _GAPS), None, column), pa.float64()).to_numpy(
        zero_copy_only=False
    )
