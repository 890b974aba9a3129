"""One field of many events, as Python values or as Arrow, and the one list of words for a missing value."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from itertools import count, filterfalse
from types import NoneType
from typing import Any, TypeAlias

import numpy as np
import orjson
import pyarrow as pa

from isoline.kernels.arrays import Integers

Cells: TypeAlias = Sequence[Any] | np.ndarray | pa.Array

# In any case, and with any spaces around them.
MISSING = {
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
}


def is_missing(cell: Any) -> bool:
    return str(cell).strip().lower() in MISSING


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type)


def holds_numbers(kind: pa.DataType) -> bool:
    checks = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(check(kind) for check in checks)


def column_of(cells: Cells) -> pa.Array:
    """Python values of one simple type keep it, and others become text. All text becomes plain `string`."""
    if not isinstance(cells, pa.Array):
        kinds = set(map(type, cells)) - {NoneType}
        if kinds <= {int, float} or kinds in ({str}, {bool}):
            with suppress(pa.ArrowException, OverflowError, UnicodeError):
                return pa.array(cells)
        return pa.array([*map(as_text, cells)], pa.string())
    column = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column


def objects(cells: Any) -> np.ndarray:
    """A 1-D array of Python values, even if they are lists themselves."""
    if isinstance(cells, np.ndarray):
        return cells.astype(object, copy=False)
    return np.fromiter(cells.tolist() if isinstance(cells, pa.Array) else cells, object, len(cells))


def unmasked(array: Any) -> Any:
    """A masked array, or a list of them, with a missing value in each masked place. Any other as it is."""
    if isinstance(array, list | tuple) and np.ma.MaskedArray in map(type, array):
        array = np.ma.array(array)
    if not (isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array)):
        return array
    gap: Any = np.nan if array.dtype.kind in "fiub" else None
    return np.where(array.mask, gap, array.data)


def cast(text: pa.Array, kind: pa.DataType) -> pa.Array:
    text[:64].cast(kind)  # A cast is slow to fail, so try a few first.
    return text.cast(kind)


def text_of(cells: Cells) -> pa.Array:
    column = column_of(cells)
    kind = column.type
    if is_text(column) or (holds_numbers(kind) and not pa.types.is_floating(kind)):
        return column.cast(pa.string())
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):  # Python's types cannot hold them all.
        return pa.array(
            [cell and cell.replace(" ", "T", 1) for cell in column.cast(pa.string()).tolist()], pa.string()
        )
    return pa.array([*map(as_text, column.tolist())], pa.string())


def as_text(cell: Any) -> str | None:
    if isinstance(cell, float):
        return to_category(cell)
    value = plain(cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell)
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


def to_category(value: Any) -> str | None:
    """The value as text. 7 and 7.0 are one category, since a gap turns a table's integers into floats."""
    if isinstance(value, float):
        return None if math.isnan(value) else str(value).removesuffix(".0")
    return None if value is None or value is np.ma.masked else str(value)


def distinct(cells: Cells) -> tuple[list[str], Integers]:
    """Each different cell as text, and each row's place among them. What looks equal gets equal text.

    A null is "". There may be a key for every row, so plain text passes through no Python code.
    """
    if isinstance(cells, pa.Array) and not pa.types.is_nested(cells.type):
        encoded = cells.dictionary_encode()
        found = encoded.dictionary
        texts = (found.cast(pa.string()) if pa.types.is_integer(found.type) else found).tolist()
        codes = encoded.indices.cast(pa.int64()).fill_null(len(texts)).to_numpy()
        texts = _categories(texts) + [""] * bool(encoded.null_count)
    else:
        places: dict[str, int] = {}
        codes = numbered(_categories(cells.tolist() if isinstance(cells, pa.Array) else cells), places)
        texts = [*places]
    if not "".join(texts).isascii():
        texts = [unicodedata.normalize("NFC", plain(text)) for text in texts]
    return [*map(str.strip, texts)], codes


def _categories(cells: Any) -> list[str]:
    return [*map(str, cells)] if {*map(type, cells)} <= {str, int} else [to_category(c) or "" for c in cells]


def numbered(texts: Sequence[str], places: dict[str, int]) -> Integers:
    """The place of each text. New ones are added to `places`, in their order."""
    start = len(places)
    places.update(zip(filterfalse(places.__contains__, texts), count(start)))
    if len(places) - start == len(texts):
        return np.arange(start, len(places))
    return np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))


def label_signs(column: Cells, spec: Any, problems: dict[int, str]) -> np.ndarray:
    """`spec.label_sign` of each cell, or 0 and an entry in `problems` where that raises."""
    labels, codes = distinct(column)
    signs, faults = np.zeros(len(labels), np.int8), {}
    for code, label in enumerate(labels):
        try:
            signs[code] = spec.label_sign(label)
        except ValueError as error:
            faults[code] = f"{spec.label}: {error}"
    for row in np.flatnonzero(np.isin(codes, list(faults))).tolist() if faults else ():
        problems.setdefault(row, faults[codes[row]])
    return signs[codes]


def plain(value: Any) -> Any:
    """The value as JSON can hold it."""
    if isinstance(value, str):
        # Half a surrogate pair, which `json.loads` lets through, cannot be written as UTF-8.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist())
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {plain(str(name)): plain(item) for name, item in value.items()}
    return [*map(plain, value)] if isinstance(value, list | tuple) else str(value)
