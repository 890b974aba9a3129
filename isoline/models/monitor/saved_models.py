"""A folder with one file for each key's model, so that a job can start where another ended."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.spec import EventSpec, MonitorSpec
from isoline.models.state import State, StateError, reading_state, unpack

SUFFIX = ".isoline"


def file_name(key: str, shard: int | None = None) -> str:
    """Readable, safe on every file system whatever the key is, and distinct even where case is ignored."""
    digest = hashlib.blake2b(repr((key, shard)).encode(), digest_size=10).hexdigest()
    return f"{re.sub('[^A-Za-z0-9]+', '_', key)[:40] or 'model'}-{digest}{SUFFIX}"


def start(spec: EventSpec, key: str, shard: int | None, read: Callable[[str], bytes | None]) -> KeyProcessor:
    """The key's saved model, or a new one. `read` gives a file's bytes, or None if there is no such file."""
    processor_class = class_for(spec)
    # The job that saved may have had another number of shards.
    for saved_shard in dict.fromkeys((shard, None, 0)):
        name = file_name(key, saved_shard)
        if (data := read(name)) is not None:
            with _naming(name):
                return _resumed(spec, key, shard, unpack(processor_class.__name__, data))
    return processor_class(spec, key, shard)


def open_folder(spec: EventSpec, folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Every key's model in a local folder. Of a key with shards, the first."""
    processor_class, found = class_for(spec), {}
    for path in _files(folder):
        with _naming(path.name):
            state = unpack(processor_class.__name__, path.read_bytes())
            if not state["shard"]:
                found[state["key"]] = _resumed(spec, state["key"], None, state)
    return found


def spec_in(folder: str | os.PathLike[str]) -> MonitorSpec:
    """The spec that the monitors in a local folder were saved with."""
    path = _files(folder)[0]
    with _naming(path.name):
        return KeyMonitor.from_bytes(path.read_bytes()).spec


def save_folder(processors: Iterable[KeyProcessor], folder: str | os.PathLike[str]) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for processor in processors:
        path = Path(folder, file_name(processor.key, processor.shard))
        unfinished = path.with_suffix(".partial")
        unfinished.write_bytes(processor.to_bytes())
        unfinished.replace(path)


def _files(folder: str | os.PathLike[str]) -> list[Path]:
    paths = sorted(Path(folder).glob(f"*{SUFFIX}"))
    if not paths:
        raise ValueError(f"{os.fspath(folder)} has no saved models: name the folder that save_models wrote")
    return paths


def _resumed(spec: EventSpec, key: str, shard: int | None, state: State) -> KeyProcessor:
    processor = class_for(spec).restore(spec, state | {"key": key, "shard": shard})
    processor.begin_new_input()
    return processor


@contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        with reading_state():
            yield
    except StateError as error:
        raise StateError(f"{file}: {error}") from None
