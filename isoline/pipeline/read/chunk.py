"""What every reader gives: some rows of one source as they stand in it, and where each came from."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from isoline.kernels.arrays import Integers
from isoline.models.events.cells import Cells
from isoline.models.events.fields import rejection
from isoline.models.monitor.records import Record
from isoline.pipeline.errors import JobError
from isoline.pipeline.limits import MAX_LINE_BYTES

BLOCK_BYTES = 2 << 20
_FIRST_BLOCK_BYTES = 256 << 10  # Small, because a sample needs no more.


@dataclass
class Chunk:
    source: str
    columns: dict[str, Cells]
    rows: Integers  # each row's place in the source
    rejected: list[Record] = field(default_factory=list)  # rows that could not be split into cells
    typed: bool = True  # whether the format tells a number from text


def unreadable(source: str, row: int, reason: str, text: bytes) -> Record:
    return rejection(source, int(row), reason, text.decode(errors="replace"))


def line_blocks(file: BinaryIO, encoding: str, errors: str = "strict") -> Iterator[bytes]:
    """Blocks of whole lines in UTF-8, each ending in \\n."""
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    text = io.TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding, errors if is_utf8 else "strict")
    try:
        block = text.read(_FIRST_BLOCK_BYTES)
        if "\0" in block[:4]:
            raise UnicodeError
        while block:
            rest = "" if block.endswith("\n") else text.readline(MAX_LINE_BYTES).removesuffix("\n") + "\n"
            if len(block) - block.rfind("\n") + len(rest) > MAX_LINE_BYTES + 2:
                raise JobError(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MB")
            yield (block + rest).encode(errors=errors)
            block = text.read(BLOCK_BYTES)
    except UnicodeError:
        advice = "set source.encoding, for example to cp1252 or utf-16"
        raise JobError(f"this is not {encoding} text: {advice}") from None
