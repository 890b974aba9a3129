"""Pack events into blocks before any shuffle or state, where Beam's cost is per element."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from isoline.kernels.arrays import Integers
from isoline.models.events.blocks import CHUNK_ROWS, KEY, STAMP, Block
from isoline.models.events.fields import rejection
from isoline.models.monitor.coverage import Coverage
from isoline.models.monitor.records import Record
from isoline.models.monitor.spec import EventSpec, MonitorSpec
from isoline.models.monitor.splitting import Splitter
from isoline.transforms import block_bytes, metrics
from isoline.transforms.beam_internals import LeanDoFn
from isoline.transforms.mixed import UNSHARDED, MixedBlock, Stream, renumbered, with_column

_DICTS_AT_ONCE = 2048  # few enough to stay in the processor's cache
_MAX_HELD_VALUES = 2**22


class PackBlocks(LeanDoFn):
    """Emits (group of keys, bytes of a block) pairs, lists of rejected records, and perhaps `Coverage`.

    With no `groups`, each stream is a group of its own.
    """

    def __init__(self, spec: EventSpec, shards: int, groups: int, stamped: bool) -> None:
        self.spec, self.shards, self.groups, self.stamped = spec, shards, groups, stamped
        self.follows_coverage = not stamped and isinstance(spec, MonitorSpec) and spec.silence

    def start_bundle(self) -> None:
        self._splitter = Splitter(self.spec)
        self._events: list[Mapping[str, Any]] = []
        self._stamps: list[int] = []
        self._rejected: list[Record] = []
        self._rejected_at = MIN_TIMESTAMP

    def process(self, element: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Any:
        # Not a generator: this runs for every event, and nearly always has nothing to emit.
        if type(element) is not dict:
            if isinstance(element, pa.RecordBatch | pa.Table):
                return self._read_table(element, timestamp)
            event = _as_mapping(element)
            if event is None:
                reason = f"an event is a dict, a Beam Row or an Arrow batch, not {type(element).__name__}"
                self._rejected.append(rejection(None, None, reason, repr(element)))
                self._rejected_at = timestamp
                return self._emit() if len(self._rejected) >= _DICTS_AT_ONCE else ()
            element = event
        self._events.append(element)
        if self.stamped:
            self._stamps.append(timestamp.micros)
        if len(self._events) < _DICTS_AT_ONCE:
            return ()
        self._read_events()
        return self._emit()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        self._read_events()
        return self._emit(everything=True)

    def _read_events(self) -> None:
        self._read(self._events, np.array(self._stamps, np.int64) if self.stamped else None)
        self._events, self._stamps = [], []

    def _read_table(self, table: pa.RecordBatch | pa.Table, timestamp: Any) -> Iterator[WindowedValue]:
        self._read_events()
        for start in range(0, len(table), CHUNK_ROWS):
            part = table.slice(start, CHUNK_ROWS)
            stamps = np.full(len(part), timestamp.micros) if self.stamped else None
            if self.stamped and STAMP in part.column_names:  # A broker's messages each have their own.
                part, stamps = part.drop_columns(STAMP), np.array(part[STAMP], np.int64)
            self._read(part, stamps)
            yield from self._emit()

    def _read(self, events: Any, stamps: np.ndarray | None) -> None:
        rejected = self._splitter.add(events, stamps)
        self._rejected += rejected
        if rejected and stamps is not None:
            self._rejected_at = Timestamp(micros=int(stamps.max()))

    def _emit(self, everything: bool = False) -> Iterator[WindowedValue]:
        if self._rejected:
            rejected, self._rejected = self._rejected, []
            metrics.REJECTED.inc(len(rejected))
            yield GlobalWindows.windowed_value(rejected, self._rejected_at)
        if everything or self._splitter.size >= _MAX_HELD_VALUES:
            keys, runs = self._splitter.take_mixed()
            for block, codes in runs:
                if self.follows_coverage and block.rows.times is not None:
                    used, places = renumbered(codes)
                    coverage = Coverage.of([keys[code] for code in used.tolist()], places, block.rows.times)
                    yield GlobalWindows.windowed_value(coverage)
                for group, events in self._grouped(self._sharded(keys, block, codes)):
                    # The earliest timestamp holds the watermark back while the block is on its way.
                    at = Timestamp(micros=int(events.stamps.min())) if self.stamped else MIN_TIMESTAMP
                    for piece in block_bytes.pieces(events):
                        yield GlobalWindows.windowed_value((group, piece), at)

    def _sharded(self, keys: list[str], block: Block, codes: Integers) -> MixedBlock:
        """By a hash of the event: the same on a retry, yet as good as random for the alarm rate."""
        if self.shards == 1:
            return MixedBlock([(key, UNSHARDED) for key in keys], with_column(block, KEY, codes))
        shards = (block.hashes() % np.uint64(self.shards)).astype(np.int64)
        used, codes = renumbered(codes * self.shards + shards)
        streams = [(keys[code // self.shards], code % self.shards) for code in used.tolist()]
        return MixedBlock(streams, with_column(block, KEY, codes))

    def _grouped(self, events: MixedBlock) -> list[tuple[Stream, MixedBlock]]:
        """A running job's state is filed by this hash, so it must never change."""
        if not self.groups:
            return [(own.streams[0], own) for own in events.apart()]
        hashes = [zlib.crc32(key.encode()) + shard for key, shard in events.streams]
        return [(("", group), part) for group, part in events.split(np.array(hashes) % self.groups).items()]


def _as_mapping(element: Any) -> Mapping[str, Any] | None:
    if hasattr(element, "_asdict"):
        event = element._asdict()
        if any(hasattr(value, "_asdict") for value in event.values()):
            return {
                name: _as_mapping(value) if hasattr(value, "_asdict") else value
                for name, value in event.items()
            }
        return event
    if isinstance(element, Mapping):
        return element
    return asdict(element) if is_dataclass(element) and not isinstance(element, type) else None
