"""The one place that says how loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # Nowhere to write, as on a read-only worker: compile in each process.
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def compiled(function: Function) -> Function:
    """Compile with IEEE arithmetic, for code that meets NaN or infinity."""
    return _compile(function, fastmath=False)


def vectorised(function: Function) -> Function:
    """Compile with fast math, which lets sums vectorise. The input must be finite."""
    return _compile(function, fastmath=True)
