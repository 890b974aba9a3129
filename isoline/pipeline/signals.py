"""Ending a job that has no end."""

import signal
from collections.abc import Callable
from types import FrameType

_SIGNALS = signal.SIGINT, signal.SIGTERM


def catch_stop() -> Callable[[], bool]:
    """Returns whether SIGTERM or Ctrl-C has come. A second one ends the process at once."""
    received = []

    def on_signal(number: int, frame: FrameType | None) -> None:
        received.append(number)
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)

    for number in _SIGNALS:
        signal.signal(number, on_signal)
    return lambda: bool(received)
