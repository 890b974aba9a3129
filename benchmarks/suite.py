"""The parts of the full run. Each gets a fresh process, so that none inherits another's memory."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import Row

_PARTS = (
    "detector",
    "metrics",
    "kinds",
    "quality",
    "tables",
    "drift",
    "classifier",
    "fleet",
    "beam",
    "beam_fleet",
    "files",
    "watch",
    "watch_fleet",
    "report",
)
_WITH_DATA = ("detector", "metrics", "quality", "drift")


def _measure(name: str, *arguments: object) -> list[Row]:
    return list(import_module(f"benchmarks.{name}").measure(*arguments))


def all_rows(quick: bool, data: Path | None) -> Iterator[Row]:
    for name in _PARTS:
        yield Row(f"**{name}**", "")
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            arguments = (quick, data) if name in _WITH_DATA else (quick,)
            yield from process.submit(_measure, name, *arguments).result()
