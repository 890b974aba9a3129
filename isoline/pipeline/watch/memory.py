"""How much memory the models may take when the job does not say, and when garbage is collected."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_LEAST_BYTES, _BYTES_A_KEY, _MOST_BYTES = 1250e6, 45e3, 4500e6
_SHARE_OF_THE_MACHINE = 0.6
_MANY_OBJECTS = 100_000
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def grown_bytes(features: int) -> float:
    """About what a key's models come to."""
    return 2e3 + 38e3 * features


def default_limit(keys: int, features: int) -> float:
    """Memory buys most when it holds every model. If it cannot, the limit is lower."""
    most = min(_MOST_BYTES, _SHARE_OF_THE_MACHINE * _machine_bytes())
    if keys * grown_bytes(features) <= most:
        return most
    return min(max(_BYTES_A_KEY * keys, _LEAST_BYTES), most)


@contextmanager
def collecting_afterwards() -> Iterator[None]:
    """A step's records are gone by its end, and a pass over a fleet's models takes longer than a tick.

    So a step that leaves many objects behind, which are new models, also exempts them from later passes.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
        if gc.get_count()[0] > _MANY_OBJECTS:
            gc.collect()
            gc.freeze()
    finally:
        if was_on:
            gc.enable()


@cache
def _machine_bytes() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is no such limit.
            limits.append(int(Path(name).read_text()))
    return min(limits)
