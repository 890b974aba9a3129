"""The one kind of failure that the command line reports in a line, with no traceback."""

import difflib
import re
from collections.abc import Iterable

_SIGN_IN = re.compile(r"://(?:[^\s/]*:)\S*@|://[^\s/]*@")
_QUERY = re.compile(r"(://[^\s?]*\?)[\w.-]+=\S*")


class JobError(Exception):
    """A mistake in a job, its input or its surroundings. The message names the cause and the fix.

    `with_flags` is the message for a command that takes flags in place of a job file.
    """

    def __init__(self, message: str, with_flags: str | None = None) -> None:
        super().__init__(without_secrets(message))
        self.with_flags = with_flags


def without_secrets(text: str) -> str:
    """An address may hold a password, or a token in its query.

    >>> without_secrets("cannot open s3://me:Sesame@data/a.csv?sig=42 now")
    'cannot open s3://***@data/a.csv?*** now'
    """
    return _QUERY.sub(r"\1***", _SIGN_IN.sub("://***@", text))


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
    text = without_secrets(text[:4096])  # before a cut can hide where a secret ends
    text = text if len(text) <= most else text[: most - 3] + "..."
    return text if text.isprintable() else repr(text)[1:-1]
