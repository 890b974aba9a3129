"""Finding a job's files on any of Beam's file systems, and handing each to its reader."""

import io
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems

from isoline.models.events.fields import Wanted
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.source import Source
from isoline.pipeline.read import prometheus
from isoline.pipeline.read.chunk import Chunk
from isoline.pipeline.read.datasets import bundled, read_dataset
from isoline.pipeline.read.delimited import read_csv
from isoline.pipeline.read.formats import decompressor_of, format_of
from isoline.pipeline.read.jsonlines import read_json_lines
from isoline.pipeline.read.parquet import read_parquet, row_group_ranges

_SPLIT_BYTES = 32 << 20


@dataclass(frozen=True)
class Part:
    """What one worker reads: a file, some row groups of a Parquet file, a data set, or a query's steps."""

    name: str  # as records give it
    format: str
    location: str = ""  # absolute, for workers in another folder
    size: int = 0
    groups: range | None = None
    content: bytes | None = None  # in place of a file


def find_parts(source: Source) -> list[Part]:
    """The job's files, each once, in the order of their names."""
    if source.dataset is not None:
        bundled(source.dataset)
        return [Part(source.dataset, "dataset")]
    if source.prometheus is not None:
        return [Part(prometheus.NAME, "prometheus", groups=prometheus.history(source.prometheus))]
    parts: dict[str, Part] = {}
    for pattern in source.path or ():
        for name, size in _match(os.path.expanduser(pattern)):
            kind = source.format or format_of(name)
            if kind is None:
                raise JobError(
                    f"{name}: the name does not tell its format: save it as CSV, JSON Lines or Parquet, "
                    "or set source.format"
                )
            readable = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
            parts.setdefault(absolute(name), Part(readable, kind, absolute(name), size))
    return sorted(parts.values(), key=lambda part: part.name)


def split_part(part: Part) -> list[Part]:
    if part.format != "parquet" or part.size < _SPLIT_BYTES:
        return [part]
    with _opened(part) as file:
        return [replace(part, groups=groups) for groups in row_group_ranges(file)]


def read_part(part: Part, source: Source, wanted: Wanted) -> Iterator[Chunk]:
    if part.format == "dataset":
        yield from read_dataset(part.name, wanted)
        return
    if source.prometheus is not None and part.groups is not None:
        yield from prometheus.read_history(source.prometheus, part.groups, wanted)
        return
    with _opened(part) as file:
        if part.format == "parquet":
            yield from read_parquet(file, part.name, wanted, part.groups)
        elif part.format == "jsonl":
            yield from read_json_lines(file, part.name, source.encoding, wanted)
        else:
            yield from read_csv(file, part.name, source, wanted)


def is_local(path: str) -> bool:
    return FileSystems.get_scheme(path) is None


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path)) if is_local(path) else path


def escaped(path: str) -> str:
    """A pattern that matches only `path`."""
    return re.sub(r"([*?[])", r"[\1]", path)


def list_files(pattern: str) -> list[tuple[str, int]]:
    """The names and sizes of what matches."""
    try:
        (result,) = FileSystems.match([pattern])
    except BeamIOError as error:
        raise JobError(f"{pattern}: {next(iter(error.exception_details.values()), error)}") from None
    except ValueError:
        raise JobError(
            f"{pattern}: Beam has no file system for this address; for gs://, install isoline[gcp]"
        ) from None
    return [(found.path, found.size_in_bytes) for found in result.metadata_list]


def _match(pattern: str) -> list[tuple[str, int]]:
    if pattern == "-" or (
        os.path.exists(pattern) and not (os.path.isfile(pattern) or os.path.isdir(pattern))
    ):
        raise JobError(
            f"source.path: {pattern} can be read only once: save it to a file, or use `isoline watch`"
        )
    if pattern.endswith("/") or os.path.isdir(pattern):
        inside = list_files(escaped(pattern.rstrip("/")) + "/*")
        # Writers leave such files as _SUCCESS and .part-0.crc beside the data.
        found = [file for file in inside if format_of(file[0]) and os.path.basename(file[0])[0] not in "._"]
        if not found:
            raise JobError(
                f"source.path: there is no CSV, JSON Lines or Parquet file directly in {pattern}: "
                f"for those in its folders, use a glob such as '{pattern.rstrip('/')}/*/*.parquet'"
            )
    else:
        # A name with brackets in it is first of all a name.
        literal = pattern
        while literal and not os.path.exists(literal):
            literal = os.path.dirname(literal)
        found = list_files(escaped(literal) + pattern[len(literal) :])
    if not found:
        where = f" in {os.getcwd()}" if is_local(pattern) and not os.path.isabs(pattern) else ""
        raise JobError(f"source.path: no file matches {pattern}{where}")
    return found


@contextmanager
def _opened(part: Part) -> Iterator[Any]:
    """The file's bytes. Whatever goes wrong while they are read is reported under its name."""
    try:
        with (
            (
                io.BytesIO(part.content)
                if part.content
                else FileSystems.open(part.location, compression_type=CompressionTypes.UNCOMPRESSED)
            ) as file,
            (decompressor_of(part.name) or nullcontext)(file) as plain,
        ):
            yield plain
    except JobError as error:
        raise JobError(f"{part.name}: {error}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise JobError(f"{part.name}: cannot be read as {part.format}: {cause}") from None
