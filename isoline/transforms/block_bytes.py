"""A block as bytes, for the shuffle and for a stream's state. No pickle.

Layout: the values as little-endian float64, the rest as saved state, and the size of the values (uint64).
The values hardly compress, so they are left as they are and read in place.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from isoline.models.events.blocks import KEY, Block, Column, objects
from isoline.models.events.rows import Rows
from isoline.models.state import pack, unpack
from isoline.transforms.mixed import MixedBlock, Stream

MAX_BYTES = 2**24  # Dataflow takes elements and state values of up to 80 MB.

_SIZE = struct.Struct("<Q")


def pieces(events: MixedBlock) -> Iterator[bytes]:
    """The events in their order, in as many pieces as it takes to stay within `MAX_BYTES`."""
    if len(events) == 1 or events.block.rows.values.nbytes <= MAX_BYTES:
        data = encode(events)
        if len(events) == 1 or len(data) <= MAX_BYTES:
            yield data
            return
    is_early = np.arange(len(events)) < len(events) // 2
    yield from pieces(events.where(is_early))
    yield from pieces(events.where(~is_early))


def encode(events: MixedBlock) -> bytes:
    rows, carried = events.block.rows, events.block.carried
    if len(events.streams) == 1:
        carried = {name: column for name, column in carried.items() if name != KEY}
    state = {
        "streams": events.streams,
        "size": len(rows),
        "names": rows.names,
        "times": rows.times,
        "categories": {name: list(column) for name, column in rows.categories.items()},
        "order": list(carried),
        "carried": {name: _column_state(column) for name, column in carried.items()},
    }
    values = np.ascontiguousarray(rows.values, "<f8").ravel()
    return b"".join([values.data, pack("Block", state), _SIZE.pack(values.nbytes)])


def decode(data: bytes, filed_under: Stream) -> MixedBlock:
    """A block of format 1 names no streams: it has only the one that it is filed under."""
    (end,) = _SIZE.unpack(data[-_SIZE.size :])
    state = unpack("Block", data[end : -_SIZE.size])
    names = tuple(state["names"])
    values = np.frombuffer(data, "<f8", end // 8).reshape(state["size"], len(names))
    carried = {name: _restored_column(state["carried"][name]) for name in state["order"]}
    carried.setdefault(KEY, np.broadcast_to(0, len(values)))
    streams = [*map(tuple, state.get("streams", [filed_under]))]
    return MixedBlock(streams, Block(Rows(names, values, state["times"], state["categories"]), carried))


def _column_state(column: Column) -> Any:
    if isinstance(column, np.ndarray):
        return column.tolist() if column.dtype == object else column
    sink = pa.BufferOutputStream()
    batch = pa.record_batch([column], ["cells"])
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue().to_pybytes()


def _restored_column(state: Any) -> Column:
    if isinstance(state, bytes):
        return pa.ipc.open_stream(state).read_next_batch().column(0)
    return objects(state) if isinstance(state, list) else state
