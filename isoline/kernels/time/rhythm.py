"""A stream's rhythm: whether it has one, when it pauses by habit, and so when its next event is overdue.

A *gap* is the time between two events. A *pause* is a gap far longer than the usual ones. A pause is a
habit if it comes at the same hours of the day or week as before, or if the stream pauses often.
"""

from typing import Any

import numpy as np

from isoline.kernels.compile.jit import inner_loop, per_event
from isoline.kernels.time.clock import MINUTE

NEVER = 2**62
HOUR = 60 * MINUTE
DAY, WEEK = 24 * HOUR, 168 * HOUR

_PERIODS_ALLOWED = 5
_REMEMBERED_GAPS = 64
_PAUSES_OF_A_HABIT = 3
# What happened in an hour of the day or week. A first pause is a habit unless the stream was sending before.
_UNSEEN, _SENT, _PAUSED_ONCE, _PAUSES = range(4)
# Hours of the week in UTC, where hour 0 is on a Thursday, that are the weekend in some time zone.
_WEEKEND_START, _WEEKEND_END = 44, 100

# All zeros is a rhythm that has seen nothing.
RHYTHM = np.dtype(
    [
        ("first", "<i8"),  # the time of the first event
        ("period", "<i8"),
        ("longest_gap", "<i8"),  # pauses aside; it fades
        ("recent", "<u8"),  # a bit for each of the last gaps, set if it was about one period
        ("gaps", "<i8"),  # how many of those bits are in use
        ("on_beat", "<i8"),  # how many are set
        ("last_pause", "<i8"),  # the length of the last gap, if that was a pause
        ("longest_pause", "<i8"),
        ("noted_hour", "<i8"),  # the last hour that was noted in `day` and `week`
        ("odd_pauses", "<i8"),  # pauses at unusual hours, each within a week of the one before
        ("odd_length", "<i8"),  # the longest of them
        ("odd_end", "<i8"),  # when the last of them ended
        ("day", "u1", 24),
        ("week", "u1", 168),
    ]
)


@per_event
def due_after(rhythm: Any, last: int) -> int:
    """The time after which a stream whose last event came at `last` is silent. NEVER if it is irregular."""
    # About a third of random gaps are near the period. They pass this test once in 10^8 times.
    if rhythm.on_beat < 8 + 0.58 * rhythm.gaps:
        return NEVER
    wait = max(_usual_wait(rhythm), 2 * rhythm.last_pause)  # It may have changed to a slower rhythm.
    if rhythm.odd_pauses >= _PAUSES_OF_A_HABIT and last - rhythm.odd_end < WEEK:
        wait = max(wait, 2 * rhythm.odd_length)
    return max(last + wait, _end_of_habit(rhythm, last)) if rhythm.longest_pause else last + wait


@per_event
def start_at(rhythm: Any, time: int, is_new: bool) -> None:
    """The stream begins, or its clock has gone back. Pauses that ended later were errors of the clock."""
    rhythm.first = time if is_new else min(rhythm.first, time)
    if rhythm.odd_end > time:
        rhythm.odd_pauses = rhythm.odd_length = rhythm.odd_end = rhythm.last_pause = 0


@per_event
def learn_gap(rhythm: Any, last: int, time: int) -> bool:
    """Learn that `time` came after `last`. Returns whether the gap looks like a first night or weekend."""
    gap, is_first_rest = time - last, False
    if rhythm.period and gap > _usual_wait(rhythm):
        is_first_rest = _is_first_rest(rhythm, last, time)
        _learn_pause(rhythm, last, time, is_first_rest)
    else:
        rhythm.longest_gap = max(gap, rhythm.longest_gap - rhythm.longest_gap // 2048)
        rhythm.last_pause = 0
        if time // HOUR > last // HOUR:
            _note_hours(rhythm, last // HOUR, time // HOUR - 1, False)
    on_beat = rhythm.period < 2 * gap < 3 * rhythm.period
    rhythm.on_beat += on_beat - np.int64(rhythm.recent >> np.uint64(_REMEMBERED_GAPS - 1))
    rhythm.recent = rhythm.recent << np.uint64(1) | np.uint64(on_beat)
    rhythm.gaps = min(rhythm.gaps + 1, _REMEMBERED_GAPS)
    if on_beat:
        rhythm.period += (gap - rhythm.period) // 16
    elif not rhythm.recent & np.uint64(0b1111):
        rhythm.period, rhythm.longest_gap = gap, gap if rhythm.gaps < 4 else rhythm.longest_gap
    return is_first_rest


@per_event
def _usual_wait(rhythm: Any) -> int:
    return int(max(_PERIODS_ALLOWED * rhythm.period, 3 * rhythm.longest_gap, MINUTE))


@inner_loop
def _end_of_habit(rhythm: Any, last: int) -> int:
    """When the stream should be back, if it usually pauses about now.

    An hour's slack at each end allows for summer time and for shifts that start or end a little off.
    """
    wait = _usual_wait(rhythm)
    first = hour = (last + wait) // HOUR
    longest = rhythm.longest_pause + rhythm.longest_pause // 2
    rests_at_night = rhythm.longest_pause >= 6 * HOUR and last - rhythm.first < WEEK
    while hour < first + 168:
        of_week = hour % 168
        if rests_at_night and rhythm.week[of_week] == _UNSEEN and _WEEKEND_START <= of_week < _WEEKEND_END:
            longest = max(longest, 4 * DAY)  # Its first weekend is still to come.
        elif hour > first and _PAUSES not in (rhythm.day[hour % 24], rhythm.week[of_week]):
            break
        hour += 1
    if hour == first + 1 and _PAUSES not in (rhythm.day[first % 24], rhythm.week[first % 168]):
        return last + wait
    return int(min((hour + 1) * HOUR, last + longest) + wait)


@inner_loop
def _is_first_rest(rhythm: Any, last: int, time: int) -> bool:
    """Nothing is known yet about these hours, so only the pause's own shape can tell."""
    gap, age = time - last, time - rhythm.first
    is_unseen = rhythm.day[(last + time) // 2 // HOUR % 24] == _UNSEEN
    is_night = is_unseen and (4 if age >= 23 * HOUR else 7) * HOUR <= gap <= DAY
    is_weekend = (
        last - rhythm.first < WEEK
        and 1.5 * DAY <= gap <= 3 * DAY
        and abs(last // HOUR % 168 - _WEEKEND_START) <= 18
        and abs(time // HOUR % 168 - _WEEKEND_END) <= 18
    )
    return bool(is_night or is_weekend)


@inner_loop
def _learn_pause(rhythm: Any, last: int, time: int, is_first_rest: bool) -> None:
    gap = time - last
    if not is_first_rest and time > _end_of_habit(rhythm, last):
        if last - rhythm.odd_end >= WEEK:
            rhythm.odd_pauses = rhythm.odd_length = 0
        rhythm.odd_pauses += 1
        rhythm.odd_length, rhythm.odd_end = max(rhythm.odd_length, gap), time
    rhythm.last_pause = gap
    if gap < WEEK:
        rhythm.longest_pause = max(rhythm.longest_pause, gap)
        _note_hours(rhythm, last // HOUR, time // HOUR, True)


@inner_loop
def _note_hours(rhythm: Any, first: int, last: int, paused: bool) -> None:
    for hour in range(max(first, last - 167), last + 1):
        if hour != rhythm.noted_hour:
            rhythm.week[hour % 168] = _noted(rhythm.week[hour % 168], paused)
            if last - first < 24 or not paused:  # A weekend says nothing about the hours of other days.
                rhythm.day[hour % 24] = _noted(rhythm.day[hour % 24], paused)
    rhythm.noted_hour = last


@per_event
def _noted(before: int, paused: bool) -> int:
    if not paused:
        return _SENT
    return _PAUSED_ONCE if before == _SENT else _PAUSES
