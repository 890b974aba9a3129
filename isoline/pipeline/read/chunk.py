"""What every reader gives: some rows of one source as they stand in it, and where each came from."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, TypeAlias

import pyarrow as pa

from isoline.kernels.arrays import Integers
from isoline.models.monitor.records import Record
from isoline.models.monitor.splitting import rejection
from isoline.pipeline.errors import JobError
from isoline.pipeline.limits import MAX_LINE_BYTES

# Whether a reader should bother with the column of this name.
Wanted: TypeAlias = Callable[[str], bool]

BLOCK_BYTES = 2 << 20
_FIRST_BLOCK_BYTES = 256 << 10  # Small, because a sample needs no more.
_MAX_RECORD_CHARACTERS = 65536


@dataclass
class Chunk:
    source: str
    columns: dict[str, pa.Array]
    rows: Integers  # each row's place in the source
    rejected: list[Record] = field(default_factory=list)  # rows that could not be split into cells
    typed: bool = True  # whether the format tells a number from text
    numbers: dict[str, pa.Array] = field(default_factory=dict)  # of the columns that mix them with text


def unreadable(source: str, row: int, reason: str, text: bytes) -> Record:
    return rejection(source, row, reason, text[:_MAX_RECORD_CHARACTERS].decode(errors="replace"))


def line_blocks(file: BinaryIO, encoding: str) -> Iterator[bytes]:
    """Blocks of whole lines in UTF-8, each ending in \\n. Bytes that are not UTF-8 pass through."""
    stream = file if codecs.lookup(encoding).name == "utf-8" else codecs.EncodedFile(file, "utf-8", encoding)
    try:
        block = stream.read(_FIRST_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
        if b"\0" in block[:4]:
            raise JobError(f"this is not {encoding} text: if it is UTF-16, set source.encoding to utf-16")
        while block:
            is_long = len(block) > MAX_LINE_BYTES
            # Only the first line can be too long, since less than the limit is read at a time.
            if is_long and all(block.find(end, 0, MAX_LINE_BYTES + 1) < 0 for end in (b"\n", b"\r")):
                raise JobError(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MB")
            # A \r at the very end may be the first half of \r\n.
            cut = block.rfind(b"\n") + 1
            cut = max(cut, block.rfind(b"\r", cut, -1) + 1)
            more = stream.read(BLOCK_BYTES)
            lines, block = (block[:cut], block[cut:] + more) if more else (block, b"")
            if b"\r" in lines:
                lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if lines:
                yield lines if lines.endswith(b"\n") else lines + b"\n"
    except UnicodeError:
        raise JobError(f"this is not {encoding} text: set source.encoding") from None


def flat_columns(table: pa.Table, wanted: Wanted) -> dict[str, pa.Array]:
    """The wanted columns, with nested fields under dotted names."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
        if wanted(name)
    }
