"""What a file's name says about its content."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable
from typing import Any

import pyarrow as pa

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt", ".dat"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def format_of(name: str) -> str | None:
    """
    >>> format_of("data/MARCH.CSV.gz")
    'csv'
    """
    stem, suffix = os.path.splitext(name.lower())
    return _FORMATS.get(os.path.splitext(stem)[1] if suffix in _DECOMPRESSORS else suffix)


def decompressor_of(name: str) -> Callable[[Any], Any] | None:
    return _DECOMPRESSORS.get(os.path.splitext(name.lower())[1])
