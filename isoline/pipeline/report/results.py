"""Reading a run's output folder, on any of Beam's file systems."""

import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.io.filesystem import BeamIOError
from apache_beam.io.filesystems import FileSystems

from isoline.models.history.worst import HISTORY_FOLDER, TIMELINES
from isoline.models.monitor.records import Record
from isoline.pipeline.errors import JobError
from isoline.pipeline.read.files import escaped, list_files
from isoline.pipeline.write.folder import SUMMARY, OutputFolder, read_bytes

_RECORDS_AT_ONCE = 1024


class RunFolder:
    """A batch run lists its files in summary.json. Those of `isoline watch` grow, and are found by name."""

    def __init__(self, path: str) -> None:
        self.folder = OutputFolder(path)
        if not list_files(escaped(self.folder.join(SUMMARY))):
            raise JobError(
                f"{path} has no {SUMMARY}: name the output folder of `isoline scan`, `isoline watch`, "
                "or `isoline run` on files"
            )
        try:
            self.summary: dict[str, Any] = orjson.loads(read_bytes(self.folder.join(SUMMARY)))
            self.is_classifier = "classifier" in self.summary["job"]
        except (OSError, ValueError, KeyError, TypeError):
            raise JobError(f"{path}: its {SUMMARY} is damaged or not Isoline's: run the job again") from None

    @property
    def is_live(self) -> bool:
        return "timelines" not in self.summary.get("files", ())

    def files(self, kind: str) -> list[str]:
        if not self.is_live:
            return self.summary["files"].get(kind, [])
        if kind == "timelines":
            name = f"{HISTORY_FOLDER}/{TIMELINES}"
            return [name] if list_files(escaped(self.folder.join(name))) else []
        found = list_files(f"{escaped(self.folder.path)}/{kind}-[0-9]*.jsonl")
        return sorted(os.path.basename(path) for path, _ in found)

    def records(self, kind: str) -> Iterator[Record]:
        """The same records from JSON Lines and from Parquet, with times as text."""
        for name in self.files(kind):
            try:
                with FileSystems.open(self.folder.join(name)) as file:
                    yield from _from_parquet(file) if name.endswith(".parquet") else _from_lines(file)
            except (OSError, BeamIOError, ValueError, pa.ArrowException) as error:
                cause = getattr(error, "strerror", None) or "it is damaged"
                raise JobError(
                    f"cannot read {name} in {self.folder.name}: {cause}: run the job again"
                ) from None


def _from_lines(file: Any) -> Iterator[Record]:
    # A last line with no end is one that `isoline watch` is still writing.
    return (orjson.loads(line) for line in file if line.endswith(b"\n"))


def _from_parquet(file: Any) -> Iterator[Record]:
    for batch in pq.ParquetFile(file).iter_batches(_RECORDS_AT_ONCE):
        for record in batch.to_pylist():
            yield {name: _text(cell) if isinstance(cell, datetime) else cell for name, cell in record.items()}


def _text(time: datetime) -> str:
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")
