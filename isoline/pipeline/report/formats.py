"""Numbers, times and names as the page shows them."""

import math
from datetime import datetime
from itertools import compress

from isoline.models.monitor.records import Record

MISSING = "–"
_LONGEST_NAME = 80
_PARTS = ("median", "spread", "missing")
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def count(value: int | None, noun: str = "") -> str:
    """
    >>> count(1, "key"), count(1200, "key"), count(None)
    ('1 key', '1,200 keys', '–')
    """
    if value is None:
        return MISSING
    return f"{value:,} {noun}{'' if value == 1 else 's'}" if noun else f"{value:,}"


def number(value: float | None, beside: float | None = None) -> str:
    """Three digits, and more where that tells the value from the one `beside` it.

    >>> number(0.012345), number(12345.6), number(1013.27, beside=1013.01)
    ('0.0123', '12,346', '1,013.27')
    """
    if value is None:
        return MISSING
    digits = 3
    if value and beside is not None and 0 < abs(value - beside) < abs(value):
        digits = max(digits, min(_magnitude(value) - _magnitude(value - beside) + 2, 15))
    if 1 <= abs(value) < 1e15:
        digits = max(digits, _magnitude(value) + 1)
    return f"{value:,.{digits}g}" if abs(value) < 999 or abs(value) >= 1e15 else _plain(value, digits)


def percent(share: float | None) -> str:
    """
    >>> percent(0.00123), percent(0.5), percent(0.9991), percent(1), percent(1e-9)
    ('0.12%', '50%', '99.91%', '100%', '0.0000001%')
    """
    if share is None:
        return MISSING
    decimals = max(1 - _magnitude(min(share, 1 - share) * 100), 0) if 0 < share < 1 else 0
    text = f"{share * 100:.{decimals}f}"
    return (text.rstrip("0").rstrip(".") if decimals else text) + "%"


def ratio(value: float | None) -> str:
    """
    >>> ratio(1), ratio(0.4567), ratio(0.00021)
    ('1.000', '0.457', '0.00021')
    """
    if value is None:
        return MISSING
    return f"{value:.{max(3, 1 - _magnitude(value or 1))}f}"


def moment(time: str) -> str:
    """
    >>> moment("2026-03-02T14:05:09.250000Z")
    '2026-03-02 14:05:09'
    """
    return time[:19].replace("T", " ")


def duration(start: str, end: str) -> str:
    """
    >>> duration("2026-03-02T14:05:00Z", "2026-03-02T15:35:20Z")
    '1 h 30 min'
    """
    return seconds(abs((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()))


def seconds(length: float | None) -> str:
    """A length of time in its two largest units."""
    if length is None:
        return MISSING
    if length < 60:
        return f"{length:.3g} s"
    parts: list[tuple[int, str]] = []
    for unit, size in _UNITS:
        amount, length = divmod(length, size)
        if amount or parts:
            parts.append((int(amount), unit))
    return " ".join(f"{amount:,} {unit}" for amount, unit in parts[:2] if amount)


def differences(change: Record) -> list[str]:
    """Which of a drifted feature's median, spread and missing share changed enough to be worth a mention."""
    median, spread, missing = ([change[f"{part}_{when}"] for when in ("before", "after")] for part in _PARTS)
    shift = 0 if None in median else abs(median[1] - median[0])
    changed = (
        None not in spread and shift > 0.2 * spread[0],
        None not in spread and max(spread) > max(1.25 * min(spread), min(spread) + shift / 2),
        None not in missing and abs(missing[1] - missing[0]) > 0.2 * max(missing),
    )
    return [*compress(_PARTS, changed)]


def name(text: str, longest: int = _LONGEST_NAME) -> str:
    """A long name loses its middle, since names often differ only at the end.

    >>> name("plant-north/line-2/pump-17", 15)
    'plant-n…pump-17'
    """
    half = (longest - 1) // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _plain(value: float, digits: int) -> str:
    return f"{value:,.{max(digits - _magnitude(value) - 1, 0)}f}"
