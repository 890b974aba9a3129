"""The models of one group of keys on a stream, in a worker's memory."""

import logging
from dataclasses import dataclass
from typing import Self

from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import Output
from isoline.models.monitor.spec import EventSpec
from isoline.models.state import StateError, pack, unpack
from isoline.transforms import metrics, model_files
from isoline.transforms.mixed import MixedBlock, Stream


@dataclass(slots=True)
class LiveKey:
    processor: KeyProcessor
    heard: int = -(2**62)  # the latest stamp of its events
    skew: int = 0  # its own clock less the stamps, so that a feed that is always behind is not overdue
    nbytes: int = 0

    @property
    def overdue_at(self) -> int | None:
        """The stamp after which it is silent."""
        time = self.processor.silent_at
        return None if time is None else time - self.skew

    def to_bytes(self) -> bytes:
        return pack("LiveKey", {"model": self.processor.to_bytes(), "heard": self.heard, "skew": self.skew})

    @classmethod
    def from_bytes(cls, spec: EventSpec, data: bytes) -> Self:
        state = unpack("LiveKey", data)
        model = class_for(spec).restore(spec, unpack(class_for(spec).__name__, state["model"]))
        return cls(model, state["heard"], state["skew"])


class LiveKeys(dict[Stream, LiveKey]):
    """Change it through `put`, `drop` and `run`, which keep `nbytes` right."""

    def __init__(self, spec: EventSpec) -> None:
        self.spec, self.nbytes = spec, 0

    def put(self, stream: Stream, key: LiveKey) -> None:
        self.drop(stream)
        self[stream], key.nbytes = key, key.processor.nbytes
        self.nbytes += key.nbytes

    def drop(self, stream: Stream) -> None:
        if key := self.pop(stream, None):
            self.nbytes -= key.nbytes

    def run(self, events: MixedBlock) -> Output:
        """A stream that is not here starts cold."""
        for stream in events.streams:
            if stream not in self:
                self.put(stream, LiveKey(model_files.start(self.spec, stream, None)))
        keys = [self[stream] for stream in events.streams]
        output = events.run([key.processor for key in keys])
        for key, stamp in zip(keys, events.largest(events.stamps).tolist(), strict=True):
            key.heard = max(key.heard, stamp)
        if output.table is not None and output.beats is not None:
            codes, rows = output.table.last_rows()
            for code, time in zip(codes.tolist(), output.beats["time"][rows].tolist(), strict=True):
                keys[code].skew = time - keys[code].heard
        for code in output.changed:
            self.put(events.streams[code], keys[code])
        return output

    def retuned(self, spec: EventSpec) -> "LiveKeys":
        """The keys whose models can go on under `spec`."""
        kept = LiveKeys(spec)
        for stream, key in self.items():
            try:
                model = class_for(spec).restore(spec, key.processor.get_state())
                kept.put(stream, LiveKey(model, key.heard, key.skew))
            except StateError as error:
                note_reset(stream, error)
        return kept


def note_reset(stream: Stream, error: Exception) -> None:
    """A runner retries a failed bundle for ever, so a model that cannot be used gives way to a new one."""
    metrics.MODELS_RESET.inc()
    logging.getLogger(__name__).warning("The model of key %.200r starts afresh: %s", stream[0], error)
