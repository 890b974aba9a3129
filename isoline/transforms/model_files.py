"""Starting from saved models and saving them, on any Beam file system."""

import uuid
from collections.abc import Mapping

from apache_beam.io.filesystems import FileSystems

from isoline.models.monitor import saved_models
from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.spec import EventSpec
from isoline.models.state import StateError, unpack
from isoline.transforms.mixed import UNSHARDED, Stream

_FILES_TO_CHECK = 16  # One job saved them all, so a few stand for the rest.


def start(
    spec: EventSpec, stream: Stream, folder: str | None, files: Mapping[str, bytes] | None = None
) -> KeyProcessor:
    """The stream's model from `files` or `folder`, or a new one if it has none there."""
    key, shard = stream[0], None if stream[1] == UNSHARDED else stream[1]
    if files:
        return saved_models.start(spec, key, shard, files.get)
    if folder is None:
        return class_for(spec)(spec, key, shard)

    def read(name: str) -> bytes | None:
        if not FileSystems.exists(path := FileSystems.join(folder, name)):
            return None
        with FileSystems.open(path) as file:
            return file.read()

    return saved_models.start(spec, key, shard, read)


def save(processor: KeyProcessor, folder: str | None) -> None:
    """A reader never sees half a file, and a retry writes the same one again."""
    if folder is None:
        return
    path = FileSystems.join(folder, saved_models.file_name(processor.key, processor.shard))
    partial = f"{path}.{uuid.uuid4().hex}.partial"
    with FileSystems.create(partial) as file:
        file.write(processor.to_bytes())
    FileSystems.rename([partial], [path])


def require_models(folder: str, spec: EventSpec) -> None:
    """Raise `ValueError` before a job starts, if the folder is misspelt or its models do not fit."""
    pattern = FileSystems.join(folder, f"*{saved_models.SUFFIX}")
    found = FileSystems.match([pattern], limits=[_FILES_TO_CHECK])[0].metadata_list
    if not found:
        raise ValueError(f"start_from: {folder} holds no saved models: run a job with save_models first")
    for entry in found:
        try:
            with FileSystems.open(entry.path) as file:
                class_for(spec).restore(spec, unpack(class_for(spec).__name__, file.read()))
        except StateError as error:
            raise StateError(f"start_from: {FileSystems.split(entry.path)[1]}: {error}") from None
