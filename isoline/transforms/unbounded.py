"""Unbounded input: each key's events wait in state for the watermark, then go to its model in order.

An event's *stamp* is its Beam timestamp, which the watermark speaks of; its *time* is the field that orders
it. They may differ, as when a broker stamps events on publication.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import orjson
from apache_beam.coders import BytesCoder, TupleCoder, VarIntCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec, TimerSpec, on_timer
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp

from isoline.models.events.blocks import STAMP, Block, join
from isoline.models.monitor.records import EARLIEST, LATEST, Output
from isoline.models.monitor.spec import EventSpec, RunOptions
from isoline.transforms import block_bytes, metrics, model_files
from isoline.transforms.model_state import ModelStore
from isoline.transforms.packing import Stream

REJECTED: Stream = ("", -2)  # not a key: its elements are lists of rejected records, to be passed on

_END_OF_TIME = GlobalWindow().max_timestamp().micros // 1000 * 1000
_NEVER = _END_OF_TIME + 1

# A pipeline can be updated only while these names and coders stay as they are.
_BUFFER = BagStateSpec("buffer", BytesCoder())
_SCHEDULE = ReadModifyWriteStateSpec("schedule", TupleCoder([VarIntCoder()] * 3))
_SMALL = ReadModifyWriteStateSpec("model", BytesCoder())
_LARGE = ReadModifyWriteStateSpec("fitted", BytesCoder())
_RELEASE = TimerSpec("release", TimeDomain.WATERMARK)
_END = TimerSpec("end", TimeDomain.WATERMARK)

# Beam finds a method's state and timers by its parameters' defaults.
_KEY = beam.DoFn.KeyParam
_FIRED_AT = beam.DoFn.TimestampParam
_BUFFER_CELL, _SCHEDULE_CELL, _SMALL_CELL, _LARGE_CELL = map(
    beam.DoFn.StateParam, (_BUFFER, _SCHEDULE, _SMALL, _LARGE)
)
_RELEASE_TIMER, _END_TIMER = map(beam.DoFn.TimerParam, (_RELEASE, _END))


class _Schedule(NamedTuple):
    waiting: int = 0  # events in the buffer
    release_at: int = _NEVER
    end_at: int = -_NEVER


class ProcessStream(beam.DoFn):
    """Buffers a stream's blocks and runs its model on what is due."""

    def __init__(self, spec: EventSpec, options: RunOptions, has_watermark: bool) -> None:
        self.spec, self.options, self.has_watermark = spec, options, has_watermark
        self.delay = round(options.allowed_delay * 1e6)
        self.models = ModelStore(spec, options.start_from)

    def process(
        self,
        element: tuple[Stream, bytes],
        buffer: Any = _BUFFER_CELL,
        schedule: Any = _SCHEDULE_CELL,
        small: Any = _SMALL_CELL,
        large: Any = _LARGE_CELL,
        release_timer: Any = _RELEASE_TIMER,
        end_timer: Any = _END_TIMER,
    ) -> Iterator[Output]:
        stream, packed = element
        if stream == REJECTED:
            yield Output(records={"rejected": orjson.loads(packed)})
            return
        block = block_bytes.decode(packed)
        if not self.has_watermark:
            yield self._run(
                stream, block if self.options.order == "arrival" else self._sorted(block), small, large
            )
            return
        before = _Schedule(*schedule.read() or ())
        waiting, release_at, end_at = before
        if self.options.order == "arrival":
            yield self._run(stream, block, small, large)
        else:
            buffer.add(packed)
            waiting, release_at = waiting + len(block), min(release_at, self._next_release(block))
            if waiting > self.options.max_buffer and (held := self._read(buffer)) is not None:
                due, rest = self._split(buffer, held, len(held) - self.options.max_buffer // 2)
                metrics.RELEASED_EARLY.inc(len(due))
                yield self._run(stream, due, small, large)
                waiting = len(rest)
        end_at = max(end_at, self._end_after(block))
        if release_at != before.release_at:
            release_timer.set(Timestamp(micros=release_at))
        if end_at != before.end_at:
            end_timer.set(Timestamp(micros=end_at))
        if (waiting, release_at, end_at) != before:
            schedule.write((waiting, release_at, end_at))

    @on_timer(_RELEASE)
    def release(
        self,
        stream: Any = _KEY,
        fired_at: Any = _FIRED_AT,
        buffer: Any = _BUFFER_CELL,
        schedule: Any = _SCHEDULE_CELL,
        small: Any = _SMALL_CELL,
        large: Any = _LARGE_CELL,
        release_timer: Any = _RELEASE_TIMER,
    ) -> Iterator[Output]:
        """The watermark has passed some events: run them."""
        before = schedule.read()
        if before is None:
            return
        waiting, release_at = 0, _NEVER
        if (block := self._read(buffer)) is not None:
            is_due = block.carried[STAMP] + self.delay < fired_at.micros
            # An event that is not due itself goes too if one that is due comes after it.
            count = int(np.flatnonzero(is_due)[-1]) + 1 if is_due.any() else 0
            due, rest = self._split(buffer, block, count)
            if count:
                yield self._run(stream, due, small, large)
            if len(rest):
                waiting, release_at = len(rest), self._next_release(rest)
                release_timer.set(Timestamp(micros=release_at))
        schedule.write((waiting, release_at, _Schedule(*before).end_at))

    @on_timer(_END)
    def end(
        self,
        stream: Any = _KEY,
        fired_at: Any = _FIRED_AT,
        buffer: Any = _BUFFER_CELL,
        schedule: Any = _SCHEDULE_CELL,
        small: Any = _SMALL_CELL,
        large: Any = _LARGE_CELL,
    ) -> Iterator[Output]:
        """The key has been idle, or the input has ended or is being drained."""
        before = schedule.read()
        if before is None or fired_at.micros < _Schedule(*before).end_at:
            return  # this timer was replaced after the runner had picked it
        with self.models.open(stream, small, large) as processor:
            block = self._read(buffer)
            outputs = [] if block is None else [metrics.counted(processor.process(self._unstamped(block)))]
            outputs.append(processor.finish())
            model_files.save(processor, self.options.save_models)
        buffer.clear()
        if self.options.idle_expiry is None:
            # The runner drops the state itself. Keeping it means that a timer fired too soon loses no model.
            schedule.write((0, _NEVER, _END_OF_TIME))
        else:
            for cell in schedule, small, large:
                cell.clear()
        yield from outputs

    def _run(self, stream: Stream, block: Block, small: Any, large: Any) -> Output:
        with self.models.open(stream, small, large) as processor:
            return metrics.counted(processor.process(self._unstamped(block)))

    def _read(self, buffer: Any) -> Block | None:
        """The waiting events, in order."""
        blocks = [*map(block_bytes.decode, buffer.read())]
        return self._sorted(join(blocks)) if blocks else None

    def _sorted(self, block: Block) -> Block:
        return self._timed(block).in_order(arrival_breaks_ties=not self.spec.time)

    def _split(self, buffer: Any, block: Block, count: int) -> tuple[Block, Block]:
        """The first `count` events, and the rest, which stay in the buffer."""
        buffer.clear()
        rest = block[count:]
        if len(rest):
            buffer.add(block_bytes.encode(rest))
        return block[:count], rest

    def _timed(self, block: Block) -> Block:
        """Without a time field, the stamp is the time."""
        if self.spec.time:
            return block
        return Block(
            replace(block.rows, times=np.clip(block.carried[STAMP], EARLIEST, LATEST - 1)), block.carried
        )

    def _unstamped(self, block: Block) -> Block:
        carried = {name: column for name, column in block.carried.items() if name != STAMP}
        return Block(self._timed(block).rows, carried)

    def _next_release(self, block: Block) -> int:
        """When a quarter of these events are due.

        A timer does not tell how far the watermark has gone, and each firing reads the whole buffer. One
        firing for each event would take quadratic time; one for the last would hold the first too long.
        """
        stamps = np.sort(block.carried[STAMP])
        return _after(int(stamps[(len(stamps) - 1) // 4]) + self.delay)

    def _end_after(self, block: Block) -> int:
        if self.options.idle_expiry is None:
            return _END_OF_TIME
        return _after(int(block.carried[STAMP].max()) + self.delay + round(self.options.idle_expiry * 1e6))


def _after(micros: int) -> int:
    """The next whole millisecond, which is as fine as portable timers are."""
    return min((micros // 1000 + 1) * 1000, _END_OF_TIME)
