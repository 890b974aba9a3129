"""Alarms, incidents and drift in plain Python, with no Beam."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals
import pyarrow as pa

from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.records import Output, Record
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.splitting import Events, split_events


class Results(NamedTuple):
    """The records that some events gave, key by key, each key's in order."""

    alarms: list[Record]
    incidents: list[Record]
    drift: list[Record]
    fits: list[Record]
    rejected: list[Record]
    outputs: list[Output]

    @property
    def scores(self) -> list[Record]:
        """A record for every event. They are built on each use."""
        return [record for output in self.outputs if output.table for record in output.table.to_records()]


class StreamMonitor:
    """A `KeyMonitor` for each key. Takes the fields of `MonitorSpec`, as a job file does.

    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=(2000, 3))
    >>> noise[1500:1520, 0] += 30
    >>> events = [{"machine": "a", "heat": x, "load": y, "rpm": z} for x, y, z in noise]
    >>> results = StreamMonitor(key="machine").process(events)
    >>> [(record["status"], record["start_n"]) for record in results.incidents]
    [('open', 1501), ('closed', 1501)]
    """

    def __init__(self, **spec: Any) -> None:
        self.spec = MonitorSpec(**spec)
        self.monitors: dict[str, KeyMonitor] = {}

    def process(self, events: Any) -> Results:
        """Take a dict, dicts, or a pandas, polars or Arrow table. The events of a call are sorted by time."""
        if isinstance(events, Mapping):
            events = [events]
        elif not hasattr(events, "columns"):
            events = list(events)
        elif not isinstance(events, pa.RecordBatch | pa.Table):
            events = _from_frame(events)
        blocks, rejected = split_events(self.spec, events)
        outputs = [Output(records={"rejected": rejected})]
        for key, block in blocks.items():
            if key not in self.monitors:
                self.monitors[key] = KeyMonitor(self.spec, key)
            outputs.append(self.monitors[key].process(block.in_order(arrival_breaks_ties=True)))
        return _results(outputs)

    def finish(self) -> Results:
        """Close the incidents that are still open, at the end of the input."""
        return _results([monitor.finish() for monitor in self.monitors.values()])


def _from_frame(native: Any) -> Events:
    frame = narwhals.from_native(native, eager_only=True)
    try:
        return pa.table({str(column.name): column.to_arrow() for column in frame.iter_columns()})
    except pa.ArrowException:  # a pandas column of mixed types, such as numbers with one word among them
        return frame.rows(named=True)


def _results(outputs: list[Output]) -> Results:
    results = Results([], [], [], [], [], outputs)
    for output in outputs:
        for kind, records in output.records.items():
            getattr(results, kind).extend(records)
    return results
