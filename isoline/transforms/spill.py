"""Group blocks through a local folder. FnApiRunner would hold five copies of them all in one process."""

import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, BinaryIO, TypeAlias

import apache_beam as beam

from isoline.transforms.packing import Stream

_Place: TypeAlias = tuple[str, int, int]  # a file, an offset and a length


class GroupOnDisk(beam.PTransform):
    """A GroupByKey that shuffles only where each block is. Every worker must see `folder`."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self.folder = folder

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        return (
            blocks
            | "Spill" >> beam.ParDo(_Spill(self.folder))
            | "Group" >> beam.GroupByKey()
            | "Fetch" >> beam.Map(_fetch, self.folder).with_output_types(Any)
        )


class _Spill(beam.DoFn):
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def start_bundle(self) -> None:
        self._name = f"{uuid.uuid4().hex}.blocks"
        self._file: BinaryIO | None = None

    def process(self, element: tuple[Stream, bytes]) -> Iterator[tuple[Stream, _Place]]:
        if self._file is None:
            os.makedirs(self.folder, exist_ok=True)
            self._file = open(os.path.join(self.folder, self._name), "wb")  # noqa: SIM115
        stream, block = element
        yield stream, (self._name, self._file.tell(), self._file.write(block))

    def finish_bundle(self) -> None:
        if self._file is not None:
            self._file.close()


@dataclass
class _Spilled:
    folder: str
    places: list[_Place]

    def __iter__(self) -> Iterator[bytes]:
        for name, places in groupby(self.places, lambda place: place[0]):
            with open(os.path.join(self.folder, name), "rb") as file:
                for _, offset, length in places:
                    file.seek(offset)
                    yield file.read(length)


def _fetch(group: tuple[Stream, Iterable[_Place]], folder: str) -> tuple[Stream, _Spilled]:
    return group[0], _Spilled(folder, list(group[1]))
