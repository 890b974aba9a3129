"""The checkpoint folder: each key's model and the job's progress in SQLite, and the journal beside them.

A model is saved with the last step that changed it, so models need not all be saved at one moment: after a
crash, each catches up from the journal.
"""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from isoline.models.state import State, StateError, pack, unpack
from isoline.pipeline.errors import JobError
from isoline.pipeline.watch.journal import Journal

DATABASE = "checkpoint.sqlite"

_SETUP = """
PRAGMA page_size = 16384;
PRAGMA synchronous = EXTRA;
BEGIN;
CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS keys (key TEXT PRIMARY KEY, seen_at REAL NOT NULL, state BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS fitted (key TEXT PRIMARY KEY, state BLOB NOT NULL);
COMMIT;
"""
_FORMAT_2 = """
BEGIN;
ALTER TABLE keys ADD step INTEGER NOT NULL DEFAULT 0;
ALTER TABLE keys ADD is_ready INTEGER NOT NULL DEFAULT 1;
PRAGMA user_version = 2;
COMMIT;
"""


class KeyEntry(NamedTuple):
    key: str
    seen_at: float
    step: int
    is_ready: bool  # whether it has left warm-up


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
        self.folder, self.journal = folder, Journal(folder)
        with explained(folder):
            self._database = sqlite3.connect(folder / DATABASE)
            self._database.executescript(_SETUP)
            if self._database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StateError(f"{DATABASE} is damaged or cut short")
            self.progress = _progress(self._database)
            if not self.progress and self.journal.exists:  # The journal is made only after the first save.
                raise StateError(f"{DATABASE} is empty")
            if self._database.execute("PRAGMA user_version").fetchone() == (0,):
                self._database.executescript(_FORMAT_2)

    def keys(self) -> list[KeyEntry]:
        return [*map(KeyEntry._make, self._database.execute("SELECT key, seen_at, step, is_ready FROM keys"))]

    def model(self, key: str) -> tuple[bytes, bytes]:
        """The small and the large part."""
        query = "SELECT keys.state, fitted.state FROM keys JOIN fitted USING (key) WHERE key = ?"
        parts: tuple[bytes, bytes] | None = self._database.execute(query, [key]).fetchone()
        if parts is None:
            raise StateError("a model is missing")
        return parts

    def put(self, saved: KeyEntry, small: bytes, large: bytes | None) -> None:
        """`large` is None if it has not changed. Like `delete`, it lasts only once `commit` has followed."""
        query = "REPLACE INTO keys (key, seen_at, step, is_ready, state) VALUES (?, ?, ?, ?, ?)"
        self._database.execute(query, [*saved, small])
        if large is not None:
            self._database.execute("REPLACE INTO fitted VALUES (?, ?)", [saved.key, large])

    def delete(self, key: str) -> None:
        self._database.execute("DELETE FROM keys WHERE key = ?", [key])
        self._database.execute("DELETE FROM fitted WHERE key = ?", [key])

    def commit(self, progress: State) -> None:
        self._database.execute("REPLACE INTO progress VALUES (0, ?)", [pack("watch", progress)])
        self._database.commit()
        self.progress = progress

    def close(self) -> None:
        self._database.close()
        self.journal.close()


def read_progress(folder: Path) -> State:
    """For a look at a checkpoint that a `watch` may be using."""
    with closing(sqlite3.connect(folder / DATABASE, timeout=60)) as database:
        return _progress(database)


def _progress(database: sqlite3.Connection) -> State:
    row = database.execute("SELECT state FROM progress").fetchone()
    return unpack("watch", row[0]) if row else {}


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Report a failing disk or damaged state in a line."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise cannot_write(folder, error) from None
    except (StateError, sqlite3.DatabaseError) as error:
        raise JobError(
            f"the checkpoint in {folder} cannot be read ({error}). The output is untouched: "
            "restore the checkpoint from a copy, or start afresh with another checkpoint and output"
        ) from None


def cannot_write(path: Path, error: Exception) -> JobError:
    cause = getattr(error, "strerror", None) or error
    return JobError(f"cannot write to {path}: {cause}. Put that right and start again: nothing is lost")
