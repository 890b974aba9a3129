"""The input that some saved model has yet to learn. It is written here before it is scored.

So a restart replays exactly what was read, whatever became of its source.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from isoline.models.state import State, StateError, pack, unpack
from isoline.pipeline.read.live import Lines

# Saving many models takes a while. Meanwhile the steps from before it began wait in the older file.
OLDER, CURRENT = "journal.older", "journal"

_LENGTH = struct.Struct("<I")
_LARGE_ENTRY = 64 << 10


class Step(NamedTuple):
    number: int
    lines: list[Lines]
    position: State  # the input's, after the lines
    clock: float
    last: bool
    waited: float = 0  # seconds without input since the step before
    at: float = 0  # in epoch seconds; format 1 has none


class Journal:
    """Can be added to once it has been cleared. Raises `OSError`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: int | None = None
        self._length = self._reserved = 0

    @property
    def exists(self) -> bool:
        return any((self._folder / name).exists() for name in (OLDER, CURRENT))

    def steps(self) -> Iterator[Step]:
        """Each file up to an entry that a crash cut short. No record was written for that one."""
        for name in OLDER, CURRENT:
            with suppress(FileNotFoundError), (self._folder / name).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                while len(length := file.read(_LENGTH.size)) == _LENGTH.size:
                    try:
                        step = unpack("watch step", file.read(min(*_LENGTH.unpack(length), size)))
                    except StateError:
                        break
                    step["lines"] = [Lines(**piece) for piece in step["lines"].values()]
                    yield Step(**step)

    def append(self, step: Step) -> int:
        """Returns where the entry starts."""
        pieces = {str(index): piece._asdict() for index, piece in enumerate(step.lines)}
        start, data = self._length, pack("watch step", step._asdict() | {"lines": pieces})
        self._length = self._write(_LENGTH.pack(len(data)) + data, start)
        if len(data) > _LARGE_ENTRY and hasattr(os, "posix_fadvise"):
            # This starts the write to disk, so that a commit need not wait for many such entries.
            assert self._file is not None
            os.posix_fadvise(self._file, start, 0, os.POSIX_FADV_DONTNEED)
        return start

    def retract(self, start: int) -> None:
        """Drop the entries from `start` on."""
        assert self._file is not None
        os.ftruncate(self._file, start)
        self._length = self._reserved = start

    def reserve(self, size: int) -> None:
        """Take up room for the next entry, before reading input that cannot be read twice."""
        end = max(self._length, self._reserved)
        self._reserved = self._write(bytes(max(self._length + size - end, 0)), end)

    def sync(self) -> None:
        """Make the entries survive a power cut."""
        if self._file is not None:
            os.fsync(self._file)
            sync_folder(self._folder)

    def set_aside(self) -> None:
        """Make the entries so far the older ones."""
        self.sync()
        self.close()
        os.replace(self._folder / CURRENT, self._folder / OLDER)
        self._begin()

    def drop_older(self) -> None:
        (self._folder / OLDER).unlink(missing_ok=True)

    def clear(self) -> None:
        self._begin()
        self.drop_older()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _begin(self) -> None:
        if self._file is None:
            self._file = os.open(self._folder / CURRENT, os.O_WRONLY | os.O_CREAT, 0o666)
        self.retract(0)

    def _write(self, data: bytes, offset: int) -> int:
        assert self._file is not None
        end = offset + len(data)
        while data:
            data = data[os.pwrite(self._file, data, end - len(data)) :]
        return end


def sync_folder(folder: Path) -> None:
    """Make the names of its files survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
