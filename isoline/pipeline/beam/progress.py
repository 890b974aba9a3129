"""A progress bar on a terminal. Workers, which may be other processes, add their counts to files."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

READ, SCORED = "read", "scored"


def note_rows(count: int, folder: str, stage: str) -> None:
    with open(os.path.join(folder, stage), "ab") as file:
        file.write(np.int64(count).tobytes())


@contextmanager
def progress_bar(wanted: bool) -> Iterator[str | None]:
    """Gives the folder for `note_rows`, or None if there is no terminal to draw on."""
    console = Console(stderr=True)
    if not (wanted and console.is_terminal):
        yield None
        return
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    finished = threading.Event()
    with tempfile.TemporaryDirectory() as folder, Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("Starting", total=None)

        def follow() -> None:
            is_last = False
            while not is_last:
                is_last = finished.wait(0.2)
                read, scored = _rows(folder, READ), _rows(folder, SCORED)
                if scored:
                    bar.update(
                        task, description=f"Scored {scored:,} of {read:,} rows", completed=scored, total=read
                    )
                elif read:
                    bar.update(task, description=f"Read {read:,} rows")

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield folder
        finally:
            finished.set()
            follower.join()


def _rows(folder: str, stage: str) -> int:
    path = Path(folder, stage)
    return int(np.fromfile(path, np.int64).sum()) if path.exists() else 0
