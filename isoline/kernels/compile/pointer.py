"""Reach an array from compiled code by its address, so that one call can serve many models."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

_intrinsic: Callable[[Any], Any] = intrinsic  # Callers leave out the first argument.


@_intrinsic
def pointer(_: Any, address: Any) -> Any:
    """In compiled code: `address` as a pointer for `numba.carray`. The caller must keep the memory alive."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate
