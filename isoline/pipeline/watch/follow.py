"""A growing file, followed through rotation by renaming or by copy-and-truncate, also while `watch` was down.

A file is known by the last bytes that were read from it, since names move and inode numbers are reused.
"""

import logging
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path

from isoline.models.state import State
from isoline.pipeline.errors import JobError
from isoline.pipeline.read.live import Lines
from isoline.pipeline.watch.inputs import Input, LineCutter
from isoline.pipeline.watch.rotated import LogFile, is_compressed, is_rotated, neighbours

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.01
_TAIL_BYTES = 1024
_FILES_REMEMBERED = 64


class FollowedFile(Input):
    def __init__(self, name: str, position: State | None, until_end: bool) -> None:
        self._name, self._path, self.until_end = name, Path(name).expanduser(), until_end
        self._file: LogFile | None = None
        self._offset, self._tail = 0, b""
        self._inode = self._modified = 0
        self._finished: list[list[int]] = []  # the length of each earlier file, and a checksum of its end
        self._cutter = LineCutter(name)
        if position and position["inode"]:
            self._offset, self._tail = position["offset"], position["tail"]
            self._inode, self._modified = position["inode"], position["modified"]
            self._finished = position.get("finished", [])
            self._cutter = LineCutter(name, position["row"], position["pending"])
            self._find_again()
        elif not self._path.exists():
            if until_end:
                raise JobError(f"source.path: there is no file {name}")
            log.warning("waiting for %s, which does not exist yet", name)

    def read(self, timeout: float, size: int) -> list[Lines]:
        deadline = time.monotonic() + timeout
        while True:
            # Looked for first, so that whatever the writer put in this file before it moved on is read.
            following = self._following()
            if data := self._read_on(size):
                return self._cutter.cut(data)
            if following is not None:
                last = self._cutter.flush()
                self._begin(following)
                return last
            if self.until_end and self._following() is None:
                self.ended = True
                return self._cutter.flush()
            if time.monotonic() >= deadline:
                return []
            time.sleep(_POLL_SECONDS)

    def position(self) -> State:
        place = {"inode": self._inode, "modified": self._modified, "offset": self._offset, "tail": self._tail}
        return place | {"row": self._cutter.row, "pending": self._cutter.pending, "finished": self._finished}

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _read_on(self, size: int) -> bytes:
        if self._file is None:
            return b""
        known = len(self._tail)
        data = self._file.read(self._offset - known, known + size)
        if not data.startswith(self._tail):  # It was truncated, and may have grown again.
            self._find_again()
            return self._read_on(size)
        if len(data) > known:
            self._offset, self._tail = self._offset + len(data) - known, data[-_TAIL_BYTES:]
            self._note_date(self._file)
        return data[known:]

    def _note_date(self, file: LogFile) -> None:
        """Files of a later date are read next. An archive's date may be later than theirs."""
        if not file.is_compressed:
            self._modified = file.status().st_mtime_ns

    def _following(self) -> Path | None:
        """The file to read after this one, once the writer has begun a new one."""
        try:
            live = self._path.stat()
        except FileNotFoundError:
            return None
        if self._file is not None:
            own = self._file.status()
            if os.path.samestat(own, live):
                return None
            # An editor or rsync replaces a file by a longer version of it.
            if not own.st_nlink and self._tail and self._adopt(self._path):
                return None
            self._note_date(self._file)
        if not self._inode:
            return self._path
        missed = (
            path
            for path, status in neighbours(self._path)
            if is_rotated(path, self._path)
            and status.st_mtime_ns > self._modified
            and status.st_ino != self._inode
        )
        return next(missed, self._path if live.st_size else None)

    def _begin(self, path: Path) -> None:
        with suppress(FileNotFoundError):  # It has just been renamed, and the next read will find it.
            file = LogFile(path)
            self.close()
            if file.damage:
                log.warning("%s is damaged (%s): the lines after the damage are not read", path, file.damage)
            if self._tail:
                self._finished = [*self._finished, [self._offset, zlib.crc32(self._tail)]][
                    -_FILES_REMEMBERED:
                ]
            self._file, self._inode, self._modified = file, file.status().st_ino, file.status().st_mtime_ns
            self._offset, self._tail, self._cutter = 0, b"", LineCutter(self._name)
            # Compressing makes a new file, which may be given a new date too.
            if file.is_compressed:
                tail = file.read(max(file.length - _TAIL_BYTES, 0), _TAIL_BYTES)
                if [file.length, zlib.crc32(tail)] in self._finished:
                    self._offset, self._tail = file.length, tail

    def _find_again(self) -> None:
        """Open whichever file now holds what was being read."""
        self.close()
        newest_first = neighbours(self._path)[::-1]
        same = [
            path for path, status in newest_first if status.st_ino == self._inode and not is_compressed(path)
        ]
        others = [self._path, *(path for path, _ in newest_first)] if self._tail else []
        if not any(map(self._adopt, same + others)):
            log.warning(
                "%s was replaced or truncated, and no copy lies beside it: "
                "if it had lines after line %d, they were not read",
                *(self._name, self._cutter.row - 1),
            )

    def _adopt(self, path: Path) -> bool:
        """Go on in `path`, if it has the bytes that were read last in the same place."""
        try:
            file = LogFile(path)
        except OSError:
            return False
        if not file.has(self._tail, self._offset):
            file.close()
            return False
        self.close()
        self._file, self._inode = file, file.status().st_ino
        return True
