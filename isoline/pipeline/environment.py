"""Secrets and addresses that a job file leaves to the environment."""

import os
import re

from isoline.pipeline.errors import JobError

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def from_environment(setting: str, text: str) -> str:
    """The value of `setting`, with each ${NAME} filled in."""
    for name in _VARIABLE.findall(text):
        if name not in os.environ:
            raise JobError(f"{setting}: the environment variable {name} is not set")
    return _VARIABLE.sub(lambda variable: os.environ[variable[1]], text)
