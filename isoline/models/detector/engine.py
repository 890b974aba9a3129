"""The detector's running state, and the rare work that the compiled loop hands back to Python."""

import math
import warnings
from typing import Any

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.detector import intake, tuning
from isoline.kernels.detector.feature import FEATURE, SIGHT
from isoline.kernels.detector.intake import COLUMNS, IMPORTANCE, SCORE
from isoline.kernels.detector.layout import CYCLES, MODEL, NO_CYCLES, STREAM, Model
from isoline.kernels.detector.level_set import NO_LEVEL_SET
from isoline.kernels.sampling.geometry import SIDE
from isoline.kernels.sampling.inbox import INDEX
from isoline.models.core.engine import KernelEngine, with_room
from isoline.models.core.fields import FieldReader
from isoline.models.core.sample import Columns
from isoline.models.detector.fit import DetectorFit
from isoline.models.detector.refit import refit, roles_for
from isoline.models.detector.rules import Rules
from isoline.models.detector.space import Chosen
from isoline.models.options import WARM_UP
from isoline.models.state import State, records_to_save, saved_array, saved_records

_FIRST_FIT = 64  # Events. A new feature or a new normal waits as long for its own.
_YOUNG = 4096  # Events.
_ROOM = 16  # The inbox grows by so many entries at least.
_NOTHING = Model(
    *(np.zeros(0, STREAM), np.zeros(0), np.zeros(0, FEATURE), np.zeros(0, SIGHT), NO_CYCLES, False),
    *(np.zeros(0), np.zeros(0), np.zeros((0, COLUMNS)), NO_LEVEL_SET),
)


class DetectorEngine(KernelEngine[DetectorFit, Model]):
    """Its features are each categorical field's rarity, and then the numeric ones."""

    __slots__ = ("fields", "layout", "rules")

    def __init__(self, rules: Rules, fields: FieldReader, state: State | None = None) -> None:
        super().__init__(rules.options.half_life or tuning.HALF_LIFE)
        self.rules, self.fields = rules, fields
        model = _NOTHING._replace(stream=np.zeros(1, STREAM))
        model.stream["inbox"]["refit_at"] = _FIRST_FIT
        self._attach(self._widened(model if state is None else self._saved_model(state), False))
        self._refit_if_sides_changed()

    @property
    def model(self) -> Model:
        return self.handle.parts

    @property
    def inbox(self) -> Any:
        return self.handle.parts.stream[0]["inbox"]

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
            if (geometry.axes[:, SIDE] != self.model.features["side"][geometry.columns // self.stride]).any():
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
        waiting = self.waiting
        if inbox["seen"] >= inbox["refit_at"] or len(waiting) >= self._most_waiting():
            self.refit()
        elif not 0 <= inbox["waiting"] < len(self.model.entries):
            inbox["waiting"] = len(waiting)
            rows = min(len(waiting) * (8 if inbox["seen"] < _YOUNG else 3) // 2 + _ROOM, self._most_waiting())
            self._attach(self.model._replace(entries=with_room(waiting, rows, waiting.shape[1])))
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
            self.fit, self.inbox["waiting"] = None, len(entries)
            self._attach(model._replace(entries=with_room(entries, 0, entries.shape[1])))
        elif self.fit:
            self.fit = self.fit.with_columns(index=self.fit.sample["index"] + shift)
        self.waiting[:, INDEX] += shift * (entries is None)
        if self.fit or len(self.waiting) >= _FIRST_FIT // 2:
            self.refit()

    def refit(self) -> None:
        options, seen = self.rules.options, int(self.inbox["seen"])
        old, weights = self._faded()
        fit, threshold, phase = self.fit, float(self.inbox["threshold"]), 0.5
        if len(old) or len(weights):
            merged, threshold = self._merged(old, self._new_rows(weights), options, self._capacity())
            if self.fit is None and (unknown := self.rules.named - set(self.sources)):
                warnings.warn(
                    f"direction or min_change names no feature seen so far: {unknown}", stacklevel=2
                )
            constant = self.fit.constant if self.fit else None
            fit, phase = refit(
                merged, self._chosen(), self.rules, self._capacity(), seen - self._born, constant
            )
        self._adopt(fit, threshold if fit else 0.0)
        self.inbox["refit_at"] = seen + self._interval(phase)
        self._settle()

    def get_state(self) -> State:
        model = self.model
        stream, features = model.stream.copy(), model.features.copy()
        stream["verdict"] = features["least_change"] = features["least_share"] = 0
        return self._state() | {
            "stream": records_to_save(stream),
            "each_feature": records_to_save(features),
            "slots": records_to_save(model.cycles["slots"]) if model.timed else None,
            "lagged": np.where(np.arange(len(model.columns)) % self.stride < 2, 0.0, model.columns),
        }

    def _saved_model(self, state: State) -> Model:
        count = min(len(state["each_feature"]), len(self.sources))
        model = self._widened(_NOTHING, state["slots"] is not None, count)
        if model.timed:
            model.cycles["slots"] = saved_records(state["slots"], model.cycles["slots"])
        self._set_marks(*state["marks"])
        width, seed = len(model.columns), self.rules.options.seed
        self.fit = DetectorFit.from_state(state["fitted"], seed, width) if state["fitted"] else None
        entries = saved_array(state["inbox"].T, np.empty((state["inbox"].shape[1], COLUMNS + width)))
        stream = saved_records(state["stream"], np.zeros(1, STREAM))
        stream["inbox"]["waiting"] = len(entries)
        return model._replace(
            stream=stream,
            features=saved_records(state["each_feature"], model.features),
            columns=saved_array(state["lagged"], model.columns),
            entries=with_room(entries, 0, COLUMNS + width),
        )

    def _widened(self, model: Model, timed: bool, count: int | None = None) -> Model:
        count, timed = len(self.sources) if count is None else count, timed or model.timed
        if count > len(model.features) or timed != model.timed:
            features, columns = np.zeros(count, FEATURE), np.full(count * self.stride, np.nan)
            cycles = np.zeros(count, CYCLES) if timed else NO_CYCLES
            features[: len(model.features)], columns[: len(model.columns)] = model.features, model.columns
            if model.timed:
                cycles[: len(model.cycles)] = model.cycles
            waiting = model.entries[: model.stream["inbox"]["waiting"].sum()]
            entries = with_room(waiting, _ROOM, COLUMNS + len(columns))
            model = model._replace(
                features=features, sights=np.zeros(count, SIGHT), cycles=cycles, timed=timed
            )
            model = model._replace(last=np.zeros(count), columns=columns, entries=entries)
        self.rules.apply(model.features, self.sources)
        return model

    def _attach(self, model: Model) -> None:
        model.stream["verdict"]["is_current"] = 0
        level_set = self.fit.level_set if self.fit else NO_LEVEL_SET
        is_plain = len(model.features) == len(self.fields.names) and not self.fields.categorical
        self._hold(model._replace(rules=self.rules.record, fit=level_set), MODEL)
        self.layout = self.fields.layout if is_plain else None

    def _settle(self) -> None:
        """Begin again with an empty inbox, on the current fit."""
        model = self.model
        state = model.stream["intake"]
        if state["trusting"]:
            state["trusting"] = state["evidence"] = 0
        # A young model soon fills its inbox. An old one, as in a fleet, takes room only as it needs it.
        inbox = self.inbox
        rows = inbox["refit_at"] - inbox["seen"] + 1 if inbox["seen"] < _YOUNG else _ROOM
        entries = np.empty((max(min(rows, self._most_waiting()), 1), model.entries.shape[1]))
        self._attach(model._replace(entries=entries))

    def _make_way_for_new_features(self) -> None:
        """Old rows lack a feature that has begun, or have it in other terms. New ones must outweigh them."""
        self.model.stream["crowd"] = np.count_nonzero(self.model.features["youth"])
        fresh = np.repeat(self.model.features["seen"] == WARM_UP, self.stride)
        self.waiting[:, COLUMNS:][:, fresh] = np.nan
        if self.fit is None:
            if not len(self.waiting):  # A lone feature's views judge it well enough for longer.
                self.inbox["refit_at"] = self.inbox["seen"] + _FIRST_FIT * (1 + self._has_one_column())
            return
        values = self.fit.sample["values"]
        if not np.isnan(values[:, stale := fresh[: values.shape[1]]]).all():
            self.fit = self.fit.with_columns(values=np.where(stale, np.float32(np.nan), values))
            self.refit()
        self._learn_afresh(4 * _FIRST_FIT)

    def _learn_afresh(self, history: float) -> None:
        self.cap_history(history)
        inbox = self.inbox
        inbox["threshold"], inbox["refit_at"] = 0.0, inbox["seen"] + _FIRST_FIT

    def _chosen(self) -> Chosen:
        """Of each pair of columns, the distance from the forecast if that is of use, and else the value."""
        features, names, stride = self.model.features, [*map(str, self.sources)], self.stride
        order = np.array(sorted(range(len(features)), key=names.__getitem__)).repeat(stride // 2)
        followed = features["followed"][order] * (self.rules.options.level is None) != 0
        columns = order * stride + np.arange(len(order)) % (stride // 2) * 2 + followed
        return Chosen(columns, features["side"][order], features["total"]["resolution"][order])

    def _new_rows(self, weights: Floats) -> Columns:
        entries = self.waiting
        return {
            "index": entries[:, INDEX].astype(np.int64),
            "weight": weights,
            "importance": entries[:, IMPORTANCE].astype(np.float32),
            "values": entries[:, COLUMNS:].astype(np.float32),
            "role": roles_for(10.0 ** -entries[:, SCORE], self.rules.options),
            "beta": np.full(len(entries), -1, np.float32),
        }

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

    def _interval(self, phase: float) -> int:
        """Events until the next refit. `phase` is from 0 to 1, and keeps keys that began together apart."""
        if self.fit is None:
            return _FIRST_FIT
        if self.rules.options.refit_every:
            return self.rules.options.refit_every
        history = self.history()
        interval = tuning.REFIT_GROWTH * history
        if self._has_one_column():
            interval = max(interval, min(tuning.EARLY_GROWTH * history, _YOUNG / 2))
        elif history > 2 * _YOUNG:
            interval = tuning.LATE_GROWTH * history
        return max(math.ceil(min(interval, self._half_life / 2.5) * (0.75 + phase / 2)), 16)
