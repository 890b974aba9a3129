"""Unbounded input: the state and timers of a group of keys. turn.py has what is done with them."""

from collections.abc import Callable
from itertools import starmap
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


def _method(name: str, action: Callable[[Turn], None] | None = None) -> Any:
    """`process`, or a timer's callback. Beam finds its state and timers by its parameters' defaults."""

    def method(
        self: "ProcessStream",
        element: Any = beam.DoFn.ElementParam,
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
    ) -> list[Any]:
        if group == REJECTED:
            return self.emitted([Output(records={"rejected": orjson.loads(element[1])})])
        models = ModelCells(head, snapshot, log, small, large)
        state = GroupState(buffer, schedule, unconfirmed, models, wake, confirm, end)
        turn = Turn(self.step, group, state, at.micros)
        if action is None:
            turn.receive(element[1])
        elif schedule.read() is not None:
            action(turn)
        else:
            return []  # The input has ended.
        return self.emitted(turn.close())

    method.__name__ = name
    return method


class ProcessStream(LeanDoFn):
    """Keeps a group's events until the watermark passes them, and then runs its models."""

    process = _method("process")
    wake = on_timer(_WAKE.timer_spec)(_method("wake", Turn.wake))
    confirm = on_timer(_CONFIRM.timer_spec)(_method("confirm", Turn.confirm))
    end = on_timer(_END.timer_spec)(_method("end", Turn.end))

    def __init__(self, step: StreamStep, is_tagged: bool) -> None:
        self.step, self.is_tagged = step, is_tagged

    def emitted(self, outputs: list[Output]) -> list[Any]:
        """The outputs and, if wanted, each of their records under its kind."""
        records = (each for output in outputs for each in output.tagged()) if self.is_tagged else ()
        return [*outputs, *starmap(beam.pvalue.TaggedOutput, records)]
