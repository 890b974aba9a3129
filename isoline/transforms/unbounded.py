"""Unbounded input: the state and timers of a group of keys. turn.py has what is done with them."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam
import orjson
from apache_beam.coders import BytesCoder, TupleCoder, VarIntCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec, TimerSpec, on_timer

from isoline.models.monitor.records import Output
from isoline.transforms.beam_internals import LeanDoFn
from isoline.transforms.mixed import Stream
from isoline.transforms.model_state import ModelCells, StreamStep
from isoline.transforms.turn import GroupState, Turn

REJECTED: Stream = ("", -2)  # not a group: its elements are lists of rejected records, to be passed on

# A pipeline can be updated only while these names and coders stay as they are.
_BUFFER = beam.DoFn.StateParam(BagStateSpec("buffer", BytesCoder()))
_SCHEDULE = beam.DoFn.StateParam(ReadModifyWriteStateSpec("schedule", TupleCoder([VarIntCoder()] * 3)))
_UNCONFIRMED = beam.DoFn.StateParam(ReadModifyWriteStateSpec("unconfirmed", VarIntCoder()))
_HEAD = beam.DoFn.StateParam(ReadModifyWriteStateSpec("head", BytesCoder()))
_SNAPSHOT = beam.DoFn.StateParam(BagStateSpec("snapshot", BytesCoder()))
_LOG = beam.DoFn.StateParam(BagStateSpec("log", BytesCoder()))
_SMALL = beam.DoFn.StateParam(ReadModifyWriteStateSpec("model", BytesCoder()))
_LARGE = beam.DoFn.StateParam(ReadModifyWriteStateSpec("fitted", BytesCoder()))
_WAKE = beam.DoFn.TimerParam(TimerSpec("release", TimeDomain.WATERMARK))
_CONFIRM = beam.DoFn.TimerParam(TimerSpec("confirm", TimeDomain.REAL_TIME))
_END = beam.DoFn.TimerParam(TimerSpec("end", TimeDomain.WATERMARK))


def _callback(timer: Any, action: Callable[[Turn], None]) -> Any:
    """Beam finds a method's state and timers by its parameters' defaults, and the method by its name."""

    def callback(
        self: "ProcessStream",
        group: Any = beam.DoFn.KeyParam,
        at: Any = beam.DoFn.TimestampParam,
        buffer: Any = _BUFFER,
        schedule: Any = _SCHEDULE,
        unconfirmed: Any = _UNCONFIRMED,
        head: Any = _HEAD,
        snapshot: Any = _SNAPSHOT,
        log: Any = _LOG,
        small: Any = _SMALL,
        large: Any = _LARGE,
        wake: Any = _WAKE,
        confirm: Any = _CONFIRM,
        end: Any = _END,
    ) -> list[Output]:
        if schedule.read() is None:
            return []  # The input has ended.
        models = ModelCells(head, snapshot, log, small, large)
        turn = Turn(
            self.step, group, GroupState(buffer, schedule, unconfirmed, models, wake, confirm, end), at.micros
        )
        action(turn)
        return turn.close()

    callback.__name__ = action.__name__
    return on_timer(timer.timer_spec)(callback)


class ProcessStream(LeanDoFn):
    """Keeps a group's events until the watermark passes them, and then runs its models."""

    wake, confirm, end = (
        _callback(_WAKE, Turn.wake),
        _callback(_CONFIRM, Turn.confirm),
        _callback(_END, Turn.end),
    )

    def __init__(self, step: StreamStep) -> None:
        self.step = step

    def process(
        self,
        element: tuple[Stream, bytes],
        at: Any = beam.DoFn.TimestampParam,
        buffer: Any = _BUFFER,
        schedule: Any = _SCHEDULE,
        unconfirmed: Any = _UNCONFIRMED,
        head: Any = _HEAD,
        snapshot: Any = _SNAPSHOT,
        log: Any = _LOG,
        small: Any = _SMALL,
        large: Any = _LARGE,
        wake: Any = _WAKE,
        confirm: Any = _CONFIRM,
        end: Any = _END,
    ) -> list[Output]:
        group, packed = element
        if group == REJECTED:
            return [Output(records={"rejected": orjson.loads(packed)})]
        models = ModelCells(head, snapshot, log, small, large)
        turn = Turn(
            self.step, group, GroupState(buffer, schedule, unconfirmed, models, wake, confirm, end), at.micros
        )
        turn.receive(packed)
        return turn.close()
