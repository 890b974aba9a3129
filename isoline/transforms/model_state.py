"""A group's models in Beam state: a snapshot that is written seldom, and a log of what has happened since.

A worker keeps the models in memory. Each entry of the log has a random token, and the cell `head` has the
last one. A worker whose token is the head's reads nothing else. One that is behind replays the entries that
it lacks. After a failed bundle its token is in no entry, so it starts again from the snapshot.
"""

import logging
import os
import threading
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import orjson
from cachetools import TTLCache

from isoline.models.events.fields import rejection
from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.records import Output
from isoline.models.monitor.saved_specs import parsed_spec, spec_text
from isoline.models.monitor.spec import EventSpec, RunOptions
from isoline.models.state import StateError, reading_state
from isoline.transforms import block_bytes, model_files
from isoline.transforms.live_keys import LiveKey, LiveKeys, note_reset
from isoline.transforms.mixed import UNSHARDED, MixedBlock, Stream, joined

log = logging.getLogger(__name__)

# An entry is a token, one of these, and: the spec as JSON; a block; a `LiveKey`; a stream as JSON.
_SPEC, _EVENTS, _KEY, _DROP = b"SEKD"
_TOKEN = 8
_DIGEST_OF_FORMAT_1 = 16

_MEMORY_PER_EVENT = 400  # A snapshot is due after one event for so many bytes of models,
_LEAST_EVENTS_PER_KEY = 32  # but no sooner than this.
_CACHE_BYTES = 2**31


class StreamStep(NamedTuple):
    """The settings of one transform in one pipeline."""

    spec: EventSpec
    options: RunOptions
    pinned: dict[str, bytes]  # by file name, the models that hold a drift reference
    has_watermark: bool
    name: str  # which no other has


class ModelCells(NamedTuple):
    head: Any
    snapshot: Any
    log: Any
    small: Any  # with `large`, the one model of format 1
    large: Any


@dataclass
class _Loaded:
    keys: LiveKeys
    token: bytes = b""
    logged: int = 0  # events since the snapshot


_CACHE: TTLCache = TTLCache(
    _CACHE_BYTES, 3600, getsizeof=lambda held: min(held.keys.nbytes + 1, _CACHE_BYTES)
)
_LOCK = threading.Lock()


class StoredModels:
    """One group's models during one call, which is at the stamp `now`. They leave the cache until `close`."""

    def __init__(self, step: StreamStep, group: Stream, cells: ModelCells, now: int) -> None:
        self._step, self._spec, self._group, self._cells = step, step.spec, group, cells
        with _LOCK:
            self._held = _CACHE.pop((self._step.name, group), None) or _Loaded(LiveKeys(self._spec))
        if not (head := cells.head.read()):
            self._held = _Loaded(self._of_format_1(now))
            self._write_snapshot()
        elif head != self._held.token:
            self._catch_up()

    @property
    def keys(self) -> LiveKeys:
        return self._held.keys

    def run(self, events: MixedBlock) -> list[Output]:
        """Events on which a model fails are rejected, and that key starts afresh."""
        for stream in events.streams if self._step.options.start_from or self._step.pinned else ():
            if stream not in self.keys:
                self._start_from_file(stream)
        try:
            output = self.keys.run(events)
        except MemoryError:
            raise
        except Exception as error:
            if len(events.streams) == 1:
                note_reset(events.streams[0], error)
                self.drop(events.streams[0])
                return [Output(records={"rejected": _rejections(events, error)})]
            self._held.token = b""
            self._catch_up()
            return [output for own in events.apart() for output in self.run(own)]
        self._held.logged += len(events)
        for piece in block_bytes.pieces(events):
            self._append(_EVENTS, piece)
        return [output]

    def write(self, stream: Stream) -> None:
        """After a change that no event made."""
        self._held.logged += self.keys[stream].nbytes // _MEMORY_PER_EVENT
        self._append(_KEY, self.keys[stream].to_bytes())

    def drop(self, stream: Stream) -> None:
        self.keys.drop(stream)
        self._append(_DROP, orjson.dumps(stream))

    def close(self) -> None:
        keys = self.keys
        if not keys:
            for cell in self._cells:
                cell.clear()
            return
        if self._held.logged >= max(keys.nbytes // _MEMORY_PER_EVENT, len(keys) * _LEAST_EVENTS_PER_KEY):
            self._write_snapshot()
        with _LOCK:
            _CACHE[self._step.name, self._group] = self._held

    def _start_from_file(self, stream: Stream) -> None:
        """The model is copied into the log, since the file may be replaced before a replay."""
        try:
            key = LiveKey(
                model_files.start(self._spec, stream, self._step.options.start_from, self._step.pinned)
            )
        except StateError as error:
            note_reset(stream, error)
            return
        self.keys.put(stream, key)
        self._append(_KEY, key.to_bytes())

    def _append(self, kind: int, content: bytes) -> None:
        self._held.token = token = os.urandom(_TOKEN)
        self._cells.log.add(token + bytes([kind]) + content)
        self._cells.head.write(token)

    def _write_snapshot(self) -> None:
        for cell in self._cells:
            cell.clear()
        for key in self.keys.values():
            self._cells.snapshot.add(key.to_bytes())
        self._held.logged = 0
        self._append(_SPEC, spec_text(self._spec).encode())

    def _catch_up(self) -> None:
        """Events are replayed under the spec that they were first run with."""
        entries = list(self._cells.log.read())
        tokens = [entry[:_TOKEN] for entry in entries]
        known = tokens.index(self._held.token) + 1 if self._held.token in tokens else 0
        for kind, run in groupby(entries[known:], lambda entry: entry[_TOKEN]):
            contents = [entry[_TOKEN + 1 :] for entry in run]
            for step in [contents] if kind == _EVENTS else [[content] for content in contents]:
                self._replay(kind, step)
        self._held.token = self._cells.head.read()
        if spec_text(self.keys.spec) != spec_text(self._spec):
            self._held.keys = self.keys.retuned(self._spec)
            self._write_snapshot()

    def _replay(self, kind: int, contents: list[bytes]) -> None:
        try:
            with reading_state():
                if kind == _SPEC:
                    self._held = _Loaded(LiveKeys(self._spec))
                    self.keys.spec = parsed_spec(type(self._spec), contents[0].decode())
                    for data in self._cells.snapshot.read():
                        self._replay(_KEY, [data])
                elif kind == _EVENTS:
                    for events in joined([block_bytes.decode(data, self._group) for data in contents]):
                        self.keys.run(events)
                        self._held.logged += len(events)
                elif kind == _KEY:
                    key = LiveKey.from_bytes(self.keys.spec, contents[0])
                    shard = key.processor.shard
                    self.keys.put((key.processor.key, UNSHARDED if shard is None else shard), key)
                else:
                    self.keys.drop(tuple(orjson.loads(contents[0])))
        except StateError as error:
            log.warning("Saved state cannot be read, so some keys forget what it held: %s", error)

    def _of_format_1(self, now: int) -> LiveKeys:
        keys, kind = LiveKeys(self._spec), class_for(self._spec)
        if small := self._cells.small.read():
            try:
                state = kind.state_from_parts(small[_DIGEST_OF_FORMAT_1:], self._cells.large.read() or b"")
                keys.put(self._group, LiveKey(kind.restore(self._spec, state), now))
            except StateError as error:
                note_reset(self._group, error)
        return keys


def _rejections(events: MixedBlock, error: Exception) -> list[Any]:
    rows, carried = events.block.rows, events.block.carried
    reason = f"its key's model failed, and starts afresh: {type(error).__name__}: {error!s:.200}"
    places = (carried[name].tolist() if name in carried else [None] * len(rows) for name in ("source", "row"))
    texts = (
        orjson.dumps({"key": events.streams[0][0], **dict(zip(map(str, rows.names), values, strict=True))})
        for values in rows.values.tolist()
    )
    return [
        rejection(source, row, reason, text.decode())
        for source, row, text in zip(*places, texts, strict=True)
    ]
