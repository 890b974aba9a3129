"""Everything that relies on the insides of Beam. Check this file before raising the bound on its version."""

import pickle
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability.fn_api_runner.fn_runner import ExtendedProvisionInfo, FnApiRunner
from apache_beam.runners.portability.portable_runner import JobServiceHandle
from apache_beam.transforms.core import CallableWrapperDoFn, get_function_args_defaults

_Arguments = tuple[list[str], list[Any]]  # their names, and the defaults of the last ones


def local_runner(options: PipelineOptions) -> FnApiRunner:
    """A plain FnApiRunner passes no options to its worker processes, not even those of file systems."""
    encoded = JobServiceHandle.encode_pipeline_options(options.get_all_options())
    provision = beam_provision_api_pb2.ProvisionInfo(pipeline_options=encoded)
    return FnApiRunner(provision_info=ExtendedProvisionInfo(provision))


class LeanDoFn(beam.DoFn):
    """For steps that run on every tick of a stream. `process` must name all of its state and timers.

    BundleBasedDirectRunner reads the signature of every method in `dir` several times for each bundle, to
    find those. That takes five times as long as scoring a hundred keys. Copies of a step share what
    its constructor set, so it must not change that.
    """

    def __dir__(self) -> list[str]:
        return ["process"]

    def __getstate__(self) -> bytes:
        return vars(self).get("_settings") or pickle.dumps(vars(self))

    def __setstate__(self, settings: bytes) -> None:
        """That runner also copies the step for each bundle. The copies, and their keys, share one spec."""
        vars(self).update(_unpickled(settings), _settings=settings)

    def __getattr__(self, name: str) -> Callable[[], _Arguments]:
        """Beam asks `_inspect_METHOD` for a method's arguments, before it reads the signature."""
        if not name.startswith("_inspect_"):
            raise AttributeError(name)
        return partial(_arguments_of_method, getattr(type(self), name.removeprefix("_inspect_")))


_unpickled = lru_cache(maxsize=32)(pickle.loads)


@cache
def _arguments_of_method(method: Callable[..., Any]) -> _Arguments:
    names, defaults = get_function_args_defaults(method)
    return names[1:], defaults


class _LeanFunction(LeanDoFn, CallableWrapperDoFn):
    def __dir__(self) -> list[str]:
        return []  # It has no state to find.


def flat_map(function: Callable[..., Any], *arguments: Any) -> beam.ParDo:
    """`beam.FlatMap` as a `LeanDoFn`."""
    return beam.ParDo(_LeanFunction(function, get_function_args_defaults(function)), *arguments)
