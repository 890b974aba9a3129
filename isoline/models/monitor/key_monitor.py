"""The monitor: a block of one key's events in; scores, alarms, incidents, drift and fits out."""

from itertools import pairwise
from typing import Any

import numpy as np

from isoline.models.detector.estimator import LevelSetDetector
from isoline.models.drift.estimator import L2Drift
from isoline.models.drift.options import DriftOptions
from isoline.models.events.blocks import Block
from isoline.models.events.rows import Rows
from isoline.models.monitor.incidents import IncidentTracker
from isoline.models.monitor.processor import KeyProcessor, add_model_state, model_state
from isoline.models.monitor.records import Output, Record, plain
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.state import State

_ANSWERS = ("score", "p_value", "alarm", "ready")
_SHARED_CONTEXT = ("seasonality", "timezone", "categorical")


class KeyMonitor(KeyProcessor):
    """One key's detector, drift detector and incidents."""

    spec_class = MonitorSpec
    model_sections = ("detector", "drift")
    headline = ("alarm", "score")

    def __init__(
        self, spec: MonitorSpec, key: str = "", shard: int | None = None, state: State | None = None
    ) -> None:
        super().__init__(spec, key, shard, state)
        self.incidents = IncidentTracker(spec.detector.alarm_rate, state["incident"] if state else None)
        if state:
            self.detector = LevelSetDetector.from_state(model_state(state, "detector"))
        else:
            self.detector = LevelSetDetector(**self._arguments(spec.detector))
        self.drift: L2Drift | None = None
        self.drift_start = self.seen  # later than 0 if drift was turned on for a model saved without it
        if spec.drift is not None and state and "drift" in state:
            self.drift, self.drift_start = (
                L2Drift.from_state(model_state(state, "drift")),
                state["drift_start"],
            )
        elif spec.drift is not None:
            context = {name: getattr(spec.detector, name) for name in _SHARED_CONTEXT}
            own = {name: getattr(spec.drift, name) for name in DriftOptions.model_fields}
            self.drift = L2Drift(**own, **context, time=spec.time)

    def finish(self) -> Output:
        return Output(records={"incidents": self.incidents.close()})

    @property
    def revision(self) -> tuple[int, int]:
        return self.detector.revision, -1 if self.drift is None else self.drift.revision

    def get_state(self) -> State:
        state = super().get_state()
        state |= {"incident": self.incidents.run, "drift_start": self.drift_start}
        for name, model in ("detector", self.detector), ("drift", self.drift):
            if model is not None:
                add_model_state(state, name, model)
        return state

    def _answer(self, block: Block) -> Output:
        rows = block.rows
        windows = self.drift.update_many(rows) if self.drift is not None else []
        drift = [self._drift_record(window, rows) for window in windows]
        adapt = self.spec.on_drift == "adapt"
        cuts = [self.drift_start + window.seen - self.seen for window in windows if adapt and window.onset]
        answers, causes, fits = self._detect(rows, cuts)
        table = self._count(block, answers)
        alarms = table.to_records(np.flatnonzero(answers["alarm"])) if causes else []
        for alarm in alarms:
            alarm["causes"] = [*map(_cause_record, causes[alarm["n"] - table.first_n])]
        incidents = self.incidents.update(alarms, self.seen)
        return Output(table, {"alarms": alarms, "incidents": incidents, "drift": drift, "fits": fits})

    def _detect(
        self, rows: Rows, cuts: list[int]
    ) -> tuple[dict[str, np.ndarray], dict[int, Any], list[Record]]:
        """Run the detector, and let it adapt once it has seen the rows before each cut."""
        parts, fits = [], []
        causes: dict[int, Any] = {}
        for index, (start, end) in enumerate(pairwise([0, *cuts, len(rows)])):
            if index:
                self.detector.adapt()
            if end > start:
                scores = self.detector.process_many(rows[start:end] if cuts else rows, explain=True)
                parts.append(scores)
                causes |= {start + row: found for row, found in scores.explanations.items()}
                fits += [self._fit_record(fit, start + row, rows) for row, fit in scores.fits]
        if len(parts) == 1:
            return {name: getattr(parts[0], name) for name in _ANSWERS}, causes, fits
        return (
            {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ANSWERS},
            causes,
            fits,
        )

    def _drift_record(self, window: Any, rows: Rows) -> Record:
        start_n, end_n = self.drift_start + int(window.start) + 1, self.drift_start + int(window.end)
        shares = sorted(window.contributions.items(), key=lambda item: -item[1])
        return self._heading(end_n, rows, window.time) | {
            "start_n": start_n,
            "end_n": end_n,
            **{name: plain(getattr(window, name)) for name in ("l2", "p_value", "drift", "early")},
            "contributions": [{"feature": str(name), "share": plain(share)} for name, share in shares],
        }


def _cause_record(cause: Any) -> Record:
    # Numbers and text have fields of their own, so that typed sinks such as Parquet can hold both.
    is_text = isinstance(cause.observed, str)
    return {
        "feature": str(cause.feature),
        "share": plain(cause.share),
        "observed": None if is_text else plain(cause.observed),
        "expected": None if is_text else plain(cause.expected),
        "category": cause.observed if is_text else None,
    }
