"""Ask for memory before it is needed.

In a fleet's tick each model is used once, so none is in the processor's cache. Waiting for a model takes
longer than scoring its event, unless it is fetched while the one before is scored.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from isoline.kernels.compile.jit import internal

_LINE = 64  # Bytes that the cache fetches at a time.
_intrinsic: Callable[[Any], Any] = intrinsic  # Callers leave out the first argument.


@internal
def prefetch(address: int, size: int) -> None:
    """A hint, which changes no result and is harmless at any address."""
    for line in range(address // _LINE, (address + size + _LINE - 1) // _LINE):
        _prefetch_line(line * _LINE)


@internal
def prefetch_array(array: Any) -> None:
    prefetch(address_of(array), array.size * array.itemsize)


@_intrinsic
def address_of(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.ptrtoint(
            context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(64)
        )

    return types.int64(array), generate


@_intrinsic
def _prefetch_line(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer, word = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, word(0), word(3), word(1)])  # To read, into every level, as data.
        return context.get_dummy_value()

    return types.none(types.int64), generate
