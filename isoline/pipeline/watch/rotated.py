"""A log file and the rotated copies beside it, compressed or not."""

import glob
import lzma
import os
import re
import tempfile
import zlib
from contextlib import suppress
from io import FileIO
from pathlib import Path

import pyarrow as pa

from isoline.pipeline.read.formats import decompressor_of

ROTATED = re.compile(r"[._-]\d[\d._T-]*$")  # such as .1 or -20270102, after the file's whole name

_COPY_BYTES = 1 << 16


def is_compressed(path: Path) -> bool:
    return decompressor_of(path.name) is not None


def is_rotated(path: Path, live: Path) -> bool:
    return bool(ROTATED.fullmatch((path.stem if is_compressed(path) else path.name).removeprefix(live.name)))


def neighbours(live: Path) -> list[tuple[Path, os.stat_result]]:
    """The files with names like this one's, the oldest first."""
    found = []
    for path in live.parent.glob(glob.escape(live.stem) + "*"):
        with suppress(FileNotFoundError):
            # While the original is there, the compressed copy may be unfinished.
            if path.is_file() and not (is_compressed(path) and path.with_suffix("").exists()):
                found.append((path, path.stat()))
    return sorted(found, key=lambda each: (each[1].st_mtime_ns, each[0]))


class LogFile:
    """An open file that can be read at any offset. A compressed one is unpacked into a temporary file."""

    def __init__(self, path: Path) -> None:
        self._file = self._text = FileIO(path)
        self.is_compressed, self.damage = is_compressed(path), ""
        if decompressor := decompressor_of(path.name):
            self._text = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            try:
                with path.open("rb") as packed, decompressor(packed) as unpacked:
                    while data := unpacked.read(_COPY_BYTES):
                        self._text.write(data)
            except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
                if getattr(error, "errno", None):  # The fault is the disk's, and not the file's.
                    self.close()
                    raise
                self.damage = str(error)

    @property
    def length(self) -> int:
        return os.fstat(self._text.fileno()).st_size

    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._text.fileno(), size, offset)

    def has(self, tail: bytes, offset: int) -> bool:
        """Whether these bytes come just before the offset."""
        return self.read(offset - len(tail), len(tail)) == tail

    def close(self) -> None:
        self._text.close()
        self._file.close()
