"""A key's model in Beam state: a small cell written after every block, and a large one after a refit."""

import hashlib
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cachetools import LRUCache

from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.spec import EventSpec
from isoline.models.state import StateError
from isoline.transforms import model_files
from isoline.transforms.packing import Stream

_DIGEST_SIZE = 16
_CACHE_BYTES = 2**28
_MIN_MODEL_BYTES = 2**17


class _Loaded(NamedTuple):
    processor: KeyProcessor
    digest: bytes  # of the large cell, or empty if that has to be written
    large_size: int


# Live models, filed under the very bytes that were last written for them. A model leaves the cache while in
# use. After a failed bundle the state holds older bytes, so a retry cannot see events never committed.
_CACHE: LRUCache = LRUCache(_CACHE_BYTES, lambda loaded: _MIN_MODEL_BYTES + 4 * loaded.large_size)
_LOCK = threading.Lock()


class ModelStore:
    """Reads and writes the two cells. The small one starts with a digest of the large one."""

    def __init__(self, spec: EventSpec, start_from: str | None) -> None:
        self.spec, self.start_from = spec, start_from
        self._job = spec.model_dump_json()

    @contextmanager
    def open(self, stream: Stream, small_cell: Any, large_cell: Any) -> Iterator[KeyProcessor]:
        """The stream's model, written back afterwards."""
        processor, digest, large_size = self._load(stream, small_cell, large_cell)
        revision = processor.revision
        yield processor
        if not digest or processor.revision != revision:
            large = processor.large_bytes()
            large_cell.write(large)
            digest, large_size = hashlib.blake2b(large, digest_size=_DIGEST_SIZE).digest(), len(large)
        small = digest + processor.small_bytes()
        small_cell.write(small)
        with _LOCK:
            _CACHE[self._job, small] = _Loaded(processor, digest, large_size)

    def _load(self, stream: Stream, small_cell: Any, large_cell: Any) -> _Loaded:
        small = small_cell.read()
        if small:
            with _LOCK:
                if cached := _CACHE.pop((self._job, small), None):
                    return cached
            large, processor_class = large_cell.read(), class_for(self.spec)
            state = processor_class.state_from_parts(small[_DIGEST_SIZE:], large)
            try:
                # An update may turn a model on or off without a refit, so then the large cell is stale.
                digest = small[:_DIGEST_SIZE] if state["fitted"]["spec"] == self._job else b""
                return _Loaded(processor_class.restore(self.spec, state), digest, len(large))
            except StateError as error:
                # Failing would stall a pipeline that was updated with new options, for ever.
                logging.getLogger(__name__).warning("Starting key %r afresh: %s", stream[0], error)
        return _Loaded(model_files.start(self.spec, stream, self.start_from), b"", 0)
