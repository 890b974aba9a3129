"""Let a benchmark change the detector's tuned constants without compiling again.

Numba compiles a constant in. Here compiled code reads each from an array instead, so it must not be cached.
"""

import os
import tempfile
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import config, types
from numba.core.imputils import lower_constant
from numba.extending import intrinsic, models, overload_attribute, register_model, typeof_impl

from isoline.kernels import detector
from isoline.kernels.detector import tuning

_DEFAULTS = {name: float(value) for name, value in vars(tuning).items() if name.isupper()}
_VALUES = np.array([*_DEFAULTS.values()])
_CACHE = tempfile.TemporaryDirectory()


class _Dials(SimpleNamespace):
    pass


class _DialsType(types.Dummy):
    pass


@intrinsic
def _read(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(
            builder.inttoptr(arguments[0], context.get_value_type(types.float64).as_pointer())
        )

    return types.float64(types.int64), build


def _expose(name: str, address: int) -> None:
    # Not inlined by Numba, whose inliner then drops some writes to records as dead code.
    overload_attribute(_DialsType, name)(lambda dials: lambda dials: _read(address))


def install() -> None:
    """Call it before any model is imported."""
    os.environ["NUMBA_CACHE_DIR"] = config.CACHE_DIR = _CACHE.name
    register_model(_DialsType)(models.OpaqueModel)
    typeof_impl.register(_Dials)(lambda *_: _DialsType("dials"))
    lower_constant(_DialsType)(lambda context, *_: context.get_dummy_value())
    for place, name in enumerate(_DEFAULTS):
        _expose(name, _VALUES[place:].ctypes.data)
    detector.tuning = _Dials(**_DEFAULTS)


def turn(**constants: float) -> None:
    """Set these constants, and put the others back."""
    values = _DEFAULTS | constants
    _VALUES[:] = [*values.values()]
    vars(detector.tuning).update(values)
