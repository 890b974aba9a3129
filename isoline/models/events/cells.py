"""Turning one field of many events into an array, and saying which cells cannot be used."""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isoline.kernels.arrays import Floats, Integers
from isoline.models.events.blocks import Column, objects
from isoline.models.events.rows import NO_TIME, to_category, to_microseconds
from isoline.models.monitor.records import EARLIEST, LATEST, plain
from isoline.models.monitor.spec import EventSpec

Cells: TypeAlias = Sequence[Any] | pa.Array
Problems: TypeAlias = dict[int, str]  # row: the first reason to reject it

_NUMBERS = frozenset({float, int, bool, type(None), np.float64})
_MISSING_TEXT = frozenset({"", "na", "n/a", "null", "none"})
_MAX_EPOCH_SECONDS = 2e10  # larger numbers are milliseconds


def numbers(name: str, cells: Cells, named: bool, problems: Problems) -> Floats | None:
    """The field as floats, or None if it is no feature. Text is a feature only if the user `named` it."""
    if isinstance(cells, pa.Array):
        kind = cells.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            return cells.to_numpy(zero_copy_only=False)
        if pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
            return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if not named:
            return None
        cells = cells.tolist()
    kinds = set(map(type, cells))
    if kinds <= _NUMBERS:
        with suppress(OverflowError, struct.error):
            if type(None) in kinds:
                return np.array(cells, np.float64)
            return np.frombuffer(struct.pack(f"{len(cells)}d", *cells))  # three times as fast
    if not named and not any(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds):
        return None
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if cell is None or not (named or isinstance(cell, Real | Decimal | np.bool_)):
            continue
        try:
            values[row] = float(cell)
        except OverflowError:
            values[row] = math.inf
        except (TypeError, ValueError):
            if str(cell).strip("<> ").lower() not in _MISSING_TEXT:
                problems.setdefault(row, f"{name}: {cell!r:.80} is not a number")
    return values


def times(name: str, cells: Cells, zone: tzinfo, problems: Problems) -> Integers:
    """The field as epoch microseconds. A time without a zone is in `zone`."""
    micros = _typed_times(cells, zone)
    if micros is None:
        micros = np.full(len(cells), NO_TIME)
        for row, cell in enumerate(cells.tolist() if isinstance(cells, pa.Array) else cells):
            try:
                # Beam's Timestamp has `micros`.
                micros[row] = cell.micros if hasattr(cell, "micros") else to_microseconds(cell, zone)
            except (TypeError, ValueError, OverflowError) as error:
                problems.setdefault(row, f"{name}: {error!s:.200}")
    if micros.min() < EARLIEST or micros.max() >= LATEST:
        for row in np.flatnonzero((micros < EARLIEST) | (micros >= LATEST)).tolist():
            fault = "is missing" if micros[row] == NO_TIME else "is outside the years 1 to 9999"
            problems.setdefault(row, f"{name}: the time {fault}")
    return micros


def _typed_times(cells: Cells, zone: tzinfo) -> Integers | None:
    """The usual forms, a whole column at once."""
    if not isinstance(cells, pa.Array):
        if len(cells) < 16 or set(map(type, cells)) not in ({str}, {int}):
            return None
        try:
            cells = pa.array(cells)
        except (OverflowError, UnicodeError):
            return None
    with suppress(pa.ArrowInvalid):
        if pa.types.is_integer(cells.type) and not cells.null_count:
            epoch = cells.to_numpy().astype(np.int64)
            if 0 <= epoch.min() <= epoch.max() < LATEST // 1000:
                return epoch * np.where(epoch > _MAX_EPOCH_SECONDS, 1000, 10**6)
        if pa.types.is_string(cells.type):
            cells = cells.cast(pa.timestamp("us", "UTC"))
        if pa.types.is_timestamp(cells.type):
            if cells.type.tz is None and str(zone) != "UTC":
                cells = pc.assume_timezone(cells, str(zone))
            micros = cells.cast(pa.timestamp("us", cells.type.tz), safe=False).view(pa.int64())
            return (micros.fill_null(NO_TIME) if micros.null_count else micros).to_numpy()
    return None


def keys(name: str, cells: Cells, position: dict[str, int], problems: Problems) -> Integers:
    """The position of each event's key, as text, among the known ones. New keys are added."""
    if isinstance(cells, pa.Array) and not pa.types.is_nested(cells.type):
        encoded = cells.dictionary_encode()
        distinct = [*encoded.dictionary.tolist(), None]
        positions = np.array([position.setdefault(to_category(key) or "", len(position)) for key in distinct])
        codes = positions[encoded.indices.cast(pa.int64()).fill_null(len(distinct) - 1).to_numpy()]
    else:
        texts = (
            cells if set(map(type, cells)) == {str} else [to_category(key) or "" for key in objects(cells)]
        )
        codes = np.array([position.setdefault(key, len(position)) for key in texts])
    if "" in position:
        for row in np.flatnonzero(codes == position[""]).tolist():
            problems.setdefault(row, f"{name}: the key is missing")
    return codes


def label_signs(column: Column, spec: EventSpec, problems: Problems) -> np.ndarray:
    """`spec.label_sign` of each cell, worked out once for each distinct one."""
    if isinstance(column, pa.Array):
        encoded = column.dictionary_encode()
        labels = [*encoded.dictionary.tolist(), None]
        codes = encoded.indices.cast(pa.int64()).fill_null(len(labels) - 1).to_numpy()
    else:
        position: dict[str, int] = {}
        codes = np.array([position.setdefault(str(label), len(position)) for label in column.tolist()])
        labels = list(position)
    signs, faults = np.zeros(len(labels), np.int8), {}
    for code, label in enumerate(labels):
        try:
            signs[code] = spec.label_sign(label)
        except ValueError as error:
            faults[code] = f"{spec.label}: {error}"
    for row in np.flatnonzero(np.isin(codes, list(faults))).tolist() if faults else ():
        problems.setdefault(row, faults[codes[row]])
    return signs[codes]


def carried(cells: Cells) -> Column:
    """A field that is only copied into records."""
    if not isinstance(cells, pa.Array):
        return objects([*map(plain, cells)])
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return cells
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return cells.cast(kind)
    return carried(cells.tolist())
