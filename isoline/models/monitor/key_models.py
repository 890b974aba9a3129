"""A key's detector and drift test.

Many keys never get more than a few events, about which no model could say anything. So a key's first events
wait here, and its models are made only when more come.
"""

from collections.abc import Hashable
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np
from cachetools import LRUCache, cached

from isoline.models.detector.estimator import LevelSetDetector
from isoline.models.detector.rules import Rules
from isoline.models.drift.estimator import L2Drift
from isoline.models.drift.options import DriftOptions
from isoline.models.events.blocks import Block, join
from isoline.models.events.rows import Rows
from isoline.models.monitor.processor import add_model_state, model_state
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.options import WARM_UP
from isoline.models.state import State

MOST_WAITING = WARM_UP - 1  # Neither model says anything about so few events.
_WAITING_BYTES = 300
_SHARED_CONTEXT = ("seasonality", "timezone", "categorical")


class _Held(NamedTuple):
    """Rows as bytes, which are smaller than arrays and quicker to copy out of a block."""

    names: tuple[Hashable, ...]
    size: int
    values: bytes
    times: bytes | None
    categories: dict[str, Any]

    @classmethod
    def of(cls, rows: Rows, start: int, end: int) -> Self:
        times = None if rows.times is None else rows.times[start:end].tobytes()
        categories = {name: [*cells[start:end]] for name, cells in rows.categories.items()}
        return cls(rows.names, end - start, rows.values[start:end].tobytes(), times, categories)

    def block(self) -> Block:
        values = np.frombuffer(bytearray(self.values)).reshape(self.size, len(self.names))
        times = None if self.times is None else np.frombuffer(bytearray(self.times), np.int64)
        return Block(Rows(self.names, values, times, self.categories), {})


class KeyModels:
    """Until `make` is called, `waiting` is a list and the models are None."""

    __slots__ = ("detector", "drift", "drift_start", "has_drifted", "spec", "waiting", "waiting_rows")

    def __init__(self, spec: MonitorSpec) -> None:
        self.spec = spec
        self.detector: LevelSetDetector | None = None
        self.drift: L2Drift | None = None
        self.drift_start = 0  # the key's events before the drift test's first
        self.has_drifted = False  # since the detector last had the chance to adapt
        self.waiting: list[_Held] | None = []
        self.waiting_rows = 0

    @property
    def nbytes(self) -> int:
        if self.waiting is not None:
            return sum(_WAITING_BYTES + len(held.values) + 8 * len(held.names) for held in self.waiting)
        return sum(model.nbytes for model in (self.detector, self.drift) if model is not None)

    def hold(self, rows: Rows, start: int, end: int) -> bool:
        """Keep a copy of these rows for later, or make the models if they would be too many."""
        if self.waiting is None or self.waiting_rows + end - start > MOST_WAITING:
            self.make()
            return False
        self.waiting.append(_Held.of(rows, start, end))
        self.waiting_rows += end - start
        return True

    def make(self) -> None:
        if self.waiting is None:
            return
        rows = self._joined() if self.waiting else None
        self._add_missing()
        self.waiting = None
        if rows is not None and self.detector is not None:
            self.detector.learn_many(rows)
        if rows is not None and self.drift is not None:
            self.drift.update_many(rows)

    def adapt_if_drifted(self) -> None:
        if self.has_drifted and self.detector is not None:
            self.detector.adapt()
        self.has_drifted = False

    def add_state(self, state: State) -> None:
        state |= {"drift_start": self.drift_start, "has_drifted": self.has_drifted}
        if self.waiting is not None:
            rows = self._joined() if self.waiting else Rows((), np.empty((0, 0)))
            state["waiting"] = {"names": rows.names, "values": rows.values, "times": rows.times}
            state["waiting"]["categories"] = rows.categories
        for name, model in ("detector", self.detector), ("drift", self.drift):
            if model is not None:
                add_model_state(state, name, model)

    @classmethod
    def restored(cls, spec: MonitorSpec, state: State, seen: int) -> Self:
        """The saved models, retuned to `spec`. One that `spec` has turned on starts now."""
        self = cls(spec)
        if "waiting" in state:
            if len(rows := _checked_rows(**state["waiting"])):
                self.waiting, self.waiting_rows = [_Held.of(rows, 0, len(rows))], len(rows)
            return self
        self.waiting, self.drift_start = None, seen
        self.has_drifted = state.get("has_drifted") is True
        if spec.detector is not None and "detector" in state:
            self.detector = LevelSetDetector.from_state(
                model_state(state, "detector"), _templates(spec).rules
            )
        if spec.drift is not None and "drift" in state:
            self.drift, self.drift_start = (
                L2Drift.from_state(model_state(state, "drift"), _templates(spec).drift),
                state["drift_start"],
            )
            if type(self.drift_start) is not int or not 0 <= self.drift_start <= seen:
                raise ValueError("the drift test starts outside the key's events")
        self._add_missing()
        return self

    def _add_missing(self) -> None:
        spec = self.spec
        if self.detector is None and spec.detector is not None:
            self.detector = LevelSetDetector.by_rules(_templates(spec).rules)
        if self.drift is None and spec.drift is not None:
            self.drift = _templates(spec).drift.blank()

    def _joined(self) -> Rows:
        assert self.waiting
        return join([held.block() for held in self.waiting]).rows


class _Templates:
    """A model of each kind to copy, so that the options are checked once and not for every key."""

    def __init__(self, spec: MonitorSpec) -> None:
        self.spec = spec  # While it is held, no other spec can have its id.

    @cached_property
    def rules(self) -> Rules:
        assert self.spec.detector is not None
        return Rules(self.spec.detector.model_copy(update={"time": self.spec.time}))

    @cached_property
    def drift(self) -> L2Drift:
        context = {name: getattr(self.spec.context, name) for name in _SHARED_CONTEXT}
        own = {name: getattr(self.spec.drift, name) for name in DriftOptions.model_fields}
        return L2Drift(**own, **context, time=self.spec.time)


_templates = cached(LRUCache(16), key=id, lock=Lock())(_Templates)


def _checked_rows(names: Any, values: Any, times: Any, categories: Any) -> Rows:
    size = len(values)
    columns = [*categories.values(), *([] if times is None else [times])]
    if size > MOST_WAITING or len(set(names)) != len(names) or any(len(each) != size for each in columns):
        raise ValueError("a key's first events do not fit together")
    if not all(cell is None or isinstance(cell, str) for cells in categories.values() for cell in cells):
        raise ValueError("a category is not text")
    times = None if times is None else np.asarray(times, np.int64).reshape(size)
    return Rows(tuple(names), np.asarray(values, np.float64).reshape(size, len(names)), times, categories)
