"""Bounded input: gather each group's blocks, and run each key's events in order, with no state or timers."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from isoline.models.events.blocks import CHUNK_ROWS, Block, ordered_chunks
from isoline.models.monitor.coverage import Coverage
from isoline.models.monitor.records import Output
from isoline.models.monitor.spec import EventSpec, RunOptions
from isoline.transforms import block_bytes, metrics, model_files, spill
from isoline.transforms.histories import KeyHistories
from isoline.transforms.mixed import MixedBlock, Stream, aligned

HISTORIES = "histories"

_KEYS_AT_ONCE = 1024  # Their models are in memory together.


class GroupOutput(Output):
    """Its records may include `KeyHistories`, and so whole models."""


class _UnmeasuredCoder(beam.coders.Coder):
    """Runners encode a sample of each step's output only to show its size, and would save every model."""

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return 0


for _kind in GroupOutput, KeyHistories:
    beam.coders.registry.register_coder(_kind, _UnmeasuredCoder)


@beam.typehints.with_output_types(GroupOutput)
class ProcessGroup(beam.DoFn):
    """Runs each stream's model over all of its events."""

    def __init__(self, spec: EventSpec, options: RunOptions, pinned: dict[str, bytes], spilled: bool) -> None:
        self.spec, self.options, self.pinned, self.spilled = spec, options, pinned, spilled

    def process(self, element: tuple[Stream, Iterable[Any]], coverage: list[Coverage]) -> Iterator[Output]:
        group, packed = element
        blocks = (
            block_bytes.decode(data, group) for data in (spill.fetch(packed) if self.spilled else packed)
        )
        for batch in _batches(list(blocks)):
            for streams, own in aligned(batch):
                yield from self._run(streams, own, coverage[0] if coverage else None)

    def _run(self, streams: list[Stream], blocks: list[Block], coverage: Coverage | None) -> Iterator[Output]:
        processors = [
            model_files.start(self.spec, stream, self.options.start_from, self.pinned) for stream in streams
        ]
        histories = KeyHistories(processors)
        for chunk in ordered_chunks(blocks):
            output = MixedBlock(streams, chunk).run(processors)
            histories.add(output)
            yield metrics.counted(output)
        last: dict[str, list[Any]] = {HISTORIES: [histories]}
        for code, processor in enumerate(processors):
            for kind, record in processor.finish(coverage).tagged():
                histories.add_record(code, kind, record)
                last.setdefault(kind, []).append(record)
            model_files.save(processor, self.options.save_models)
        yield GroupOutput(records=last)


def _batches(blocks: list[MixedBlock]) -> Iterator[list[MixedBlock]]:
    """The blocks of one long stream, or of short ones that fit in a chunk together. Empties the list."""
    sizes: dict[Stream, int] = {}
    for block in blocks:
        for stream, size in zip(block.streams, np.bincount(block.codes).tolist(), strict=True):
            sizes[stream] = sizes.get(stream, 0) + size
    batch_of, batches, room = {}, [], 0
    for stream, size in sizes.items():
        share = max(size, CHUNK_ROWS // _KEYS_AT_ONCE)
        if share > room:
            batches.append(list[MixedBlock]())
            room = CHUNK_ROWS
        batch_of[stream], room = len(batches) - 1, room - share
    blocks.reverse()
    while blocks:
        block = blocks.pop()
        for number, part in block.split(np.array([batch_of[stream] for stream in block.streams])).items():
            batches[number].append(part)
    while batches:
        yield batches.pop()
