"""A group's events that wait for the watermark, in a bag of Beam state."""

from collections.abc import Callable
from typing import Any

import numpy as np

from isoline.kernels.arrays import Flags
from isoline.transforms import block_bytes
from isoline.transforms.mixed import MixedBlock, Stream, joined

_KEYS_AT_THE_LIMIT = 16  # A whole group may hold as many events as this number of keys may.


class WaitingEvents:
    """`read` turns the bag's items into blocks, and `ordered` sorts one."""

    def __init__(
        self, bag: Any, read: Callable[[bytes], list[MixedBlock]], ordered: Callable[[MixedBlock], MixedBlock]
    ) -> None:
        self._bag, self._read, self._ordered = bag, read, ordered

    def streams(self) -> set[Stream]:
        return {stream for events in self._blocks() for stream in events.streams}

    def take(self, is_due: Callable[[MixedBlock], Flags]) -> tuple[list[MixedBlock], list[MixedBlock]]:
        """The events that leave the bag, in order, and those that stay.

        An event that is not due itself leaves too, if a later one of its key is due.
        """
        blocks = [*map(self._ordered, joined(self._blocks()))]
        self._bag.clear()
        due, rest = [], []
        for events in blocks:
            rows = np.arange(len(events))
            leaves = rows <= events.largest(np.where(is_due(events), rows, -1))[events.codes]
            if leaves.any():
                due.append(events.where(leaves))
            if not leaves.all():
                rest.append(events.where(~leaves))
                for piece in block_bytes.pieces(rest[-1]):
                    self._bag.add(piece)
        return due, rest

    def _blocks(self) -> list[MixedBlock]:
        return [events for data in self._bag.read() for events in self._read(data)]


def load(blocks: list[MixedBlock]) -> int:
    """What these events count towards `max_buffer`."""
    most = max((int(np.bincount(events.codes).max()) for events in blocks), default=0)
    return max(most, -(-sum(map(len, blocks)) // _KEYS_AT_THE_LIMIT))


def beyond(events: MixedBlock, limit: int) -> Flags:
    """The earliest events, without which the `load` is within the limit."""
    followers = _places_in_key(events.codes[::-1])[::-1]
    return (followers >= limit) | (np.arange(len(events)) < len(events) - limit * _KEYS_AT_THE_LIMIT)


def next_stamp(events: MixedBlock) -> int:
    """The stamp by which a quarter of the keys have a quarter of their events due.

    A timer does not tell how far the watermark has gone, and each firing reads the whole bag. One firing for
    each event would take quadratic time; one for the last would hold the first too long.
    """
    order = np.argsort(events.stamps)
    codes = events.codes[order]
    quarters = events.stamps[order][_places_in_key(codes) == (np.bincount(codes)[codes] - 1) // 4]
    return int(quarters[(len(quarters) - 1) // 4])


def _places_in_key(codes: np.ndarray) -> np.ndarray:
    """For each event, how many of its key come before it."""
    order, places = np.argsort(codes, kind="stable"), np.empty(len(codes), np.int64)
    places[order] = np.arange(len(codes)) - codes[order].searchsorted(codes[order])
    return places
