"""From a block with many keys' rows to groups that the models can take in one call.

A key's features are the columns in which it has had a value, so they do not depend on the other keys of a
block. Keys with the same features form one group. In a usual tick that is all of them.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import TypeAlias, TypeVar

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.models.events.blocks import Block
from isoline.models.events.rows import Rows

Key = TypeVar("Key")
Names: TypeAlias = tuple[Hashable, ...]


@lru_cache(maxsize=4096)
def shared(names: Names) -> Names:
    """One tuple for all the keys that have these features. It saves memory, and compares at once."""
    return names


@dataclass(slots=True)
class KeyGroup:
    """Rows `starts[k]` to `starts[k + 1]` are of the key `codes[k]`. `places` are rows of the block."""

    codes: Integers
    starts: Integers
    rows: Rows
    places: Integers

    def among(self, by_code: Sequence[Key]) -> Sequence[Key]:
        """This group's keys, out of those of the whole block."""
        return by_code if len(self.codes) == len(by_code) else [by_code[code] for code in self.codes.tolist()]

    def keys_of(self, rows: Integers) -> Integers:
        """For each of these rows, the position of its key."""
        return self.starts.searchsorted(rows, "right") - 1

    def part(self, chosen: Sequence[int] | Integers) -> "KeyGroup":
        """The keys at these positions, which must be in order."""
        is_chosen = np.zeros(len(self.codes), bool)
        is_chosen[chosen] = True
        return self._take(np.flatnonzero(np.repeat(is_chosen, np.diff(self.starts))))

    def pieces(self, numbers: Integers) -> Iterator["KeyGroup"]:
        """The rows that have the number 0, then those with 1, and so on. None may be skipped."""
        if not numbers.any():
            return iter([self])
        ends = np.cumsum(np.bincount(numbers))
        return map(self._take, np.split(np.argsort(numbers, kind="stable"), ends[:-1]))

    def _take(self, picked: Integers) -> "KeyGroup":
        codes = self.codes[self.keys_of(picked)]
        return _group(self.rows.names, _taken(self.rows, picked), codes, self.places[picked])


def by_features(features: list[Names]) -> dict[Names, Integers]:
    """The codes of the keys with each set of features."""
    if features.count(features[0]) == len(features):
        return {features[0]: np.arange(len(features))}
    codes: dict[Names, list[int]] = {}
    for code, names in enumerate(features):
        codes.setdefault(names, []).append(code)
    return {names: np.array(alike) for names, alike in codes.items()}


def groups(features: list[Names], rows: Rows, codes: Integers) -> Iterator[KeyGroup]:
    """The rows in groups, each with exactly its keys' features as columns. Keys with no rows are left out."""
    kinds = by_features(features)
    if len(kinds) == 1:
        is_grouped = len(features) == 1 or (codes[1:] >= codes[:-1]).all()
        order = np.arange(len(codes)) if is_grouped else np.argsort(codes, kind="stable")
        yield _group(features[0], rows if is_grouped else _taken(rows, order), codes[order], order)
        return
    kind_of_key = np.empty(len(features), np.int64)
    for kind, alike in enumerate(kinds.values()):
        kind_of_key[alike] = kind
    order = np.argsort(kind_of_key[codes] * len(features) + codes, kind="stable")
    ends = np.cumsum(np.bincount(kind_of_key[codes], minlength=len(kinds)))
    for names, places in zip(kinds, np.split(order, ends[:-1]), strict=True):
        if len(places):
            yield _group(names, _taken(rows, places), codes[places], places)


def grown(features: list[Names], rows: Rows, codes: Integers) -> dict[int, Names]:
    """The features of each key that has a value in a column that it did not have."""
    if features.count(shared(rows.names)) == len(features):
        return {}
    has_value = ~np.isnan(rows.values)
    present = np.full((len(features), len(rows.names)), has_value.all())
    if not present.all():
        at, columns = np.nonzero(has_value)
        present[codes[at], columns] = True
    found = {}
    for names, alike in by_features(features).items():
        known = set(names)
        new = present[alike] & np.array([name not in known for name in rows.names], bool)
        growing = new.any(axis=1)
        wider: dict[bytes, Names] = {}
        patterns = new[growing].view(f"V{len(rows.names)}").ravel().tolist() if growing.any() else []
        for code, pattern in zip(alike[growing].tolist(), patterns, strict=True):
            if pattern not in wider:
                wider[pattern] = shared((*names, *compress(rows.names, pattern)))
            found[code] = wider[pattern]
    return found


def within_limit(names: Names, rows: Rows, own_rows: Integers, limit: int) -> tuple[Names, list[int]]:
    """A key's features if it takes only the rows that keep it within the limit, and its other rows."""
    known, refused = dict.fromkeys(names), []
    for row in own_rows.tolist():
        new = [name for name in compress(rows.names, ~np.isnan(rows.values[row])) if name not in known]
        if len(known) + len(new) <= limit:
            known |= dict.fromkeys(new)
        else:
            refused.append(row)
    return shared(tuple(known)), refused


def matching_columns(names: Names, among: Names) -> tuple[list[int], list[int]]:
    """Where the names that are in both stand in the first, and in the second."""
    places = {name: j for j, name in enumerate(among)}
    found = [j for j, name in enumerate(names) if name in places]
    return found, [places[names[j]] for j in found]


def _group(names: Names, rows: Rows, codes: Integers, places: Integers) -> KeyGroup:
    starts = np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1], [True]]))
    values = rows.values
    if names != rows.names:
        own, given = matching_columns(names, rows.names)
        values = np.full((len(rows), len(names)), np.nan)
        values[:, own] = rows.values[:, given]
    return KeyGroup(codes[starts[:-1]], starts, Rows(names, values, rows.times, rows.categories), places)


def _taken(rows: Rows, picked: Integers) -> Rows:
    return Block(rows, {}).take(picked).rows
