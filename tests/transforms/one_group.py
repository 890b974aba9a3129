"""A plain runner for one group of keys, which can be updated and whose state can be altered."""

import copy
import uuid
from collections import defaultdict

from apache_beam.utils.timestamp import Timestamp

from isoline.transforms import Monitor
from isoline.transforms.model_state import ModelCells, StreamStep
from isoline.transforms.packing import PackBlocks
from isoline.transforms.turn import END_OF_TIME, GroupState, Turn


class Value:
    def __init__(self):
        self.written = 0
        self.clear()

    def read(self):
        return self.value

    def write(self, value):
        self.value = value
        self.written += len(value) if isinstance(value, bytes) else 24

    def clear(self):
        self.value = None

    def set(self, timestamp):
        self.value = timestamp.micros


class Bag(Value):
    def add(self, value):
        self.value = [*self.value, value]
        self.written += len(value)

    def clear(self):
        self.value = []


class OneGroup:
    def __init__(self, group=("", 0), **options):
        models = ModelCells(Value(), Bag(), Bag(), Value(), Value())
        self.state = GroupState(Bag(), Value(), Value(), models, Value(), Value(), Value())
        self.group, self.records = group, defaultdict(list)
        self.update(**options)

    def update(self, **options):
        transform = Monitor(**options)
        self.step = StreamStep(transform.spec, transform.options, {}, True, uuid.uuid4().hex)

    def move_to(self, worker):
        """Each worker has its own cache."""
        self.step = self.step._replace(name=worker)

    def feed(self, events, stamp=lambda event: event["t"]):
        packer = PackBlocks(self.step.spec, 1, 1, stamped=True)
        packer.start_bundle()
        for event in events:
            assert not [*packer.process(event, Timestamp(stamp(event)))]
        for item in packer.finish_bundle():
            if isinstance(item.value, list):
                self.records["rejected"] += item.value
            else:
                self._turn(item.timestamp.micros, Turn.receive, item.value[1])
        return self

    def advance(self, seconds=None):
        """Move the watermark, by default to the end."""
        watermark = END_OF_TIME if seconds is None else seconds * 10**6
        timers = {self.state.wake_timer: Turn.wake, self.state.end_timer: Turn.end}
        while due := [timer for timer in timers if timer.value is not None and timer.value <= watermark]:
            timer = min(due, key=Value.read)
            at, timer.value = timer.value, None
            self._turn(at, timers[timer])
        return self

    def fail(self, events):
        """A bundle whose changes are never committed."""
        before = copy.deepcopy((self.state, self.records))
        self.feed(events).advance(max(event["t"] for event in events) + 1)
        self.state, self.records = before

    @property
    def written(self):
        return sum(cell.written for cell in (*self.state[:3], *self.state.models))

    def _turn(self, at, action, *arguments):
        turn = Turn(self.step, self.group, self.state, at)
        action(turn, *arguments)
        for output in turn.close():
            self.records["scores"] += output.table.to_records() if output.table else []
            for kind, record in output.tagged():
                self.records[kind].append(record)
