"""Records into growing files, whose lengths are part of the checkpoint, and on to Kafka."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import orjson
import pyarrow as pa

from isoline.models.monitor.records import SCHEMAS, Record
from isoline.pipeline.errors import JobError, listed
from isoline.pipeline.job.output import KafkaOutput
from isoline.pipeline.watch.checkpoint import cannot_write
from isoline.pipeline.watch.journal import sync_folder
from isoline.pipeline.write.encode import json_lines
from isoline.pipeline.write.summary import Summary

log = logging.getLogger(__name__)

SUMMARY = "summary.json"
FILE_BYTES = 1 << 30


class RecordLog:
    """KIND-00000.jsonl and its successors, each begun at the first line break past `FILE_BYTES`.

    After a crash it writes from the checkpoint's position again. Those are the bytes that the file already
    has, so a reader such as `tail -f` sees no record twice.
    """

    def __init__(self, folder: Path, kind: str, number: int, length: int) -> None:
        self._folder, self._kind, self.number, self.length = folder, kind, number, length
        self._open()

    def write(self, data: bytes) -> None:
        self._skip_if_tampered()
        while data:
            end = data.find(b"\n", max(FILE_BYTES - self.length - 1, 0)) + 1 or len(data)
            written = os.pwrite(self._file, data[:end], self.length)
            self.length, data = self.length + written, data[written:]
            if written == end and self.length >= FILE_BYTES:
                self._begin(self.number + 1)

    def drop_rest(self) -> None:
        """Remove what lies beyond the position. Its input is not in the journal, and is read again."""
        self._skip_if_tampered()
        os.ftruncate(self._file, self.length)
        self._path(self.number + 1).unlink(missing_ok=True)

    def sync(self) -> None:
        os.fsync(self._file)

    def close(self) -> None:
        os.close(self._file)

    def _skip_if_tampered(self) -> None:
        status = os.fstat(self._file)
        if status.st_size < self.length or not status.st_nlink:
            old, number = self._path(self.number), self.number + 1
            while self._path(number).exists():
                number += 1
            log.warning("%s was removed or shortened: going on in %s", old, self._path(number).name)
            self._begin(number)

    def _begin(self, number: int) -> None:
        self.sync()
        previous, self.number, self.length = self._file, number, 0
        self._open()
        os.close(previous)

    def _open(self) -> None:
        self._file = os.open(self._path(self.number), os.O_WRONLY | os.O_CREAT, 0o666)
        sync_folder(self._folder)

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._kind}-{number:05}.jsonl"


class RecordWriter:
    """`places` has each kind's file number and length. Without a `folder`, records only go to Kafka."""

    def __init__(
        self,
        folder: Path | None,
        kinds: Sequence[str],
        places: Mapping[str, list[int]],
        kafka: KafkaOutput | None,
        should_stop: Callable[[], bool],
    ) -> None:
        self._folder, self._earlier = folder, places
        self._publisher = None
        if kafka is not None:
            from isoline.pipeline.kafka import Publisher

            self._publisher = Publisher(kafka, should_stop)
        with self._explained():
            self._logs = {
                kind: RecordLog(folder, kind, *places.get(kind, (0, 0))) for kind in kinds if folder
            }

    def wants(self, kind: str) -> bool:
        return kind in self._logs or (self._publisher is not None and kind in self._publisher.topics)

    def write(self, kind: str, records: list[Record] | pa.RecordBatch) -> None:
        data = json_lines(records)
        if kind in self._logs:
            with self._explained():
                self._logs[kind].write(data)
        if self._publisher is not None and kind in self._publisher.topics:
            for line in data.splitlines():
                self._publisher.send(kind, orjson.loads(line))

    def drop_rest(self) -> None:
        with self._explained():
            for records in self._logs.values():
                records.drop_rest()

    def secure(self) -> dict[str, list[int]]:
        """Make all that was written durable, and return the places."""
        if self._publisher is not None:
            self._publisher.flush()
        with self._explained():
            for records in self._logs.values():
                records.sync()
        return {**self._earlier} | {kind: [each.number, each.length] for kind, each in self._logs.items()}

    def write_summary(self, summary: Summary) -> None:
        if self._folder is not None:
            files = {
                kind: sorted(path.name for path in self._folder.glob(f"{kind}-*.jsonl"))
                for kind in self._logs
            }
            summary = summary | {"files": files}
            with self._explained():
                partial = self._folder / f".{SUMMARY}.partial"
                partial.write_bytes(
                    orjson.dumps(summary, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
                )
                partial.replace(self._folder / SUMMARY)

    def close(self) -> None:
        for records in self._logs.values():
            records.close()
        if self._publisher is not None:
            self._publisher.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise cannot_write(self._folder or Path(), error) from None


def refuse_other_results(folder: Path) -> None:
    """For a folder that the checkpoint has not written to before."""
    patterns = [SUMMARY, *(f"{kind}*.{format}" for kind in SCHEMAS for format in ("jsonl", "parquet"))]
    if found := sorted(path.name for pattern in patterns for path in folder.glob(pattern)):
        raise JobError(
            f"{folder} holds {listed(found, 3)}, which this checkpoint did not write: "
            "move that away, or set another output.path"
        )
