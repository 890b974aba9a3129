"""The detector's running state, and the rare work that the compiled loop hands back to Python."""

import math
import warnings
import weakref
from collections.abc import Callable
from functools import cached_property

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.handle import new_handle
from isoline.kernels.compile.jit import bind
from isoline.kernels.compile.random import uniform
from isoline.kernels.detector import learning
from isoline.kernels.detector.baseline import GAIN, LEVEL, SEEN, TRACKS, no_guards, replay
from isoline.kernels.detector.learning import INDEX, SCORE, VALUES, WEIGHT
from isoline.kernels.detector.scoring import NO_LEVEL_SET
from isoline.kernels.detector.stream import Workspace, attach, step_many
from isoline.kernels.svm.gaussian import aligned_zeros
from isoline.models.core.features import Features
from isoline.models.core.sample import Columns, Sample
from isoline.models.detector.fit import Fit
from isoline.models.detector.refit import gate_score, refit, roles_for
from isoline.models.options import WARM_UP, DetectorOptions
from isoline.models.state import State

_NEVER = 2**62
_MOST_HELD = 320
_GROWTH = 1.3  # While the reservoir fills, refit each time the count has grown by this factor.
_TURNOVER = 1 / 3  # After that, when this share of a reservoir has been admitted.
_SIDES = {"up": 1.0, "down": -1.0, None: 0.0}


class DetectorEngine:
    """Owns the arrays that compiled code reaches through the handle. After replacing one, call `prepare`."""

    def __init__(self, options: DetectorOptions, features: Features, state: State | None = None) -> None:
        self._options, self._features = options, features
        self._half_life = options.half_life or max(20_000, 100 / options.alarm_rate)
        rules = (options.seed, gate_score(options), -math.log10(options.alarm_rate))
        self._rules, self._counters = np.array([rules], learning.RULES), np.zeros(1, learning.COUNTERS)
        self.now, self.handle = self._counters[0], new_handle()
        self.fit: Fit | None = None
        self.ready, self.revision = False, 0
        self._born = self._merged_at = 0  # The counts at the last restart and the last refit.
        self._accepted_at = -_NEVER
        # The first events have no proper baseline or lags. They leave the sample once it can spare them.
        self._settling = round(2 / GAIN) + options.lags
        self._fade = 1.0  # A factor on the sample's weights, due at the next refit.
        self._tracks, self._inbox, self._held = (
            np.zeros((TRACKS, 0)),
            np.zeros((0, VALUES)),
            np.zeros((0, VALUES)),
        )
        if state is None:
            self._warm_up()
        else:
            self._set_state(state)
        self.prepare()
        features.on_widen = weakref.WeakMethod(self.prepare)

    @property
    def baseline(self) -> Floats:
        return self._tracks[LEVEL]

    def serve(self, request: float) -> bool:
        """Do what `learning.learn` asked for. Returns whether there is a new fit."""
        revision = self.revision
        try:
            if request == learning.NEW_FEATURE:
                self._make_way_for_new_feature()
            if learning.accept_due(self.now):
                self._accept()
            elif learning.refit_due(self.now):
                self._refit()
        finally:  # Even after a Ctrl-C, the compiled code must not be left with a full buffer.
            self.prepare()
        return self.revision != revision

    def restart(self) -> None:
        """Forget the old regime. The new one starts from the run being held, if there is one."""
        self._fade, self._born = 0.0, int(self.now["seen"] - self.now["run_length"])
        self.now["inbox"] = 0
        self._release(int(self.now["run_start"]))
        self._inbox[:, WEIGHT] = 1.0  # They are all that is known of the new regime, not a sample of more.
        self._warm_up()
        if self.now["inbox"] >= WARM_UP:
            self._refit()
        self.prepare()

    def prepare(self) -> None:
        """Give the buffers the features' width and room to go on, and point the handle at them."""
        now, self.width = self.now, self._features.width
        if now["held"] >= _MOST_HELD:
            dropped = _MOST_HELD // 4
            self._held = self._held[dropped:]
            now["held"], now["run_start"] = now["held"] - dropped, max(now["run_start"] - dropped, 0)
        inbox, held = int(now["inbox"]), int(now["held"])
        room = 64 + inbox // 8
        self._inbox = self._resized(self._inbox[:inbox], inbox + held - int(now["run_start"]) + room)
        self._held = self._resized(self._held[:held], min(2 * held + 24, _MOST_HELD))
        if self._tracks.shape[1] < self.width:
            self._tracks = np.pad(self._tracks, [(0, 0), (0, self.width - self._tracks.shape[1])])
        self.level_set, guards = NO_LEVEL_SET, no_guards(self.width)
        if self.fit and self.ready:
            self.level_set = self.fit.level_set
            guards[:, : self.fit.guards.shape[1]] = self.fit.guards
        scratch = aligned_zeros(max(self.level_set.centres.shape[1], self.level_set.series.waves.shape[1]))
        vectors, last = np.zeros((2, self.width), np.float32), np.full(self.width + 2, -1.0)
        self.work = Workspace(scratch, vectors, self._features.row, last)
        self._memory = learning.Memory(
            self._counters, self._rules, self._tracks, guards, self._inbox, self._held
        )
        bind(attach, self.handle, (self.level_set, self._memory, self.work), rest=())()

    def get_state(self) -> State:
        return {
            "fitted": self.fit and self.fit.get_state(),
            "counters": dict(zip(learning.COUNTERS.names or (), self.now.tolist(), strict=True)),
            "marks": [self.ready, self.revision, self._born, self._merged_at, self._accepted_at, self._fade],
            "tracks": self._tracks.copy(),
            # Column by column compresses better.
            "inbox": self._inbox[: self.now["inbox"]].T.copy(),
            "held": self._held[: self.now["held"]].T.copy(),
        }

    def _set_state(self, state: State) -> None:
        self.fit = state["fitted"] and Fit.from_state(state["fitted"], self._options.seed)
        self._counters[0] = tuple(state["counters"][name] for name in learning.COUNTERS.names or ())
        self.ready, self.revision, self._born, self._merged_at, self._accepted_at, self._fade = state["marks"]
        self._tracks, self._inbox, self._held = state["tracks"].copy(), state["inbox"].T, state["held"].T

    @cached_property
    def many(self) -> Callable[..., tuple[int, int, int]]:
        """`step_many`, bound and so compiled on first use."""
        rows = np.empty((0, 0))
        return bind(step_many, self.handle, rest=(rows, 0, True, np.empty(0), np.empty(0, np.int8), rows))

    def _resized(self, entries: Floats, rows: int) -> Floats:
        resized = np.full((rows, VALUES + 2 * self.width), np.nan)
        width, gaps = (entries.shape[1] - VALUES) // 2, VALUES + self.width
        resized[: len(entries), : VALUES + width] = entries[:, : VALUES + width]
        resized[: len(entries), gaps : gaps + width] = entries[:, VALUES + width :]
        return resized

    def _warm_up(self) -> None:
        self.ready = False
        self.now["threshold"] = self.now["alarms"] = 0
        self.now["refit_at"] = self.now["seen"] + WARM_UP - self.now["inbox"]
        self.now["inbox_limit"] = self.now["alarm_limit"] = self.now["patience"] = _NEVER

    def _make_way_for_new_feature(self) -> None:
        """Old rows lack the feature, so they must soon be outweighed by rows that have it."""
        self._cap_history(4 * WARM_UP)
        self.now["threshold"] = 0
        self.now["refit_at"] = min(self.now["refit_at"], self.now["seen"] + WARM_UP)

    def _history(self) -> float:
        """The weight of all that has been learned."""
        fitted = float(self.fit.sample["weight"].sum()) if self.fit else 0.0
        return self._fade * fitted + float(self._inbox[: self.now["inbox"], WEIGHT].sum())

    def _cap_history(self, weight: float) -> None:
        factor = weight / max(self._history(), weight) if weight else 1.0
        self._fade *= factor
        self._inbox[: self.now["inbox"], WEIGHT] *= factor

    def _accept(self) -> None:
        """Make the held events normal: alone after one lasting change, beside the rest if they recur."""
        seen = int(self.now["seen"])
        lasting = self.now["run_gross"] >= (self._options.accept_after or 0) / 4
        if not lasting or seen - self._accepted_at < self._half_life:
            self._cap_history(3 * float(self._held[: self.now["held"], WEIGHT].sum()))
            self._release(0)
            self._refit()
        else:
            self.restart()
        if lasting:
            self._accepted_at = seen

    def _release(self, first: int) -> None:
        """Move the held entries from `first` on to the inbox, as ordinary events, and end the hold."""
        now, entries = self.now, self._held[first : self.now["held"]].copy()
        self._replay_baseline(entries)  # It stood still while they were held.
        entries[:, SCORE] = 0.0
        self._inbox = np.concatenate([self._inbox[: now["inbox"]], entries])
        now["inbox"] = len(self._inbox)
        for name in ("held", "run_start", "run_length", "run_gross", "evidence", "pressure"):
            now[name] = 0

    def _replay_baseline(self, entries: Floats) -> None:
        if len(entries):
            values = np.ascontiguousarray(entries[:, VALUES : VALUES + self.width])
            entries[:, VALUES + self.width :], tracks = replay(values, entries[:, WEIGHT])
            self._tracks[:SEEN] = np.where(tracks[SEEN] > 0, tracks[:SEEN], self._tracks[:SEEN])

    def _refit(self) -> None:
        now, options, seen = self.now, self._options, int(self.now["seen"])
        if now["inbox"]:
            if not self.ready:  # With no fit to guard it, the baseline followed any glitch.
                self._replay_baseline(self._inbox[: now["inbox"]])
            elif now["alarms"] >= now["alarm_limit"]:  # The past is out of date.
                self._cap_history(max(self._history() / 4, 2 / options.alarm_rate))
            sample = self.fit.sample if self.fit else Sample.empty()
            fade: np.ndarray | float = self._fade * 0.5 ** ((seen - self._merged_at) / self._half_life)
            if len(sample) and seen > 16 * self._settling:
                fade = fade * (sample["index"] > self._settling)
            draw = uniform(options.seed ^ 2, seen)
            merged, threshold = sample.merged(self._inbox_columns(), fade, options.reservoir_size, draw)
            names, sources = self._features.columns, self._features.sources
            columns = np.array(sorted(range(self.width), key=names.__getitem__), np.int64)
            sides = np.array([_SIDES[(options.direction or {}).get(sources[j])] for j in columns])
            if self.fit is None and (unknown := set(options.direction or ()) - set(sources)):
                warnings.warn(f"direction names no feature seen so far: {unknown}", stacklevel=2)
            constant = self.fit.constant if self.fit and self._fade else None
            fit = refit(merged, columns, sides, options, seen - self._born, constant)
            if fit is None:
                now["refit_at"], now["inbox"] = seen + WARM_UP, 0
                return
            self.fit, self.ready, self._merged_at, self._fade = fit, True, seen, 1.0
            self.revision += 1
            now["threshold"], now["inbox"], now["alarms"] = threshold, 0, 0
        self._schedule_refit()

    def _inbox_columns(self) -> Columns:
        entries, rules = self._inbox[: self.now["inbox"]], self._rules[0]
        scores = entries[:, SCORE]
        decay = 0.5 ** ((self.now["seen"] - entries[:, INDEX]) / self._half_life)
        return {
            "index": entries[:, INDEX].astype(np.int64),
            "weight": entries[:, WEIGHT] * decay,
            "importance": learning.importances(scores, rules["gate"], rules["alarm_score"]),
            "values": entries[:, VALUES : VALUES + self.width],
            "gaps": entries[:, VALUES + self.width :].astype(np.float32),
            "role": roles_for(10.0**-scores, self._options),
            "beta": np.full(len(entries), -1, np.float32),
        }

    def _schedule_refit(self) -> None:
        now, options = self.now, self._options
        age = int(now["seen"]) - self._born
        # A young model has no standing to hold out for longer than it has lived.
        now["patience"] = min(options.accept_after, age) if options.accept_after else _NEVER
        if options.refit_every:
            now["refit_at"] = now["seen"] + options.refit_every
            now["inbox_limit"] = 16 * options.reservoir_size  # Only to bound the memory.
            return
        interval = math.ceil(min((_GROWTH - 1) * age, self._half_life / 4))
        now["refit_at"] = now["seen"] + max(interval, 8)
        now["inbox_limit"] = math.ceil(_TURNOVER * options.reservoir_size)
        # Far more alarms than asked for mean that the fit is out of date.
        now["alarm_limit"] = 16 + 3 * options.alarm_rate * interval
