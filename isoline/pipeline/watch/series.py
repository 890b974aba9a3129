"""The files of a glob, one after another, as a writer leaves them that begins a new file each hour or day."""

import glob
import os
import re
import time
from contextlib import suppress

from isoline.models.events.blocks import natural_order
from isoline.models.state import State
from isoline.pipeline.errors import JobError
from isoline.pipeline.read.formats import decompressor_of
from isoline.pipeline.read.live import Lines
from isoline.pipeline.watch.follow import FollowedFile
from isoline.pipeline.watch.inputs import Input
from isoline.pipeline.watch.rotated import ROTATED


def is_glob(name: str) -> bool:
    """A name with brackets in it is first of all a name."""
    return bool(re.search(r"[*?[]", name)) and not os.path.exists(os.path.expanduser(name))


def sizes_of(pattern: str) -> dict[str, int]:
    """Of the files that match."""
    sizes = {}
    for name in glob.glob(os.path.expanduser(pattern), recursive=True):
        with suppress(FileNotFoundError):
            if os.path.isfile(name):
                sizes[name] = os.path.getsize(name)
    return sizes


class FileSeries(Input):
    """Follows one file until another that is unread has data."""

    def __init__(self, pattern: str, position: State | None, until_end: bool) -> None:
        self._pattern, self._until_end = pattern, until_end
        self._finished: dict[str, int] = dict(position["finished"]) if position else {}  # with their sizes
        self._name: str = position["name"] if position else ""
        self._file = FollowedFile(self._name, position["file"], False) if position and self._name else None
        if not (self._unread() or self._file) and until_end:
            raise JobError(f"source.path: no file with data matches {pattern}")

    def read(self, timeout: float, size: int) -> list[Lines]:
        if self._file is not None and (lines := self._file.read(0, size)):
            return lines
        unread = self._unread()
        if self._file is None:
            if unread:
                self._begin(unread[0])
            else:
                time.sleep(timeout)
            return []
        self._file.until_end = bool(unread) or self._until_end
        lines = self._file.read(timeout, size)
        if self._file.ended and unread:
            self._finished[self._name] = self._file.position()["offset"]
            self._begin(unread[0])
        self.ended = self._file.ended
        return lines

    def position(self) -> State:
        finished = [[name, size] for name, size in self._finished.items()]
        return {"finished": finished, "name": self._name, "file": self._file and self._file.position()}

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _begin(self, name: str) -> None:
        self.close()
        self._name, self._file = name, FollowedFile(name, None, False)

    def _unread(self) -> list[str]:
        """In the order of `run`. Raises `JobError` where going on would lose or repeat rows."""
        sizes = sizes_of(self._pattern)
        self._finished = {name: size for name, size in self._finished.items() if name in sizes}
        for name, size in self._finished.items():
            if sizes[name] != size:
                raise JobError(
                    f"{name} changed after watch had gone on to the next file: "
                    "for files that grow side by side, run one watch for each"
                )
        unread = [
            name for name, size in sizes.items() if size and name != self._name and name not in self._finished
        ]
        for name in unread:
            is_rotated = (suffix := ROTATED.search(name)) and name[: suffix.start()] in sizes
            if is_rotated or decompressor_of(name):
                raise JobError(f"source.path: {name} is a rotated or compressed file: name only the live one")
        return sorted(unread, key=natural_order)
