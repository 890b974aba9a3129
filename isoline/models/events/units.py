"""Numbers with a unit after them, as dashboards export them.

A dashboard picks the unit that suits each value, so 900 ms stands above 1.02 s. Such units are converted to
their base, whatever the column has most of: a model must see the same numbers in tomorrow's file.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

_LETTER = r"[^\W\d_]|[°/℃℉]"
_QUANTITY = re.compile(
    rf"\s*([-+\u2212]?[\d.,'\s]*?\d(?:[eE][-+]?\d+)?)(\s*)((?:{_LETTER})(?:{_LETTER}|[%·^23 ]){{0,15}}?)\s*"
)
_MAX_LENGTH = 64
_MOST_UNITS = 4

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "second": 1}
_SECONDS |= {
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hr": 3600,
    "hrs": 3600,
    "hour": 3600,
    "d": 86_400,
    "day": 86_400,
}
_SECONDS |= {"week": 604_800, "month": 2_592_000, "year": 31_536_000}
_LARGE = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_PREFIXES = {"": 1, "n": 1e-9, "µ": 1e-6, "μ": 1e-6, "m": 1e-3, **_LARGE}
_PREFIXES |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)}
_BASES = (
    "B",
    "B/s",
    "Bps",
    "b",
    "b/s",
    "bps",
    "bit",
    "bit/s",
    "p/s",
    "W",
    "Wh",
    "V",
    "A",
    "VA",
    "Hz",
    "J",
    "Ω",
)
_SCALED = {prefix + base: (base, size) for base in _BASES for prefix, size in _PREFIXES.items()}
_SCALED |= {name: ("s", size) for name, size in _SECONDS.items()}
_COUNTS = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9, "Tri": 1e12}  # as in 1.2K req/s


def split_unit(cell: str) -> tuple[str, str, float] | None:
    """The number, its base unit, and what it is worth in that.

    >>> split_unit("900 ms"), split_unit("1.2K req/s"), split_unit("21,5°C"), split_unit("21")
    (('900', 's', 0.001), ('1.2', 'req/s', 1000.0), ('21,5', '°C', 1), None)
    """
    found = _QUANTITY.fullmatch(cell) if len(cell) < _MAX_LENGTH else None
    return (found[1], *_base_of(found[3])) if found else None


def is_scaled(unit: str) -> bool:
    """Whether this base has larger and smaller units, so that a number with none has no clear size."""
    return unit in _SCALED


def units_of(cells: Sequence[str]) -> list[str]:
    """The base units of a column with these values: one, several if they are mixed, or none.

    Codes such as 12C and 7B are no quantities, so it takes a sign: a space, a fraction or a well-known unit.
    To call a column mixed takes two signs in one cell.
    """
    counts, signs = Counter[str](), 0
    for cell in cells:
        if found := len(cell) < _MAX_LENGTH and _QUANTITY.fullmatch(cell):
            counts[base := _base_of(found[3])[0]] += 1
            is_known = is_scaled(base) or base[:1] in "°℃℉"
            signs = max(signs, bool(found[2]) + bool({".", ","} & {*found[1]}) + is_known)
    commonest = counts.most_common(_MOST_UNITS)
    if signs and 2 * counts.total() >= len(cells):
        for chosen in commonest[:1], commonest if signs > 1 else []:
            if sum(count for _, count in chosen) >= 0.9 * counts.total():
                return [unit for unit, _ in chosen]
    return []


@lru_cache(maxsize=4096)
def _base_of(written: str) -> tuple[str, float]:
    count, _, unit = written.partition(" ")
    size, unit = (_COUNTS[count], unit) if count in _COUNTS else (1, written)
    if len(unit) > 3 and unit.isalpha() and unit not in _SCALED:
        unit = unit.removesuffix("s")
    base, factor = _SCALED.get(unit, (unit, 1))
    return base, size * factor
