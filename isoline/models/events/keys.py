"""A key is one text. That of several columns is their values joined by `|`, with `\\` as an escape."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.models.events.cells import distinct, objects
from isoline.models.events.fields import Fields

MAX_KEY_LENGTH = 4096  # A key is in every record, and brokers limit their size.

_SPECIAL = re.compile(r"[\\|]")
_VALUE = re.compile(r"\|((?:[^\\|]|\\.)*)", re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)


def join_key(values: Sequence[str]) -> str:
    r"""
    >>> print(join_key(["web1", "cpu"]), join_key(["a|b", ""]), join_key(["a|b"]))
    web1|cpu a\|b| a|b
    """
    return values[0] if len(values) == 1 else "|".join(_escaped(values))


def key_fields(columns: Sequence[str], key: str) -> dict[str, str]:
    """Each column's value.

    >>> key_fields(["host", "metric"], "web1|cpu")
    {'host': 'web1', 'metric': 'cpu'}
    """
    values: Iterable[str] = [key]
    if len(columns) > 1:
        values = (
            (_ESCAPED.sub(r"\1", value) for value in _VALUE.findall("|" + key))
            if "\\" in key
            else key.split("|")
        )
    return dict(zip(columns, values, strict=False))


def read_keys(fields: Fields, columns: Sequence[str]) -> tuple[list[str], Integers]:
    """The keys, and each row's place among them. A row with no value in any of the columns is rejected."""
    if not columns:
        return [""], np.zeros(fields.size, np.int64)
    keys, codes = distinct(fields[columns[0]])
    for place, column in enumerate(columns[1:]):
        texts, places = distinct(fields[column])
        pairs, codes = np.unique(codes * len(texts) + places, return_inverse=True)
        starts, ends = objects(keys if place else _escaped(keys)), objects(_escaped(texts))
        keys = (starts[pairs // len(texts)] + ("|" + ends)[pairs % len(texts)]).tolist()
    lengths, name = np.fromiter(map(len, keys), np.int64, len(keys)), ", ".join(columns)
    if lengths.min() < len(columns) or lengths.max() > MAX_KEY_LENGTH:
        fields.reject(lengths[codes] < len(columns), f"{name}: the key is missing")
        fields.reject(
            lengths[codes] > MAX_KEY_LENGTH, f"{name}: the key has more than {MAX_KEY_LENGTH:,} characters"
        )
    return keys, codes


def _escaped(values: Sequence[str]) -> Sequence[str]:
    if not _SPECIAL.search("".join(values)):
        return values
    return [_SPECIAL.sub(r"\\\g<0>", value) for value in values]
