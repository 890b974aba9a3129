"""Shuffle only where large items are. FnApiRunner would hold five copies of them all in one process."""

import uuid
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems

Place: TypeAlias = tuple[str, int, int]  # a file, an offset and a length


class Spill(beam.DoFn):
    """Takes (key, bytes) and gives (key, place). A bundle has one file, in a folder that all workers see."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def start_bundle(self) -> None:
        self._path, self._size = FileSystems.join(self.folder, f"{uuid.uuid4().hex}.blocks"), 0

    def process(self, element: tuple[Any, bytes]) -> Iterator[tuple[Any, Place]]:
        if not self._size:
            self._file = FileSystems.create(self._path)
        key, data = element
        self._file.write(data)
        self._size += len(data)
        yield key, (self._path, self._size - len(data), len(data))

    def finish_bundle(self) -> None:
        if self._size:
            self._file.close()


def fetch(places: Iterable[Place]) -> Iterator[bytes]:
    for path, in_file in groupby(places, itemgetter(0)):
        with FileSystems.open(path) as file:
            for _, offset, length in in_file:
                file.seek(offset)
                yield file.read(length)
