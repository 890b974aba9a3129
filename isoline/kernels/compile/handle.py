"""Hand a tuple of arrays to compiled code as one pointer.

Unpacking a detector's arrays on every call would cost as much as scoring the event. A handle holds them
already unpacked. It does not keep them alive: its owner must.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

Handle = NDArray[np.int64]
_WORDS = 256
_intrinsic: Callable[[Any], Any] = intrinsic  # Callers leave out the first argument.


def new_handle() -> Handle:
    return np.zeros(_WORDS, np.int64)


def _place(context: Any, builder: Any, handle_type: Any, handle: Any, value_type: Any) -> Any:
    layout = context.get_value_type(value_type)
    assert context.get_abi_sizeof(layout) <= 8 * _WORDS
    return builder.bitcast(
        context.make_array(handle_type)(context, builder, handle).data, layout.as_pointer()
    )


@_intrinsic
def store(_: Any, handle: Any, value: Any) -> Any:
    """In compiled code: write `value` into the handle."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        builder.store(arguments[1], _place(context, builder, handle, arguments[0], value))
        return arguments[0]

    return handle(handle, value), generate


@_intrinsic
def load(_: Any, handle: Any, kind: Any) -> Any:
    """In compiled code: the value stored in the handle, whose Numba type is `kind`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_place(context, builder, handle, arguments[0], kind.instance_type))

    return kind.instance_type(handle, kind), generate
