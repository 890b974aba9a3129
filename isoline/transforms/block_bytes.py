"""A block as bytes, for the shuffle and for a stream's buffer, which checkpoints save. No pickle.

Layout: the values as little-endian float64, the rest as saved state, and the size of the values (uint64).
The values hardly compress, so they are left as they are and read in place.
"""

import struct
from typing import Any

import numpy as np
import pyarrow as pa

from isoline.models.events.blocks import Block, Column, objects
from isoline.models.events.rows import Rows
from isoline.models.state import pack, unpack

_SIZE = struct.Struct("<Q")


def encode(block: Block) -> bytes:
    rows = block.rows
    state = {
        "size": len(rows),
        "names": rows.names,
        "times": rows.times,
        "categories": {name: list(column) for name, column in rows.categories.items()},
        "order": list(block.carried),
        "carried": {name: _column_state(column) for name, column in block.carried.items()},
    }
    values = np.ascontiguousarray(rows.values, "<f8").ravel()
    return b"".join([values.data, pack("Block", state), _SIZE.pack(values.nbytes)])


def decode(data: bytes) -> Block:
    (end,) = _SIZE.unpack(data[-_SIZE.size :])
    state = unpack("Block", data[end : -_SIZE.size])
    names = tuple(state["names"])
    values = np.frombuffer(data, "<f8", end // 8).reshape(state["size"], len(names))
    carried = {name: _restored_column(state["carried"][name]) for name in state["order"]}
    return Block(Rows(names, values, state["times"], state["categories"]), carried)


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
