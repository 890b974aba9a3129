"""Bounded input: gather each key's blocks and run them in order. It needs no state or timers."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from isoline.models.events.blocks import ordered_chunks
from isoline.models.history.timeline import Timeline
from isoline.models.monitor.records import Output
from isoline.models.monitor.spec import EventSpec, RunOptions
from isoline.transforms import block_bytes, metrics, model_files, spill
from isoline.transforms.packing import Stream


class ProcessGroup(beam.DoFn):
    """Runs one model over all the blocks of its stream."""

    def __init__(self, spec: EventSpec, options: RunOptions, spilled: bool) -> None:
        self.spec, self.options, self.spilled = spec, options, spilled

    def process(self, element: tuple[Stream, Iterable[Any]]) -> Iterator[Output]:
        stream, packed = element
        blocks = [*map(block_bytes.decode, spill.fetch(packed) if self.spilled else packed)]
        processor = model_files.start(self.spec, stream, self.options.start_from)
        timeline = Timeline(processor, sum(map(len, blocks)))
        for chunk in ordered_chunks(blocks):
            output = processor.process(chunk)
            timeline.add(output)
            yield metrics.counted(output)
        last = processor.finish()
        timeline.add(last)
        last.records["timeline"] = [timeline.record()]
        last.records["models"] = [{"processor": processor, "severity": timeline.severity}]
        model_files.save(processor, self.options.save_models)
        yield last
