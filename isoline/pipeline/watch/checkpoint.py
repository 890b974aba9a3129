"""The checkpoint folder: a snapshot in SQLite, and a journal of the input that was read since.

One transaction saves the models that changed, the input's position and the output's. Input goes into the
journal before it is scored, so a restart replays exactly what was read, whatever became of its source.
"""

import fcntl
import os
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from isoline.models.state import State, StateError, pack, unpack
from isoline.pipeline.errors import JobError

DATABASE, JOURNAL = "checkpoint.sqlite", "journal"

_LENGTH = struct.Struct("<I")
_SETUP = """
PRAGMA page_size = 16384;
PRAGMA synchronous = EXTRA;
BEGIN;
CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS keys (key TEXT PRIMARY KEY, seen_at REAL NOT NULL, state BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS fitted (key TEXT PRIMARY KEY, state BLOB NOT NULL);
COMMIT;
"""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder and hold it. The system lets go when the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise JobError(f"{folder} is in use by another `isoline watch`: stop that one first") from None
        yield
    finally:
        os.close(descriptor)


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        database = folder / DATABASE
        with self.explained():
            # The journal is made only after the first snapshot, so this is no first start.
            was_used = (folder / JOURNAL).exists()
            self._database = sqlite3.connect(database)
            self._database.executescript(_SETUP)
            if self._database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StateError(f"{DATABASE} is damaged or cut short")
            row = self._database.execute("SELECT state FROM progress").fetchone()
            if row is None and was_used:
                raise StateError(f"{DATABASE} is empty")
            self.progress: State | None = row and unpack("watch", row[0])
        self._journal: int | None = None
        self._length = self._reserved = 0

    def keys(self) -> dict[str, float]:
        """When each key was last seen, the longest ago first."""
        with self.explained():
            return dict(self._database.execute("SELECT key, seen_at FROM keys ORDER BY seen_at"))

    def model(self, key: str) -> tuple[bytes, bytes]:
        """The small and the large part."""
        query = "SELECT keys.state, fitted.state FROM keys JOIN fitted USING (key) WHERE key = ?"
        parts: tuple[bytes, bytes] | None = self._database.execute(query, [key]).fetchone()
        if parts is None:
            raise StateError("a model is missing")
        return parts

    def put(self, key: str, seen_at: float, small: bytes, large: bytes | None) -> None:
        """`large` is None if it has not changed. Like `delete`, it lasts only once `commit` has followed."""
        with self.explained():
            self._database.execute("REPLACE INTO keys VALUES (?, ?, ?)", [key, seen_at, small])
            if large is not None:
                self._database.execute("REPLACE INTO fitted VALUES (?, ?)", [key, large])

    def delete(self, key: str) -> None:
        with self.explained():
            self._database.execute("DELETE FROM keys WHERE key = ?", [key])
            self._database.execute("DELETE FROM fitted WHERE key = ?", [key])

    def commit(self, progress: State) -> None:
        with self.explained():
            self._database.execute("REPLACE INTO progress VALUES (0, ?)", [pack("watch", progress)])
            self._database.commit()
            if self._journal is None:
                self._journal = os.open(self.folder / JOURNAL, os.O_WRONLY | os.O_CREAT, 0o666)
            self.retract(0)

    def append(self, step: State) -> int:
        """Returns where the entry starts."""
        start, data = self._length, pack("watch step", step)
        self._length = self._write(_LENGTH.pack(len(data)) + data, start)
        return start

    def retract(self, start: int) -> None:
        """Drop the journal's entries from `start` on."""
        assert self._journal is not None
        os.ftruncate(self._journal, start)
        self._length = self._reserved = start

    def reserve(self, size: int) -> None:
        """Take up room for the next entry, before reading input that cannot be read twice."""
        end = max(self._length, self._reserved)
        self._reserved = self._write(bytes(max(self._length + size - end, 0)), end)

    def steps(self) -> Iterator[State]:
        """The journal, up to an entry that a crash cut short. No record was written for that one."""
        if not (self.folder / JOURNAL).exists():
            return
        with (self.folder / JOURNAL).open("rb") as journal:
            size = os.fstat(journal.fileno()).st_size
            while len(length := journal.read(_LENGTH.size)) == _LENGTH.size:
                try:
                    step = unpack("watch step", journal.read(min(*_LENGTH.unpack(length), size)))
                except StateError:
                    return
                yield step

    def close(self) -> None:
        self._database.close()
        if self._journal is not None:
            os.close(self._journal)

    def _write(self, data: bytes, offset: int) -> int:
        assert self._journal is not None
        end = offset + len(data)
        with self.explained():
            while data:
                data = data[os.pwrite(self._journal, data, end - len(data)) :]
        return end

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Report a failing disk or damaged state in a line."""
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise cannot_write(self.folder, error) from None
        except (StateError, sqlite3.DatabaseError) as error:
            raise JobError(
                f"the checkpoint in {self.folder} cannot be read ({error}). The output is untouched: "
                "restore the checkpoint from a copy, or start afresh with another checkpoint and output"
            ) from None


def cannot_write(path: Path, error: Exception) -> JobError:
    cause = getattr(error, "strerror", None) or error
    return JobError(f"cannot write to {path}: {cause}. Put that right and start again: nothing is lost")
