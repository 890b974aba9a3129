"""Hand a tuple of arrays to compiled code as one address.

Unpacking a model's arrays on every call would cost as much as scoring the event. A handle holds them already
unpacked. It never changes, and keeps its arrays alive, so its address is safe for as long as it is held.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

import numba
import numpy as np
from numba.extending import intrinsic

from isoline.kernels.arrays import Integers
from isoline.kernels.compile.jit import entry_point, per_event

Parts = TypeVar("Parts")
_intrinsic: Callable[[Any], Any] = intrinsic  # Callers leave out the first argument.


class HandleKind:
    """The Numba type of some handles' parts, taken from an example."""

    def __init__(self, example: Any) -> None:
        self.type = numba.typeof(example)
        self.words = _words_of(self.type)

    @cached_property
    def attach(self) -> Callable[..., int]:
        return entry_point(_attach, (numba.int64[::1], self.type))


class Handle(Generic[Parts]):
    """Nothing checks that the parts are of their `kind`, so the owner must see to it."""

    __slots__ = ("_words", "address", "parts")

    def __init__(self, parts: Parts, kind: HandleKind) -> None:
        self.parts, self._words = parts, np.empty(kind.words, np.int64)
        self.address = kind.attach(self._words, parts)


def _words_of(kind: Any) -> int:
    """An array takes five words, and two for each dimension."""
    if members := getattr(kind, "types", None):  # A tuple.
        return sum(_words_of(member) for member in members)
    return 5 + 2 * kind.ndim if isinstance(kind, numba.types.Array) else 1


@per_event
def _attach(words: Integers, parts: Any) -> int:
    _store(words.ctypes.data, parts)
    return words.ctypes.data


@_intrinsic
def _store(_: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        layout = context.get_value_type(value)
        assert context.get_abi_sizeof(layout) <= 8 * _words_of(value)
        builder.store(arguments[1], builder.inttoptr(arguments[0], layout.as_pointer()))
        return arguments[0]

    return address(address, value), generate


@_intrinsic
def load(_: Any, address: Any, kind: Any) -> Any:
    """In compiled code: the parts of the handle at `address`, whose Numba type is `kind`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        layout = context.get_value_type(kind.instance_type)
        return builder.load(builder.inttoptr(arguments[0], layout.as_pointer()))

    return kind.instance_type(address, kind), generate
