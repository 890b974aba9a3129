"""The one place that says how loops are compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

Function = TypeVar("Function", bound=Callable[..., Any])

_KERNELS = Path(__file__).parents[1]
_SHARED_FOLDERS = {_KERNELS / name for name in ("compile", "sampling", "svm", "time")}
_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _source_stamp(folder: Path) -> int:
    """A checksum of all that a function in `folder` may call: its own folder and the shared ones."""
    paths = sorted(path for each in {folder, *_SHARED_FOLDERS} for path in each.glob("*.py"))
    return zlib.crc32(b"".join(map(Path.read_bytes, paths)))


def _compile(function: Function, **options: Any) -> Function:
    options |= _COMMON
    folder = Path(function.__code__.co_filename).parent
    dispatcher: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # Nowhere to write, as on a read-only worker: compile in each process.
        dispatcher.enable_caching()
        # Numba checks only a function's own file, so after an upgrade it would keep stale callees.
        dispatcher._cache._cache_file._source_stamp = _source_stamp(folder)
    return cast(Function, dispatcher)


class _Fragment(JITCodeLibrary):
    """Code that is optimised and emitted only as part of its caller.

    Numba does both again at each level of a call tree, which makes the first run far slower.
    """

    _shared_module: Any

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration and function.linkage.name in ("external", "linkonce_odr"):
                    function.linkage = linkage


class _FragmentCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Fragment(target.codegen(), "fragment"), *rest)


def _fragment(function: Function, **options: Any) -> Function:
    options |= _COMMON | {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": _FragmentCompiler}
    dispatcher: Any = numba.njit(**options)(function)
    # Numba would compile it again for each constant that a caller passes.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: template([*map(numba.types.unliteral, kinds)], named)
    return cast(Function, dispatcher)


def compiled(function: Function) -> Function:
    """Compile with IEEE arithmetic, for code that meets NaN or infinity."""
    return _compile(function, fastmath=False)


def vectorised(function: Function) -> Function:
    """Compile with fast math, which lets sums vectorise. The input must be finite."""
    return _compile(function, fastmath=True)


def per_event(function: Function) -> Function:
    """Like `compiled`, for code that allocates nothing and so can skip reference counting.

    It is inlined, since passing tuples of arrays costs more than the work on one event.
    """
    return _compile(function, fastmath=False, _nrt=False, forceinline=True)


def internal(function: Function) -> Function:
    """Like `per_event`, for a function that only compiled code may call. It compiles faster."""
    return _fragment(function, forceinline=True, fastmath=False)


def subroutine(function: Function) -> Function:
    """Like `internal`, for rare or bulky work, which is called rather than inlined."""
    return _fragment(function, forceinline=False, fastmath=False)


def vector_step(function: Function) -> Function:
    """Like `internal`, with fast math, which lets sums vectorise. The input must be finite."""
    return _fragment(function, forceinline=True, fastmath=True)


def inner_loop(function: Function) -> Function:
    """Like `vectorised`, for code that allocates nothing and so can skip reference counting."""
    return _compile(function, fastmath=True, _nrt=False)


@cache
def entry_point(function: Any, kinds: tuple[Any, ...]) -> Callable[..., Any]:
    """A compiled function for arguments of these Numba types, without the dispatch on each call.

    Dispatch costs more than scoring an event. The price: nothing checks the arguments' types.
    """
    return cast(Callable[..., Any], function.compile(kinds))
