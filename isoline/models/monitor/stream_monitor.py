"""Alarms, incidents and drift in plain Python, with no Beam."""

import os
from collections.abc import Callable, Iterator
from functools import wraps
from operator import itemgetter
from threading import RLock
from typing import Any, Self, TypeVar, cast

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.models.detector.estimator import LevelSetDetector
from isoline.models.events.blocks import KEY, STAMP, Block, join
from isoline.models.frames import FrameKind, as_events
from isoline.models.monitor import saved_models
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.records import Output
from isoline.models.monitor.reference import reference_models
from isoline.models.monitor.results import Results
from isoline.models.monitor.roll_call import RollCall
from isoline.models.monitor.saved_specs import parsed_spec
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.splitting import Splitter, group
from isoline.models.state import Saveable, State, reading_state

Folder = str | os.PathLike[str]
Method = TypeVar("Method", bound=Callable[..., Any])


def _in_turn(method: Method) -> Method:
    """A tick goes through its models in one compiled call, which takes none of their own locks."""

    @wraps(method)
    def locked(self: "StreamMonitor", *arguments: Any, **keywords: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **keywords)

    return cast(Method, locked)


class StreamMonitor(Saveable):
    """A `KeyMonitor` for each key. Takes the fields of `MonitorSpec` and `start_from`, as a job file does.

    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=(2000, 3))
    >>> noise[1500:1520, 0] += 30
    >>> events = [{"machine": "a", "heat": x, "load": y, "rpm": z} for x, y, z in noise]
    >>> results = StreamMonitor(key="machine").process(events)
    >>> [(record["status"], record["start_n"]) for record in results.incidents]
    [('open', 1501), ('closed', 1501)]
    """

    def __init__(self, *, start_from: Folder | None = None, **spec: Any) -> None:
        self.spec, self._lock = MonitorSpec(**spec), RLock()
        self.monitors: dict[str, KeyMonitor] = reference_models(self.spec)
        self._roll_call = RollCall(self.spec, together=False)
        self._frame_kind = FrameKind()
        if start_from is not None:
            if self.monitors:
                raise ValueError("drift.reference: saved models bring their own, so remove it or start_from")
            self.monitors = saved_models.open_folder(self.spec, start_from)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in LevelSetDetector.retunable or name in MonitorSpec.model_fields:
            raise AttributeError(f"setting {name} would have no effect: use retune(), or a new StreamMonitor")
        super().__setattr__(name, value)

    @_in_turn
    def process(self, events: Any) -> Results:
        """Take a dict, dicts, or a pandas, polars or Arrow table. The events of a call are sorted by time."""
        events = as_events(events)
        self._frame_kind = FrameKind.of(events)
        if self.spec.time is None and (name := self._frame_kind.time_index):
            self._restore(self.spec.model_copy(update={"time": name}), self.get_state())
        splitter = Splitter(self.spec)
        outputs = [Output(records={"rejected": splitter.add(events, stamps=np.arange(len(events)))})]
        input_rows = []
        for keys, block in _blocks(*splitter.take_mixed()):
            block = block.in_order(arrival_breaks_ties=True)
            codes, rows = np.asarray(block.carried.pop(KEY)), np.asarray(block.carried.pop(STAMP))
            outputs.append(output := KeyMonitor.process_keys(self._monitors_of(keys), block, codes))
            self._roll_call.add(output)
            input_rows.append(np.delete(rows, output.rejected_rows) if output.rejected_rows else rows)
        return self._results(outputs, input_rows)

    @_in_turn
    def finish(self) -> Results:
        """End an input: test the last drift windows, and close open incidents. Another input may follow."""
        outputs = [monitor.finish() for monitor in self.monitors.values()]
        outputs.append(Output(records={"incidents": self._roll_call.finish()}))
        self._roll_call = RollCall(self.spec, together=False)
        for monitor in self.monitors.values():
            monitor.begin_new_input()
        return self._results(outputs, [])

    @_in_turn
    def retune(self, **changes: Any) -> None:
        """Change alarm_rate, min_change, direction, accept_after, learn or silence, and keep the models."""
        allowed = (*LevelSetDetector.retunable, "learn", "silence")
        if others := sorted(changes.keys() - allowed):
            raise ValueError(f"{others[0]} cannot be changed: only {', '.join(allowed)} can")
        if options := {name: changes.pop(name) for name in LevelSetDetector.retunable if name in changes}:
            if self.spec.detector is None:
                raise ValueError("this monitor has no detector to retune")
            changes["detector"] = options
        self._restore(MonitorSpec(**_changed(self.spec, changes)), self.get_state())
        for monitor in self.monitors.values() if "learn" in changes else ():
            monitor.begin_new_input()

    def add_detector(self, detector: LevelSetDetector, key: str = "") -> None:
        """Let a key start from a copy of a trained detector. Its options must be this monitor's."""
        self.monitors[key] = KeyMonitor.around(self.spec, key, detector)

    @_in_turn
    def save_models(self, folder: Folder) -> None:
        """Write each key's model as a job's `save_models` does, for a job's `start_from`."""
        saved_models.save_folder(self.monitors.values(), folder)

    @classmethod
    def from_models(cls, folder: Folder, **changes: Any) -> Self:
        """Start from saved models, with the settings of the job that saved them apart from `changes`."""
        return cls(start_from=folder, **_changed(saved_models.spec_in(folder), changes))

    @_in_turn
    def get_state(self) -> State:
        monitors = {str(place): each.get_state() for place, each in enumerate(self.monitors.values())}
        return {"spec": self.spec.model_dump_json(), "keys": monitors, "roll": self._roll_call.get_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        self = cls()
        with reading_state():
            self._restore(parsed_spec(MonitorSpec, state["spec"]), state)
        return self

    def _restore(self, spec: Any, state: State) -> None:
        self.monitors = {each["key"]: KeyMonitor.restore(spec, each) for each in state["keys"].values()}
        self.spec, self._roll_call = spec, RollCall.restore(spec, state["roll"])

    def _monitors_of(self, keys: list[str]) -> list[KeyMonitor]:
        known, spec = self.monitors, self.spec
        return [known.get(key) or known.setdefault(key, KeyMonitor(spec, key)) for key in keys]

    def _results(self, outputs: list[Output], input_rows: list[Integers]) -> Results:
        results = Results([], [], [], [], [], outputs, self._frame_kind, input_rows)
        for output in outputs:
            for kind, records in output.records.items():
                getattr(results, kind).extend(records)
        for records in results.alarms, results.incidents, results.drift, results.fits:
            records.sort(key=itemgetter("key"))
        return results


def _blocks(keys: list[str], runs: list[tuple[Block, Integers]]) -> Iterator[tuple[list[str], Block]]:
    """Blocks whose carried column KEY has each row's place among their keys."""
    if len(runs) == 1:
        [(block, codes)] = runs
        yield keys, Block(block.rows, block.carried | {KEY: codes})
        return
    # The keys have too many features between them for one table.
    parts: dict[int, list[Block]] = {}
    for block, codes in runs:
        for code, part in group(block, codes).items():
            parts.setdefault(code, []).append(part.without_empty_features())
    for code, block in zip(parts, map(join, parts.values()), strict=True):
        yield [keys[code]], Block(block.rows, block.carried | {KEY: np.zeros(len(block), np.int64)})


def _changed(spec: MonitorSpec, changes: dict[str, Any]) -> dict[str, Any]:
    """The spec's fields, with the changes. A change to a section keeps the section's other options."""
    fields = spec.model_dump()
    for name, value in changes.items():
        is_section = isinstance(value, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | value if is_section else value
    return fields
