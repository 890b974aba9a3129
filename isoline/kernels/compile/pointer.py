"""Reach a model's arrays from compiled code by one address, so that one call can serve many models.

Such a model is a buffer that starts with a record. The record's first field is the address of a table of
*places*, with four int64 for each array: its offset, its rows, its columns, and 1 if the offset counts from
the buffer's start or 0 if it is an address. Nothing here keeps that memory alive: the caller must.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.extending import intrinsic

_intrinsic: Callable[[Any], Any] = intrinsic  # Callers leave out the first argument.


def record_getter(dtype: np.dtype) -> Callable[[int], Any]:
    """A function for compiled code, from an address to the record that lies there."""
    record = from_dtype(dtype)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(record))

    def get(_: Any, address: Any) -> Any:
        return record(types.int64), generate

    return _intrinsic(get)


def array_getter(dtype: Any) -> Callable[[Any, Any], Any]:
    """A function for compiled code, from a buffer's record and the number of a place to that array."""
    array = types.Array(from_dtype(np.dtype(dtype)), 2, "C")

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        buffer, number = arguments
        word = number.type
        places = builder.load(builder.bitcast(buffer, word.as_pointer().as_pointer()))
        place = builder.gep(places, [builder.mul(number, word(4))])
        offset, rows, columns, relative = (builder.load(builder.gep(place, [word(k)])) for k in range(4))
        start = builder.add(offset, builder.mul(relative, builder.ptrtoint(buffer, word)))
        made, size = context.make_array(array)(context, builder), word(np.dtype(dtype).itemsize)
        data, strides = builder.inttoptr(start, made.data.type), [builder.mul(columns, size), size]
        context.populate_array(
            made, data=data, shape=[rows, columns], strides=strides, itemsize=size, meminfo=None
        )
        return made._getvalue()

    def get(_: Any, record: Any, number: Any) -> Any:
        return array(record, types.int64), generate

    return _intrinsic(get)
