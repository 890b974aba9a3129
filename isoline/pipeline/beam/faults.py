"""A run's failure in one line, also from a worker process, which imports this module as a Beam plugin."""

import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from isoline.models.state import StateError
from isoline.pipeline.errors import JobError

_FAULTS = (JobError, StateError, OSError)
_NOTES = "ISOLINE_WORKER_FAULTS"  # names a file, since Beam passes on only a worker's traceback


@contextmanager
def plain_faults() -> Iterator[None]:
    """A fault in the input or the disk becomes a `JobError`. Any other keeps its traceback."""
    stopped: list[threading.ExceptHookArgs] = []  # Beam's threads fail when their worker process goes
    hook, threading.excepthook = threading.excepthook, stopped.append
    with tempfile.TemporaryDirectory() as folder:
        os.environ[_NOTES] = str(notes := Path(folder, "faults"))
        try:
            yield
        except Exception as error:
            original = error.__context__ or error  # Beam raises a copy that names the step.
            if isinstance(original, KeyboardInterrupt):
                raise original from None
            if isinstance(original, _FAULTS) or notes.exists():
                raise JobError(notes.read_text() if notes.exists() else str(original)) from None
            if stopped:
                raise JobError("a worker process ended: it may have run out of memory") from error
            raise
        finally:
            threading.excepthook = hook
            del os.environ[_NOTES]


def _note(record: logging.LogRecord) -> bool:
    notes = Path(os.environ[_NOTES])
    if record.exc_info and isinstance(record.exc_info[1], _FAULTS) and not notes.exists():
        notes.write_text(str(record.exc_info[1]))
    return False


if _NOTES in os.environ:  # This is a worker: it ends without a word, and its parent explains.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.excepthook = lambda *_: os._exit(1)
    threading.excepthook = lambda _: os._exit(1)
    logging.getLogger("apache_beam.runners.common").addFilter(_note)
