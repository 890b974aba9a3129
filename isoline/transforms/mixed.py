"""The events of several keys in one block. Beam's cost is per element, so a fleet's tick should be few."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from isoline.kernels.arrays import Flags, Integers
from isoline.models.events.blocks import KEY, STAMP, Block, join
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.records import Output
from isoline.models.monitor.splitting import group

Stream: TypeAlias = tuple[str, int]  # the key, and the shard or UNSHARDED
UNSHARDED = -1

_MAX_SHARED_FEATURES = 64


@dataclass(slots=True)
class MixedBlock:
    """The carried column `KEY` has each event's place in `streams`. `STAMP` has its Beam timestamp."""

    streams: list[Stream]
    block: Block

    @classmethod
    def of(cls, streams: Sequence[Stream], block: Block) -> "MixedBlock":
        """Leaves out the streams that have no event here."""
        used, codes = renumbered(np.asarray(block.carried[KEY]))
        return cls([streams[code] for code in used.tolist()], with_column(block, KEY, codes))

    def __len__(self) -> int:
        return len(self.block)

    @property
    def codes(self) -> Any:
        return self.block.carried[KEY]

    @property
    def stamps(self) -> Any:
        return self.block.carried[STAMP]

    def where(self, wanted: Flags) -> "MixedBlock":
        return self if wanted.all() else MixedBlock.of(self.streams, self.block.take(np.flatnonzero(wanted)))

    def split(self, parts: Integers) -> dict[int, "MixedBlock"]:
        """A block for each number in `parts`, which has one for each stream."""
        is_sparse = np.isnan(self.block.rows.values).any()
        return {
            part: MixedBlock.of(self.streams, block.without_empty_features() if is_sparse else block)
            for part, block in group(self.block, parts[self.codes]).items()
        }

    def apart(self) -> list["MixedBlock"]:
        return [*self.split(np.arange(len(self.streams))).values()]

    def largest(self, values: Any) -> Integers:
        """The largest of each stream's values, given one for each event."""
        found = np.full(len(self.streams), np.iinfo(np.int64).min)
        np.maximum.at(found, self.codes, values)
        return found

    def run(self, processors: Sequence[KeyProcessor]) -> Output:
        """There is a processor for each stream."""
        carried = {name: column for name, column in self.block.carried.items() if name not in (KEY, STAMP)}
        return processors[0].process_keys(processors, Block(self.block.rows, carried), self.codes)


def renumbered(codes: Integers) -> tuple[Integers, Integers]:
    """The distinct codes in order, and each one's place among them."""
    if codes.max() >= len(codes):
        return np.unique(codes, return_inverse=True)
    is_used = np.bincount(codes) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[codes]


def with_column(block: Block, name: str, column: Integers) -> Block:
    return Block(block.rows, block.carried | {name: column})


def aligned(parts: Sequence[MixedBlock]) -> Iterator[tuple[list[Stream], list[Block]]]:
    """Blocks that can be joined, with codes into one list of streams. A stream is in only one such set.

    Keys that each have features of their own stay apart, since one table of them all would be huge.
    """
    shapes = {part.block.rows.names for part in parts}
    sets = [parts] if parts else []
    if (
        len({name for names in shapes for name in names})
        > max(map(len, shapes), default=0) + _MAX_SHARED_FEATURES
    ):
        by_stream: dict[Stream, list[MixedBlock]] = {}
        for own in (own for part in parts for own in part.apart()):
            by_stream.setdefault(own.streams[0], []).append(own)
        sets = list(by_stream.values())
    for first, *others in sets:
        places, blocks = {stream: code for code, stream in enumerate(first.streams)}, [first.block]
        for part in others:
            codes = np.array([places.setdefault(stream, len(places)) for stream in part.streams])
            is_same = (codes == np.arange(len(codes))).all()
            blocks.append(part.block if is_same else with_column(part.block, KEY, codes[part.codes]))
        yield list(places), blocks


def joined(parts: Sequence[MixedBlock]) -> list[MixedBlock]:
    """As few blocks as `aligned` allows, with the events in the order given."""
    return [MixedBlock(streams, join(blocks)) for streams, blocks in aligned(parts)]
