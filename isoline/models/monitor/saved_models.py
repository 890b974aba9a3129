"""A folder with one file for each key's model, so that a job can start where another ended."""

import hashlib
import re
from collections.abc import Callable

from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.spec import EventSpec
from isoline.models.state import StateError, unpack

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
            try:
                state = unpack(processor_class.__name__, data)
                processor_class.check_state(spec, state)
            except StateError as error:
                raise StateError(f"{name}: {error}") from None
            return processor_class(spec, key, shard, state)
    return processor_class(spec, key, shard)
