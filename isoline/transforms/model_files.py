"""Starting from saved models and saving them, on any Beam file system."""

import uuid

from apache_beam.io.filesystems import FileSystems

from isoline.models.monitor import saved_models
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.spec import EventSpec
from isoline.transforms.packing import UNSHARDED, Stream


def start(spec: EventSpec, stream: Stream, folder: str | None) -> KeyProcessor:
    """The stream's model from `folder`, or a new one if it has none there."""

    def read(name: str) -> bytes | None:
        if folder is None or not FileSystems.exists(path := FileSystems.join(folder, name)):
            return None
        with FileSystems.open(path) as file:
            return file.read()

    key, shard = stream
    return saved_models.start(spec, key, None if shard == UNSHARDED else shard, read)


def save(processor: KeyProcessor, folder: str | None) -> None:
    """A reader never sees half a file, and a retry writes the same one again."""
    if folder is None:
        return
    path = FileSystems.join(folder, saved_models.file_name(processor.key, processor.shard))
    partial = f"{path}.{uuid.uuid4().hex}.partial"
    with FileSystems.create(partial) as file:
        file.write(processor.to_bytes())
    FileSystems.rename([partial], [path])


def require_models(folder: str) -> None:
    """A misspelt folder would otherwise start every key cold, in silence."""
    pattern = FileSystems.join(folder, f"*{saved_models.SUFFIX}")
    if not FileSystems.match([pattern], limits=[1])[0].metadata_list:
        raise ValueError(f"start_from: {folder} holds no saved models: run a job with save_models first")
