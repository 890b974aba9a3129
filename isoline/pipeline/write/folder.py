"""The output folder. A run writes aside, and its files replace the last run's only once all are complete.

`.isoline/files.json` lists what Isoline wrote: nothing else is ever replaced or deleted. While files are
being moved in, `.isoline/pending.json` holds the plan, so that the next command can finish it.
"""

import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import fasteners
import orjson
from apache_beam.io.filesystem import BeamIOError
from apache_beam.io.filesystems import FileSystems

from isoline.pipeline.errors import JobError, listed
from isoline.pipeline.read.files import absolute, escaped, is_local, list_files

SUMMARY, REPORT = "summary.json", "report.html"

_OWN = ".isoline"
_RECORD_FILE = re.compile(
    r"(alarms|incidents|drift|fits|rejected|scores|predictions)(-\d.*)?\.(jsonl|parquet)"
)


def read_bytes(path: str) -> bytes:
    with FileSystems.open(path) as file:
        return file.read()


def write_bytes(path: str, data: bytes) -> None:
    with FileSystems.create(path) as file:
        file.write(data)


class OutputFolder:
    def __init__(self, path: str) -> None:
        self.name, self.path = path, absolute(path).rstrip("/") or "/"
        self.staging = self.join(_OWN, f"run-{uuid.uuid4().hex[:12]}")

    def join(self, *names: str) -> str:
        return FileSystems.join(self.path, *names)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder against other runs. Whatever is still in `staging` at the end is dropped."""
        try:
            with ExitStack() as stack:
                if is_local(self.path):
                    stack.enter_context(self._locked())
                self._finish_pending()
                stack.callback(self._drop_staging)
                self._drop_staging()
                yield
        except (OSError, BeamIOError) as error:
            raise JobError(
                f"cannot write to {self.name}: {getattr(error, 'strerror', None) or error}"
            ) from None

    def refuse_clashes(self, inputs: Iterable[str], also: Collection[str] = ()) -> None:
        """Before the work starts: no file may be overwritten by mistake, or pass for one of the results."""
        if is_local(self.path) and os.path.isfile(self.path):
            raise JobError(f"output.path: {self.name} is a file: name a folder")
        ours = self._ours()
        replaced = {os.path.realpath(self.join(name)) for name in ours}
        for path in inputs:
            if os.path.realpath(path) in replaced:
                raise JobError(
                    f"{path} is an input, and this run would replace it: use another output folder"
                )
        self._refuse(
            name
            for name in self._present() - ours
            if name in (SUMMARY, *also) or _RECORD_FILE.fullmatch(name)
        )

    def publish(self, staged: Mapping[str, str], replace_all: bool = True) -> None:
        """Move files from `staging` to their final names, in order, and remove the rest of the last run."""
        ours = self._ours()
        self._refuse((self._present() - ours).intersection(staged.values()))
        moves = {FileSystems.join(self.staging, old): new for old, new in staged.items()}
        if not all(map(FileSystems.exists, moves)):
            raise JobError(
                f"the new files in {self.staging} are gone: was another run writing to {self.name}?"
            )
        if is_local(self.path):
            for path in moves:
                _sync(path)
        kept = [] if replace_all else sorted(ours)
        plan = {
            "staging": os.path.basename(self.staging),
            "moves": staged,
            "stale": sorted(ours - {*kept, *staged.values()}),
            "files": sorted({*kept, *staged.values()}),
        }
        self._write_own("pending.json", plan)
        self._finish_pending()

    def add(self, name: str, data: bytes) -> None:
        """Add a file to the last run's, such as its report. The next run removes it."""
        with self.writing():
            write_bytes(FileSystems.join(self.staging, name), data)
            self.publish({name: name}, replace_all=False)

    def _finish_pending(self) -> None:
        plan = self._read_own("pending.json")
        if plan is None:
            return
        moves = {self.join(_OWN, plan["staging"], old): self.join(new) for old, new in plan["moves"].items()}
        moves = {old: new for old, new in moves.items() if FileSystems.exists(old)}
        # The summary goes first and comes last: where there is one, the files around it are one whole run.
        doomed = [*moves.values(), *map(self.join, plan["stale"])]
        for path in sorted(doomed, key=lambda path: path != self.join(SUMMARY)):
            if FileSystems.exists(path) and not os.path.isdir(path):
                self._delete(path)
        for old, new in moves.items():
            FileSystems.rename([old], [new])
        self._write_own("files.json", plan["files"])
        self._delete(self.join(_OWN, "pending.json"))

    def _refuse(self, names: Iterable[str]) -> None:
        if foreign := sorted(names):
            raise JobError(
                f"{self.name} holds {listed(foreign, 3)}, which no earlier run wrote and which could be "
                "overwritten or taken for results: move that away, or use another output folder"
            )

    def _present(self) -> set[str]:
        if is_local(self.path):
            return set(os.listdir(self.path)) if os.path.isdir(self.path) else set()
        return {path.rsplit("/", 1)[-1] for path, _ in list_files(escaped(self.path) + "/*")}

    def _ours(self) -> set[str]:
        pending = self._read_own("pending.json") or {"files": ()}
        return self._present() & {*(self._read_own("files.json") or ()), *pending["files"]}

    def _read_own(self, name: str) -> Any:
        path = self.join(_OWN, name)
        try:
            return orjson.loads(read_bytes(path)) if FileSystems.exists(path) else None
        except orjson.JSONDecodeError:
            raise JobError(f"{path} is damaged: use another output folder, or empty this one") from None

    def _write_own(self, name: str, content: Any) -> None:
        path = self.join(_OWN, name)
        if not is_local(path):
            return write_bytes(path, orjson.dumps(content))  # An object appears whole.
        write_bytes(f"{path}.new", orjson.dumps(content))
        _sync(f"{path}.new")
        os.replace(f"{path}.new", path)

    def _delete(self, path: str) -> None:
        os.remove(path) if is_local(path) else FileSystems.delete([path])

    def _drop_staging(self) -> None:
        if FileSystems.exists(self.join(_OWN, "pending.json")):
            return
        if is_local(self.path):
            # The lock shows that no other run is alive, so those that were killed are cleared too.
            for entry in os.scandir(self.join(_OWN)):
                if entry.name.startswith("run-"):
                    shutil.rmtree(entry.path, ignore_errors=True)
        elif left := [path for path, _ in list_files(escaped(self.staging) + "/*")]:
            FileSystems.delete(left)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        os.makedirs(self.join(_OWN), exist_ok=True)
        lock = fasteners.InterProcessLock(self.join(_OWN, "lock"))
        if not lock.acquire(blocking=False):
            raise JobError(
                f"another run is writing to {self.name}: wait for it, or use another output folder"
            )
        try:
            yield
        finally:
            lock.release()


def _sync(path: str) -> None:
    with open(path, "rb+") as file:
        os.fsync(file.fileno())
