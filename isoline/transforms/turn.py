"""What one group of keys does when events come or a timer fires.

An event's *stamp* is its Beam timestamp, which the watermark speaks of; its *time* is the field that orders
it. They may differ, as when a broker stamps events on publication.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp

from isoline.kernels.arrays import Flags
from isoline.models.events.blocks import STAMP, Block
from isoline.models.events.fields import rejection
from isoline.models.events.times import EARLIEST, LATEST
from isoline.models.monitor.coverage import Coverage
from isoline.models.monitor.records import Output
from isoline.models.state import StateError, reading_state
from isoline.transforms import block_bytes, metrics, model_files, waiting
from isoline.transforms.live_keys import LiveKey
from isoline.transforms.mixed import MixedBlock, Stream, with_column
from isoline.transforms.model_state import ModelCells, StoredModels, StreamStep

END_OF_TIME = GlobalWindow().max_timestamp().micros // 1000 * 1000

_SECOND = 10**6
_HOUR = 3600 * _SECOND
_LAST_REVIEW = 100_000 * _HOUR
_CONFIRM_SECONDS = 10


class GroupState(NamedTuple):
    buffer: Any
    schedule: Any  # the buffer's load, when to release events, and when to look for absent keys
    unconfirmed: Any  # how far the watermark has gone with no event to show that the input goes on
    models: ModelCells
    wake_timer: Any
    confirm_timer: Any
    end_timer: Any


class _EndsAt(Coverage):
    """A stream that went on until `end`."""

    def __init__(self, end: int) -> None:
        self.end = end

    def end_after(self, time: int) -> int:
        return self.end


class Turn:
    """Call one of `receive`, `wake`, `confirm` and `end`, and then `close`. `now` is the call's timestamp."""

    def __init__(self, step: StreamStep, group: Stream, state: GroupState, now: int) -> None:
        self._step, self._group, self._state, self._now = step, group, state, now
        self._delay = round(step.options.allowed_delay * _SECOND)
        self._saved = state.schedule.read()
        schedule: tuple[int, int, int] = self._saved or (0, END_OF_TIME, END_OF_TIME)
        self._load, self._release_at, self._check_at = schedule
        self._waiting = waiting.WaitingEvents(state.buffer, self._read, self._ordered)
        self._opened: StoredModels | None = None
        self._outputs: list[Output] = []
        self._has_fired = self._has_ended = False

    def receive(self, packed: bytes) -> None:
        options = self._step.options
        for events in self._read(packed):
            if not self._step.has_watermark:
                self._run_by_the_clock(events if options.order == "arrival" else self._ordered(events))
            elif options.order == "arrival":
                self._run(events)
            else:
                self._state.buffer.add(packed)
                self._expect([events])
        if self._load > options.max_buffer:
            metrics.RELEASED_EARLY.inc(
                self._release(lambda held: waiting.beyond(held, options.max_buffer // 2))
            )

    def wake(self) -> None:
        """The watermark has reached `now`."""
        self._has_fired = True
        if self._release_at <= self._now:
            self._release(lambda held: held.stamps + self._delay < self._now)
        if self._check_at <= self._now or self._state.unconfirmed.read() is not None:
            self._check(self._now)

    def confirm(self) -> None:
        """The input has not ended, so the keys that the watermark has left behind are really silent."""
        if (passed := self._state.unconfirmed.read()) is not None:
            self._check(min(passed, time.time_ns() // 1000), is_live=True)

    def end(self) -> None:
        """The input has ended, or the job is being drained."""
        if self._now < END_OF_TIME:  # Format 1 set this timer for a key's expiry.
            self._state.end_timer.set(Timestamp(micros=END_OF_TIME))
            self.wake()
            return
        self._release(lambda held: np.ones(len(held), bool))
        latest = self._latest()
        for stream in list(self._models.keys):
            self._finish(stream, latest)
        self._state.unconfirmed.clear()
        self._state.confirm_timer.clear()
        self._has_ended = True

    def close(self) -> list[Output]:
        state = self._state
        if self._opened:
            self._opened.close()
        if self._has_ended:
            state.schedule.clear()
            return self._outputs
        schedule, before = (self._load, self._release_at, self._check_at), self._saved
        if schedule != before:
            state.schedule.write(schedule)
        if self._step.has_watermark:
            wake_at = min(schedule[1:])
            if wake_at < END_OF_TIME and (not before or wake_at != min(before[1:]) or self._has_fired):
                state.wake_timer.set(Timestamp(micros=wake_at))
            if not before:
                state.end_timer.set(Timestamp(micros=END_OF_TIME))
        return self._outputs

    @property
    def _models(self) -> StoredModels:
        self._opened = self._opened or StoredModels(self._step, self._group, self._state.models, self._now)
        return self._opened

    def _read(self, packed: bytes) -> list[MixedBlock]:
        """Without a time field, the stamp is the time."""
        try:
            with reading_state():
                events = block_bytes.decode(packed, self._group)
        except StateError as error:
            lost = rejection(None, None, f"waiting events were lost: {error}", packed[:64].hex())
            self._outputs.append(metrics.counted(Output(records={"rejected": [lost]})))
            return []
        if not self._step.spec.time or events.block.rows.times is None:
            rows = replace(events.block.rows, times=np.clip(events.stamps, EARLIEST, LATEST - 1))
            events.block = Block(rows, events.block.carried)
        return [events]

    def _ordered(self, events: MixedBlock) -> MixedBlock:
        if len(events) == len(events.streams):
            return events
        return MixedBlock(events.streams, events.block.in_order(arrival_breaks_ties=not self._step.spec.time))

    def _expect(self, blocks: list[MixedBlock]) -> None:
        self._load += waiting.load(blocks)
        for events in blocks:
            self._release_at = min(self._release_at, _after(waiting.next_stamp(events) + self._delay))

    def _release(self, is_due: Callable[[MixedBlock], Flags]) -> int:
        due, rest = self._waiting.take(is_due)
        self._load, self._release_at = 0, END_OF_TIME
        self._expect(rest)
        for events in due:
            self._run(events)
        return sum(map(len, due))

    def _run(self, events: MixedBlock) -> None:
        self._outputs += map(metrics.counted, self._models.run(events))
        if keys := [*filter(None, map(self._models.keys.get, events.streams))]:
            longest_unheard = min(keys, key=attrgetter("heard"))
            self._plan(self._expires_at(longest_unheard) or longest_unheard.heard + _HOUR)
            self._plan(min((at for key in keys if (at := key.overdue_at) is not None), default=None))

    def _run_by_the_clock(self, events: MixedBlock) -> None:
        """With no watermark, a key is heard when its events arrive. After a stall it may catch up."""
        now = time.time_ns() // 1000
        self._run(MixedBlock(events.streams, with_column(events.block, STAMP, np.full(len(events), now))))
        if self._check_at <= now:
            if (since := self._state.unconfirmed.read()) is None:
                self._state.unconfirmed.write(now)
            elif now - since >= _CONFIRM_SECONDS * _SECOND:
                self._check(since, is_live=True)

    def _check(self, now: int, is_live: bool = False) -> None:
        """Open the silences that are due, and forget the keys that have expired.

        At the end of the input the watermark passes every deadline. So a silence opens at once only if other
        events show that the input went on. Otherwise `confirm` opens it, unless `end` comes first.
        """
        latest, busy, passed = self._latest(), self._waiting.streams(), now - self._delay
        self._check_at, is_in_doubt = END_OF_TIME, False
        for stream, key in list(self._models.keys.items()):
            if stream in busy:
                continue
            overdue_at, expires_at = key.overdue_at, self._expires_at(key)
            if expires_at is not None and expires_at < passed:
                self._finish(stream, latest)
                continue
            self._plan(expires_at)
            if overdue_at is None or overdue_at >= passed:
                self._plan(overdue_at)
            elif is_live or busy or overdue_at < latest:
                self._outputs.append(key.processor.advance(passed + key.skew))
                self._models.write(stream)
            else:
                is_in_doubt = True
        if not is_in_doubt:
            self._state.unconfirmed.clear()
        else:
            if self._state.unconfirmed.read() is None:
                self._state.confirm_timer.set(Timestamp(int(time.time()) + _CONFIRM_SECONDS))
            self._state.unconfirmed.write(now)
        # An update may add `idle_expiry`, so an idle group is looked at again, ever more seldom.
        if self._models.keys and passed - latest < _LAST_REVIEW:
            self._plan(passed + max(_HOUR, 3 * (passed - latest)))

    def _finish(self, stream: Stream, latest: int) -> None:
        key = self._models.keys[stream]
        output = key.processor.finish(_EndsAt(latest + key.skew))
        if any(output.records.values()):
            self._outputs.append(output)
        model_files.save(key.processor, self._step.options.save_models)
        self._models.drop(stream)

    def _latest(self) -> int:
        return max((key.heard for key in self._models.keys.values()), default=0)

    def _expires_at(self, key: LiveKey) -> int | None:
        expiry = self._step.options.idle_expiry
        return None if expiry is None else key.heard + round(expiry * _SECOND)

    def _plan(self, stamp: int | None) -> None:
        if stamp is not None and stamp + self._delay < self._check_at:
            self._check_at = min(self._check_at, _after(stamp + self._delay))


def _after(stamp: int) -> int:
    """The last millisecond of a second, so that a group wakes at most once a second."""
    return min((stamp + 1000) // _SECOND * _SECOND + _SECOND - 1000, END_OF_TIME)
