"""A key is one text. That of several columns is their values joined by `|`, with `\\` as an escape."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.models.events.cells import distinct
from isoline.models.events.fields import Fields

MAX_KEY_LENGTH = 4096  # A key is in every record, and brokers limit their size.

_VALUE = re.compile(r"\|((?:[^\\|]|\\.)*)", re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)


def join_key(values: Sequence[str]) -> str:
    r"""
    >>> print(join_key(["web1", "cpu"]), join_key(["a|b", ""]), join_key(["a|b"]))
    web1|cpu a\|b| a|b
    """
    return values[0] if len(values) == 1 else "|".join(map(_escaped, values))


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
    texts, codes = distinct(fields[columns[0]])
    keys = [text or "" for text in texts] if len(columns) == 1 else [_escaped(text or "") for text in texts]
    for column in columns[1:]:
        texts, places = distinct(fields[column])
        endings = ["|" + _escaped(text or "") for text in texts]
        pairs, codes = np.unique(codes * len(texts) + places, return_inverse=True)
        starts, ends = np.divmod(pairs, len(texts))
        keys = [keys[start] + endings[end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    lengths, name = np.fromiter(map(len, keys), np.int64, len(keys)), ", ".join(columns)
    if lengths.min() < len(columns) or lengths.max() > MAX_KEY_LENGTH:
        fields.reject(lengths[codes] < len(columns), f"{name}: the key is missing")
        fields.reject(
            lengths[codes] > MAX_KEY_LENGTH, f"{name}: the key has more than {MAX_KEY_LENGTH:,} characters"
        )
    return keys, codes


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace("|", "\\|")
