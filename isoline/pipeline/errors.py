"""The one kind of failure that the command line reports in a line, with no traceback."""

import difflib
from collections.abc import Iterable


class JobError(Exception):
    """A mistake in a job, its input or its surroundings. The message names the cause and the fix."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: the nearest choice, or a list of them.

    >>> did_you_mean("Tmep", ["temp", "load"])
    "did you mean 'temp'?"
    """
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := difflib.get_close_matches(word.casefold(), by_folded, 1):
        return f"did you mean {by_folded[near[0]]!r}?"
    return f"choose from {listed(by_folded.values())}"


def listed(names: Iterable[str], most: int = 20) -> str:
    """Names for a message, cut short after `most`."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shortened(name) for name in names[:most]) + more


def shortened(text: str, most: int = 60) -> str:
    """Users' text on one line, with no control characters for a terminal to act on."""
    text = text if len(text) <= most else text[: most - 3] + "..."
    return text if text.isprintable() else repr(text)[1:-1]
