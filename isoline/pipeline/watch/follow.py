"""A growing file, followed through rotation by renaming or by copy-and-truncate, also while `watch` was down.

A file is known by the last bytes that were read from it, since names move and inode numbers are reused.
"""

import glob
import logging
import os
import re
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

from isoline.models.state import State
from isoline.pipeline.errors import JobError
from isoline.pipeline.read.live import Lines
from isoline.pipeline.watch.inputs import LineCutter

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.01
_TAIL_BYTES = 1024
ROTATED = re.compile(r"[._-]\d[\d._T-]*$")  # such as .1 or -20270102, after the file's whole name


class FollowedFile:
    def __init__(self, name: str, position: State | None, until_end: bool) -> None:
        self.ended = False
        self._name, self._path, self.until_end = name, Path(name).expanduser(), until_end
        self._file: FileIO | None = None
        self._offset, self._tail = 0, b""
        self._inode = self._modified = 0
        self._cutter = LineCutter(name)
        if position and position["inode"]:
            self._offset, self._tail = position["offset"], position["tail"]
            self._inode, self._modified = position["inode"], position["modified"]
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
        return place | {"row": self._cutter.row, "pending": self._cutter.pending}

    def committed(self) -> None:
        pass

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _read_on(self, size: int) -> bytes:
        if self._file is None:
            return b""
        known = len(self._tail)
        data = os.pread(self._file.fileno(), known + size, self._offset - known)
        if not data.startswith(self._tail):  # It was truncated, and may have grown again.
            self._find_again()
            return self._read_on(size)
        if len(data) > known:
            self._offset, self._tail = self._offset + len(data) - known, data[-_TAIL_BYTES:]
            self._modified = os.fstat(self._file.fileno()).st_mtime_ns
        return data[known:]

    def _following(self) -> Path | None:
        """The file to read after this one, once the writer has begun a new one."""
        try:
            live = self._path.stat()
        except FileNotFoundError:
            return None
        if self._file is not None:
            own = os.fstat(self._file.fileno())
            if os.path.samestat(own, live):
                return None
            # An editor or rsync replaces a file by a longer version of it.
            if not own.st_nlink and self._tail and self._adopt(self._path):
                return None
            self._modified = own.st_mtime_ns
        if not self._inode:
            return self._path
        missed = [
            (status.st_mtime_ns, path)
            for path, status in self._neighbours()
            if ROTATED.fullmatch(path.name.removeprefix(self._path.name))
            and status.st_mtime_ns > self._modified
            and status.st_ino != self._inode
        ]
        return min(missed)[1] if missed else self._path if live.st_size else None

    def _begin(self, path: Path) -> None:
        with suppress(FileNotFoundError):  # It has just been renamed, and the next read will find it.
            file = FileIO(path)
            self.close()
            status = os.fstat(file.fileno())
            self._file, self._inode, self._modified = file, status.st_ino, status.st_mtime_ns
            self._offset, self._tail, self._cutter = 0, b"", LineCutter(self._name)

    def _find_again(self) -> None:
        """Open whichever file now holds what was being read."""
        self.close()
        neighbours = sorted(self._neighbours(), key=lambda each: each[1].st_mtime_ns, reverse=True)
        same = [path for path, status in neighbours if status.st_ino == self._inode]
        others = [self._path, *(path for path, _ in neighbours)] if self._tail else []
        if not any(map(self._adopt, same + others)):
            log.warning(
                "%s was replaced or truncated, and no uncompressed copy lies beside it: "
                "if it had lines after line %d, they were not read",
                *(self._name, self._cutter.row - 1),
            )

    def _adopt(self, path: Path) -> bool:
        """Go on in `path`, if it has the bytes that were read last in the same place."""
        try:
            file = FileIO(path)
        except OSError:
            return False
        if os.pread(file.fileno(), len(self._tail), self._offset - len(self._tail)) != self._tail:
            file.close()
            return False
        self.close()
        self._file, self._inode = file, os.fstat(file.fileno()).st_ino
        return True

    def _neighbours(self) -> list[tuple[Path, os.stat_result]]:
        found = []
        for path in self._path.parent.glob(glob.escape(self._path.stem) + "*"):
            with suppress(FileNotFoundError):
                if path.is_file():
                    found.append((path, path.stat()))
        return found
