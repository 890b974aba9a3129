"""Say why the first run is slow."""

import sys
from functools import cache

from numba.core import event

NOTICE = "isoline: compiling for this machine. That can take a minute, and only the first run does it."


class CompileNotice(event.Listener):
    """Numba reports a compilation only when its cache does not have the function."""

    is_shown = False

    def on_start(self, _: event.Event) -> None:
        if not self.is_shown:
            self.is_shown = True
            print(NOTICE, file=sys.stderr, flush=True)

    def on_end(self, _: event.Event) -> None:
        pass


@cache
def announce_compiling() -> None:
    event.register("numba:compile", CompileNotice())
