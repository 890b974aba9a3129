"""Where each key has got to: its count of events, its clock and its rhythm, for many keys in one call."""

from typing import Any

import numpy as np

from isoline.kernels.arrays import Flags, Integers
from isoline.kernels.compile.jit import compiled, per_event
from isoline.kernels.time.clock import CLOCK, advance_by
from isoline.kernels.time.rhythm import NEVER, RHYTHM, due_after, learn_gap, start_at

# An event's number and time, and when the next one is overdue.
BEAT = np.dtype([("n", "<i8"), ("time", "<i8"), ("due", "<i8")])
COUNTS = np.dtype(
    [
        ("seen", "<i8"),
        ("reported_n", "<i8"),  # the last event after which a silence was opened
        ("is_silent", "<i8"),  # whether it is still open
    ]
)
# Saved models hold these bytes, so a change here needs a migration. All zeros is a new key.
PROGRESS = np.dtype(
    [
        ("counts", COUNTS),
        ("last", BEAT),  # the latest event in time
        ("trusted", BEAT),  # the same, unless its time is a leap that the clock has not confirmed
        ("clock", CLOCK),
        ("rhythm", RHYTHM),
    ]
)


@compiled
def count_events(keys: np.ndarray, codes: Integers) -> Integers:
    """Each row's number within its key. Row i belongs to `keys[codes[i]]`."""
    n = np.empty(len(codes), np.int64)
    for i, code in enumerate(codes):
        keys[code].counts.seen += 1
        n[i] = keys[code].counts.seen
    return n


@compiled
def follow_times(
    keys: np.ndarray, codes: Integers, n: Integers, times: Integers
) -> tuple[Flags, np.ndarray, list[tuple[int, bool, int, int, int, int]]]:
    """Returns which rows are late, the key's last BEAT after each row, and the silences that ended.

    A silence is (row, whether it was open already, the three fields of the BEAT before it, its end).
    """
    late, beats = np.empty(len(codes), np.bool_), np.empty(len(codes), BEAT)
    silences = [(0, False, 0, 0, 0, 0) for _ in range(0)]
    latest_row, row_before = np.full(len(keys), -1), np.empty(len(codes), np.int64)
    for i, code in enumerate(codes):
        key, time = keys[code], times[i]
        counts, last, trusted, clock, rhythm = key.counts, key.last, key.trusted, key.clock, key.rhythm
        row_before[i], latest_row[code] = latest_row[code], i
        if counts.is_silent:
            silences.append((i, True, last.n, last.time, last.due, max(time, last.time)))
            counts.is_silent = False
        is_new, leap = clock.support == 0, clock.leap
        now = advance_by(clock, time, trusted.due)
        if is_new or now < trusted.time:
            start_at(rhythm, now, is_new)
            _set(trusted, n[i], now, due_after(rhythm, now))
        while now > trusted.time:
            # A leap that this row confirms was the time of the key's row before.
            number, moment = (n[i] - 1, leap) if trusted.time < leap <= now else (n[i], now)
            if learn_gap(rhythm, trusted.time, moment):
                _withdraw_due(beats, row_before, i, trusted.n)
            elif moment > trusted.due and trusted.n > counts.reported_n:
                silences.append((i, False, trusted.n, trusted.time, trusted.due, moment))
            _set(trusted, number, moment, due_after(rhythm, moment))
        late[i] = time < now
        if time > now:
            _set(last, n[i], time, min(trusted.due + time - now, NEVER))
        else:
            _set(last, trusted.n, trusted.time, trusted.due)
        _set(beats[i], last.n, last.time, last.due)
    return late, beats, silences


@per_event
def _set(beat: Any, n: int, time: int, due: int) -> None:
    beat.n, beat.time, beat.due = n, time, due


@per_event
def _withdraw_due(beats: np.ndarray, row_before: Integers, row: int, n: int) -> None:
    """The pause after event `n` proved to be a habit, so the roll call need not miss the key during it."""
    row = row_before[row]
    while row >= 0 and beats[row].n >= n:
        beats[row].due = NEVER
        row = row_before[row]
