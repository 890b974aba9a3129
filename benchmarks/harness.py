"""What every benchmark shares: timing, and the table."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """One line of the table. `met` is None where there is no target."""

    case: str
    result: str
    target: str = ""
    met: bool | None = None


def at_least(case: str, ratio: float, target: float) -> Row:
    return Row(case, f"{ratio:.1f}×", f"{target}×", ratio >= target)


def median_seconds(
    run: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.process_time
) -> float:
    """The median time of `run`. Call it once beforehand if it compiles."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        run()
        seconds.append(clock() - start)
    return statistics.median(seconds)


def print_table(rows: Iterable[Row]) -> None:
    """Print Markdown, a row as soon as it is measured."""
    print("| case | result | target | met |\n| --- | --- | --- | --- |")
    for case, result, target, met in rows:
        print(
            f"| {case} | {result} | {target} | {'' if met is None else 'yes' if met else '**no**'} |",
            flush=True,
        )
