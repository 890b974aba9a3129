"""The one rule for durations in options, such as 30s, 15m, 1h30m or 14d."""

import re
from datetime import timedelta

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(r"([0-9]{1,8}) ?([smhdw])")
_WHOLE = re.compile(f"(?:{_PART.pattern}){{1,5}}")


def duration_text(value: object) -> str | None:
    """The duration as text, or None if `value` is no duration of a second or more."""
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():f}".removesuffix(".000000") + "s"
    return value if isinstance(value, str) and _WHOLE.fullmatch(value) and seconds_in(value) else None


def seconds_in(duration: str) -> int:
    return sum(int(count) * _SECONDS[unit] for count, unit in _PART.findall(duration))
