"""The monitor of one key: its events in; scores, alarms, incidents, drift and fits out."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.models.detector.estimator import LevelSetDetector
from isoline.models.drift.estimator import L2Drift
from isoline.models.events.blocks import Block
from isoline.models.frames import cause_record
from isoline.models.monitor import routing, steps
from isoline.models.monitor.backtest import BacktestSpec
from isoline.models.monitor.coverage import Coverage
from isoline.models.monitor.incidents import IncidentTracker
from isoline.models.monitor.key_models import KeyModels
from isoline.models.monitor.processor import add_model_state
from isoline.models.monitor.records import EventTable, Output, Record
from isoline.models.monitor.silence import Silence, SilenceProcessor
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.trial import Trial
from isoline.models.options import DetectorOptions
from isoline.models.results import Scores
from isoline.models.state import State


@dataclass(slots=True)
class _News:
    """What a key's incident tracker has yet to hear."""

    alarms: list[Record] = field(default_factory=list)
    urgencies: list[float] = field(default_factory=list)
    accepted: list[int] = field(default_factory=list)


class KeyMonitor(SilenceProcessor):
    """One key's detector, drift test and incidents."""

    __slots__ = ("_incident_kept", "_models", "_tracker", "_trial")

    spec_class = MonitorSpec
    headline = ("alarm", "score")
    blank_answers: ClassVar[dict[str, Any]] = {"score": 0.0, "p_value": 1.0, "alarm": False, "ready": False}
    _tracker: IncidentTracker | None  # only during a run of alarms
    _trial: Trial | None  # in a backtest

    @property
    def detector(self) -> LevelSetDetector | None:
        self._models.make()
        return self._models.detector

    @property
    def drift(self) -> L2Drift | None:
        self._models.make()
        return self._models.drift

    @property
    def revision(self) -> tuple[int, ...]:
        models = self._models.detector, self._models.drift
        return tuple(-1 if model is None else model.revision for model in models)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._models.nbytes

    @classmethod
    def around(cls, spec: MonitorSpec, key: str, detector: LevelSetDetector) -> Self:
        """A new key's monitor with a copy of a trained detector. Raises `StateError` if it does not fit."""
        if spec.detector is None:
            raise ValueError("this monitor has no detector: leave out detector=None")
        own = DetectorOptions(**{name: getattr(detector, name) for name in DetectorOptions.model_fields})
        saved = spec.model_copy(update={"detector": own})
        state = cls(saved, key).get_state()
        del state["waiting"]
        add_model_state(state, "detector", LevelSetDetector.from_bytes(detector.to_bytes()))
        state["names"] = state["detector"]["features"]["names"]
        if not all(isinstance(name, str) for name in state["names"]):
            raise ValueError("this detector's features have no names: train it on a table or on dicts")
        return cls.restore(spec, state)

    def finish(self, coverage: Coverage | None = None) -> Output:
        closed = [*map(self._incident_record, self._tracker.close())] if self._tracker else []
        self._tracker = None
        records = {"incidents": closed + super().finish(coverage).records["incidents"]}
        if (drift := self._models.drift) is not None:
            records["drift"] = [
                steps.drift_record(self.name, self._models, window, self.last_time)
                for window in drift.finish(learn=self.spec.learn)
            ]
        if self._trial is not None:
            records["trials"], self._trial = [self._trial.record(self.key)], None
        return Output(records=records)

    def get_state(self) -> State:
        state = super().get_state()
        state |= {"incident": self._tracker and self._tracker.run, "incident_kept": self._incident_kept}
        self._models.add_state(state)
        return state

    def _start(self) -> None:
        super()._start()
        self._models = KeyModels(self.spec)
        self._tracker = self._trial = None
        self._incident_kept: Record | None = None

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._models = KeyModels.restored(self.spec, state, self.seen)
        run, detector = state["incident"], self.spec.detector
        self._tracker = IncidentTracker(detector.alarm_rate, run) if run and detector else None
        self._incident_kept, self._trial = dict(state.get("incident_kept") or {}) or None, None

    @classmethod
    def _admit(cls, processors: Sequence[Self], block: Block, codes: Integers) -> dict[int, str]:
        spec, rows = processors[0].spec, block.rows
        if spec.learn or spec.detector is None:
            return super()._admit(processors, block, codes)
        # Models that do not learn gain no features, so some rows have nothing to be judged by.
        known = np.zeros((len(processors), len(rows.names)), bool)
        for names, alike in routing.by_features([each.features for each in processors]).items():
            known[alike] = [name in names for name in rows.names]
        is_judged = (known[codes] & ~np.isnan(rows.values)).any(axis=1)
        for cells in rows.categories.values():
            is_judged |= np.array([cell is not None for cell in cells])
        is_judged &= np.array([each._models.waiting is None for each in processors])[codes]
        return {row: processors[codes[row]]._why_not_judged() for row in np.flatnonzero(~is_judged).tolist()}

    def _why_not_judged(self) -> str:
        if self._models.waiting is not None:
            return "its key has no trained model, and learn is false"
        return f"it has none of the features that its model learned: {list(self.features)!s:.200}"

    @classmethod
    def _answer(
        cls, processors: Sequence[Self], group: routing.KeyGroup, table: EventTable, output: Output
    ) -> None:
        if processors[0].keeps_bands and table.bands is None and processors[0].spec.detector is not None:
            table.bands = np.full((3, *table.block.rows.values.shape), np.nan)
        models = [each._models for each in group.among(processors)]
        for part, scores in steps.run_models(models, group, table, output):
            cls._follow_alarms(part.among(processors), part, scores, table, output)
            for trial, rows in cls._trials(processors, part):
                trial.add_scores(table, part.places[rows], scores, rows)
        for trial, rows in cls._trials(processors, group):
            trial.add_events(table, group.places[rows])

    @classmethod
    def _follow_alarms(
        cls, own: Sequence[Self], group: routing.KeyGroup, scores: Scores, table: EventTable, output: Output
    ) -> None:
        """Add the alarms, and the incidents that they open or close. Quiet keys cost nothing."""
        rows = np.flatnonzero(scores.alarm)
        news = defaultdict(_News, {k: _News() for k, key in enumerate(own) if key._tracker is not None})
        alarms = table.to_records(group.places[rows]) if len(rows) else []
        for k, row, alarm in zip(group.keys_of(rows).tolist(), rows.tolist(), alarms, strict=True):
            alarm["causes"] = [*map(cause_record, scores.explanations[row])]
            output.add("alarms", int(group.places[row]), alarm)
            news[k].alarms.append(alarm)
            news[k].urgencies.append(float(scores.urgencies[row]))
        if not news:
            return
        n, accepted = table.n[group.places], np.flatnonzero(scores.accepted)
        for k, number in zip(group.keys_of(accepted).tolist(), n[accepted].tolist(), strict=True):
            news[k].accepted.append(number)
        lasts = group.starts[1:][list(news)] - 1
        for (k, each), last, seen in zip(news.items(), lasts.tolist(), n[lasts].tolist(), strict=True):
            for number, record in own[k]._track(each, seen):
                # After a retune, an incident may have been due to close before these rows.
                output.add("incidents", int(group.places[max(last - seen + number, group.starts[k])]), record)

    @classmethod
    def _trials(cls, processors: Sequence[Self], group: routing.KeyGroup) -> Iterator[tuple[Trial, slice]]:
        """In a backtest, each key's trial and its rows in the group."""
        if isinstance(processors[0].spec, BacktestSpec):
            for key, (start, end) in zip(
                group.among(processors), pairwise(group.starts.tolist()), strict=True
            ):
                yield key._own_trial(), slice(start, end)

    def _own_trial(self) -> Trial:
        assert isinstance(self.spec, BacktestSpec)
        self._trial = self._trial or Trial(self.spec)
        return self._trial

    def _closed(self, silence: Silence, end: int, outcome: str = "recovered") -> Record:
        if isinstance(self.spec, BacktestSpec):
            self._own_trial().add_silence(silence.start, silence.due, end)
        return super()._closed(silence, end, outcome)

    def _track(self, news: _News, seen: int) -> list[tuple[int, Record]]:
        """The incidents that open or close, each with the number of the event that brings it out."""
        detector: Any = self._models.detector
        tracker = self._tracker or IncidentTracker(detector.alarm_rate)
        found = []
        for n, record in tracker.update(news.alarms, news.urgencies, news.accepted, seen):
            if record["status"] == "open":
                alarm = news.alarms[bisect_left(news.alarms, n, key=itemgetter("n"))]
                fields = self.spec.incident_fields
                self._incident_kept = {name: alarm.get(carried) for name, carried in fields.items()}
            found.append((n, self._incident_record(record)))
        self._tracker = tracker if tracker.run else None
        return found

    def _incident_record(self, record: Record) -> Record:
        """An incident shows the kept fields of the alarm that opened it."""
        record = {"id": record["id"], **self.heading, "kind": "anomaly"} | record
        return record | (self._incident_kept or {})
