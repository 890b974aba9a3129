"""The detector's running state, and the rare work that the compiled loop hands back to Python."""

import math
import warnings
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.handle import Handle
from isoline.kernels.detector import intake, tuning
from isoline.kernels.detector.feature import FEATURE
from isoline.kernels.detector.intake import COLUMNS, IMPORTANCE, SCORE
from isoline.kernels.detector.layout import MODEL, STREAM, Model
from isoline.kernels.detector.level_set import NO_LEVEL_SET
from isoline.kernels.sampling.geometry import SIDE
from isoline.kernels.sampling.inbox import INDEX
from isoline.models.core.engine import KernelEngine, with_room
from isoline.models.core.fields import FieldReader
from isoline.models.core.sample import Sample
from isoline.models.detector.allocation import ROOM, blank_model, copy_records, new_model, widened
from isoline.models.detector.fit import NOTED, DetectorFit
from isoline.models.detector.refit import refit, roles_for
from isoline.models.detector.rules import Rules
from isoline.models.detector.space import Chosen
from isoline.models.options import WARM_UP
from isoline.models.state import State, records_to_save, saved_array, saved_records

_FIRST_FIT = 64  # Events. A new feature or a new normal waits as long for its own.
_YOUNG = 4096  # Events.


@lru_cache(maxsize=256)
def name_order(sources: tuple[Hashable, ...]) -> tuple[int, ...]:
    """The features' places in the order of their names, so that their order of arrival decides nothing."""
    return tuple(sorted(range(len(sources)), key=lambda j: str(sources[j])))


class DetectorEngine(KernelEngine[DetectorFit, Model]):
    """Its features are each categorical field's rarity, and then the numeric ones."""

    __slots__ = ("fields", "layout", "rules")

    def __init__(self, rules: Rules, fields: FieldReader, state: State | None = None) -> None:
        super().__init__(rules.options.half_life or tuning.HALF_LIFE)
        self.rules, self.fields = rules, fields
        model = new_model(_FIRST_FIT) if state is None else self._saved_model(state)
        self._attach(self._widened(model, False))
        self._refit_if_sides_changed()

    @property
    def model(self) -> Model:
        return self.handle.parts

    @property
    def sources(self) -> tuple[Any, ...]:
        return self.fields.categorical + self.fields.names

    @property
    def stride(self) -> int:
        """The level set's columns for each feature."""
        return 2 * (self.fields.lags + 1)

    def prepare(self, timed: bool) -> None:
        """Make room for the fields' features and, if `timed`, for their cycles."""
        self._attach(self._widened(self.model, timed))

    def retune(self, rules: Rules) -> None:
        self.rules = rules
        self.prepare(False)
        self._refit_if_sides_changed()

    def _refit_if_sides_changed(self) -> None:
        if self.fit:
            geometry = self.fit.level_set.geometry
            sides = self.model.features["side"].take(geometry.columns // self.stride)
            if geometry.axes[:, SIDE].tolist() != sides.tolist():
                self.refit()

    def serve(self, request: int) -> bool:
        """Do what `intake` asked for. Returns whether there is a new fit."""
        inbox, revision = self.inbox, self.revision
        if request & intake.BEGAN:
            self._make_way_for_new_features()
        if request & intake.ACCEPTED:
            self._learn_afresh(3 * _FIRST_FIT)
            self.model.stream["intake"]["trusting"] = 1
        if request & intake.STALE:
            self.cap_history(max(self.history() / 4, tuning.LEAST_HISTORY))
            self.model.stream["intake"]["excess"] = 0.0
            inbox["refit_at"] = min(inbox["refit_at"], max(inbox["seen"], self._merged_at + 2 * _FIRST_FIT))
        waiting, most = self.waiting, self._most_waiting()
        if inbox["seen"] >= inbox["refit_at"] or len(waiting) >= most:
            self.refit()
        elif request & intake.BEGAN or not 0 <= inbox["waiting"] < len(self.model.entries):
            inbox["waiting"] = len(waiting)
            entries = with_room(waiting, self._room(inbox, most), waiting.shape[1])
            self._attach(self.model, entries=entries)
        return self.revision != revision and self.fit is not None

    def restart(self) -> None:
        """Forget the old regime. A feature's suspect run becomes its new normal."""
        features, seen = self.model.features, int(self.inbox["seen"])
        features["is_restarting"], features["rest"]["left"] = 1, 0
        self._born = seen
        self._adopt(None, 0.0)
        self.inbox["refit_at"] = seen + _FIRST_FIT
        self._settle()

    def resume(self, seen: int, born: int, revision: int, entries: Floats | None) -> None:
        """Go on from these counts and from anywhere in the known range; with `entries`, on that sample."""
        self.prepare(False)
        model, shift = self.model, seen - int(self.inbox["seen"])
        model.features["is_new_table"], model.features["rest"]["left"], model.features["regime"] = 1, 0, 0
        self._set_marks(revision, born, self._merged_at + shift)
        self.inbox["seen"], self.inbox["refit_at"] = seen, seen + _FIRST_FIT
        if entries is not None:
            entries[:, INDEX] -= self._merged_at
            self.fit, self.inbox["waiting"] = None, len(entries)
            model = model._replace(entries=with_room(entries.astype(np.float32), 0, entries.shape[1]))
        self._attach(model)
        if self.fit or len(self.waiting) >= _FIRST_FIT // 2:
            self.refit()
            # That sample only stands for the stream, so real events should soon have their say.
            self.inbox["refit_at"] = min(self.inbox["refit_at"], seen + 4 * _FIRST_FIT)

    def refit(self) -> None:
        inbox, capacity = self.inbox, self._capacity()
        fit, seen, threshold, phase = self.fit, int(inbox["seen"]), 0.0, 0.5
        if fit or inbox["waiting"] > 0:
            merged, threshold = self._with_inbox(seen - self._merged_at, capacity)
            if fit is None and (unknown := self.rules.named - set(self.sources)):
                warnings.warn(
                    f"direction or min_change names no feature seen so far: {unknown}", stacklevel=2
                )
            constant = fit.constant if fit else None
            fit, phase = refit(merged, self._chosen(), self.rules, capacity, seen - self._born, constant)
        self._adopt(fit, 0.0)
        history = self.history()
        interval = self._interval(history, phase)
        inbox["refit_at"] = seen + interval
        if fit:  # The next refit would thin the rows anyway. Admit few enough for the inbox to last.
            inbox["threshold"] = threshold * max(1.2 * min(interval / history, tuning.EARLY_GROWTH), 1.0)
        self._settle()

    def get_state(self) -> State:
        model = self.model
        stream, features = records_to_save(model.stream), records_to_save(model.features)
        lagged, own = model.columns.copy(), features.view(FEATURE)
        stream.view(STREAM)["verdict"] = 0
        own["least_change"] = own["least_share"] = lagged[:: self.stride] = lagged[1 :: self.stride] = 0
        return self._state() | {
            "fitted": self.fit and self.fit.get_state(self._merged_at),
            "stream": stream,
            "each_feature": features,
            "slots": records_to_save(model.cycles["slots"]) if model.timed else None,
            "lagged": lagged,
        }

    def _saved_model(self, state: State) -> Model:
        count = min(len(state["each_feature"]), len(self.sources))
        model = blank_model(count, self.stride, state["slots"] is not None)
        if model.timed:
            copy_records(saved_records(state["slots"], model.cycles["slots"]), model.cycles)
        self._set_marks(*state["marks"])
        width, seed = len(model.columns), self.rules.options.seed
        if state["fitted"]:
            self.fit = DetectorFit.from_state(state["fitted"], seed, width, self._merged_at)
        entries = self._saved_entries(state, COLUMNS + width).astype(np.float32)
        stream = saved_records(state["stream"], model.stream)
        stream[0]["inbox"]["waiting"] = len(entries)
        return model._replace(
            stream=stream,
            features=saved_records(state["each_feature"], model.features),
            columns=saved_array(state["lagged"], model.columns),
            entries=with_room(entries, 0, COLUMNS + width),
        )

    def _widened(self, model: Model, timed: bool) -> Model:
        if self.sources or timed:
            model = widened(model, len(self.sources), self.stride, timed)
            self.rules.apply(model.features, self.sources)
        return model

    def _attach(self, model: Model, **changes: Any) -> None:
        level_set = self.fit.level_set if self.fit else NO_LEVEL_SET
        model = model._replace(rules=self.rules.record, merged_at=self._merged_at, fit=level_set, **changes)
        stream = model.stream[0]
        stream["verdict"]["is_current"] = 0
        is_plain = len(model.features) == len(self.fields.names) and not self.fields.categorical
        self.handle, self.inbox = Handle(model, MODEL), stream["inbox"]
        self.layout = self.fields.layout if is_plain else None

    def _settle(self) -> None:
        """Begin again with an empty inbox, on the current fit."""
        model = self.model
        state = model.stream[0]["intake"]
        if state["trusting"]:
            state["trusting"] = state["evidence"] = 0
        rows = self._room(self.inbox, self._most_waiting())
        self._attach(model, entries=np.empty((rows, model.entries.shape[1]), np.float32))

    def _room(self, inbox: Any, most: int) -> int:
        """A young model soon fills its inbox. An old one, as in a fleet, takes room only as it needs it."""
        seen, waiting = int(inbox["seen"]), int(inbox["waiting"])
        more = int(inbox["refit_at"]) - seen + 1 if seen < _YOUNG else waiting // 2 + ROOM
        return min(waiting + max(more, 1), most)

    def _make_way_for_new_features(self) -> None:
        """Old rows lack a feature that has begun, or have it in other terms. New ones must outweigh them."""
        model, waiting = self.model, self.waiting
        model.stream[0]["crowd"] = np.count_nonzero(model.features["youth"])
        fresh = (model.features["seen"] == WARM_UP).repeat(self.stride)
        if len(waiting):
            waiting[:, COLUMNS:][:, fresh] = np.nan
        elif self.fit is None:  # A lone feature's views judge it well enough for longer.
            inbox = self.inbox
            inbox["refit_at"] = inbox["seen"] + _FIRST_FIT * (1 + self._has_one_column())
        if self.fit is None:
            return
        sample = self.fit.sample.copy()
        if not np.isnan(sample.offsets[stale := fresh[: len(sample.origin)]]).all():
            sample.offsets[stale] = np.nan
            self.fit = replace(self.fit, sample=sample)
            self.refit()
        self._learn_afresh(4 * _FIRST_FIT)

    def _learn_afresh(self, history: float) -> None:
        self.cap_history(history)
        inbox = self.inbox
        inbox["threshold"], inbox["refit_at"] = 0.0, inbox["seen"] + _FIRST_FIT

    def _chosen(self) -> Chosen:
        """Of each pair of columns, the distance from the forecast if that is of use, and else the value."""
        features, stride = self.model.features, self.stride
        order = [j for j in name_order(self.sources) if j < len(features)]
        followed = (features["followed"] * (self.rules.options.level is None)).tolist()
        columns = np.array(
            [j * stride + lag + bool(followed[j]) for j in order for lag in range(0, stride, 2)]
        )
        places = columns // stride
        return Chosen(columns, features["side"][places], features["total"]["resolution"][places])

    def _with_inbox(self, since: int, capacity: int) -> tuple[Sample, float]:
        entries, options = self.waiting, self.rules.options
        old, weights = self._faded(NOTED, entries)
        notes = {
            "weight": weights,
            "importance": entries[:, IMPORTANCE],
            "index": entries[:, INDEX],
            "role": roles_for(10.0 ** -entries[:, SCORE], options),
            "beta": -1.0,
        }
        merged, threshold = self._merged(old, notes, entries[:, COLUMNS:], options, capacity)
        merged["index"][:] -= since
        return merged, threshold

    def _capacity(self) -> int:
        """One column needs far fewer rows than many."""
        size = self.rules.options.reservoir_size
        return (
            min(size, max(int(size * tuning.LONE_SAMPLE), 192))
            if self._has_one_column() and self.rules.options.level is None
            else size
        )

    def _has_one_column(self) -> bool:
        return bool(self.model.stream[0]["crowd"] <= 1 and not self.fields.lags)

    def _most_waiting(self) -> int:
        return self._capacity() * (16 if self.rules.options.refit_every else 1)

    def _interval(self, history: float, phase: float) -> int:
        """Events until the next refit. `phase` is from 0 to 1, and keeps keys that began together apart."""
        if self.fit is None:
            return _FIRST_FIT
        if self.rules.options.refit_every:
            return self.rules.options.refit_every
        interval = tuning.REFIT_GROWTH * history
        if self._has_one_column():
            interval = max(tuning.LONE_GROWTH * history, min(tuning.EARLY_GROWTH * history, _YOUNG))
        return max(math.ceil(min(interval, self._half_life / 2.5) * (0.75 + phase / 2)), 16)
