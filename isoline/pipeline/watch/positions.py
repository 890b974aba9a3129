"""How far a source has been read. A file is the same file however its path is spelled."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from isoline.models.state import State
from isoline.pipeline.errors import JobError
from isoline.pipeline.watch.rotated import LogFile
from isoline.pipeline.watch.series import is_glob, sizes_of

FILE = "file:"  # begins the name of an input that is a path


class _Read(NamedTuple):
    source: str  # the input that read the file
    size: int
    position: State | None  # unless it is a finished file of a glob


def saved_inputs(progress: State) -> dict[str, State]:
    """Each input's position and decoder, the latest last."""
    inputs = progress.get("inputs", {})
    return {name: inputs[name] for name in sorted(inputs, key=lambda name: name == progress["input"])}


def resumed(inputs: dict[str, State], name: str) -> tuple[str | None, State | None]:
    """The saved input that `name` goes on from, and the position for it."""
    if not name.startswith(FILE) or name == next(reversed(inputs), None):
        return (name, inputs[name]["position"]) if name in inputs else (None, None)
    path = name.removeprefix(FILE)
    read: dict[str, _Read] = {}
    for source, saved in inputs.items():
        # The same spelling is the same input even in another folder, so that a job can be moved.
        folder = "" if source == name else saved.get("folder", "")
        for file, progress in _files_of(source, saved["position"]):
            real = _real(file, folder)
            read.pop(real, None)
            read[real] = progress
    if not is_glob(path):
        found = read.get(_real(path)) or next((each for each in read.values() if _is_moved(each, path)), None)
        if found and found.position is None:
            raise JobError(
                f"source.path: this checkpoint has already read {path}, as one of "
                f"{found.source.removeprefix(FILE)}: name a file that is still being written"
            )
        return (found.source, found.position) if found else (None, None)
    spellings = {_real(file): file for file in sizes_of(path)}
    known = [(spellings[real], progress) for real, progress in read.items() if real in spellings]
    if not known:
        return None, None
    current, last = known[-1]
    finished = [[file, progress.size] for file, progress in (known[:-1] if last.position else known)]
    return last.source, {
        "finished": finished,
        "name": current if last.position else "",
        "file": last.position,
    }


def _files_of(source: str, position: State | None) -> Iterator[tuple[str, _Read]]:
    if not source.startswith(FILE) or not position:
        return
    name, current = source.removeprefix(FILE), position
    if "name" in position:
        yield from ((file, _Read(source, size, None)) for file, size in position["finished"])
        name, current = position["name"], position["file"]
    if current:
        yield name, _Read(source, current["offset"], current)


def _real(path: str, folder: str = "") -> str:
    return os.path.realpath(os.path.join(folder, os.path.expanduser(path)))


def _is_moved(read: _Read, path: str) -> bool:
    """Whether `path` is that file under a new name."""
    if read.position and read.position["tail"]:
        with suppress(OSError), closing(LogFile(Path(path).expanduser())) as file:
            return file.status().st_ino == read.position["inode"] and file.has(
                read.position["tail"], read.size
            )
    return False
