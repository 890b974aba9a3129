"""The life of a reference: sampled, learned, tested against, grown, and renewed after a drift."""

import math
from collections.abc import Iterable

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.drift.sketch import BLOCK
from isoline.models.core.features import Features
from isoline.models.drift.reference import Comparison, Reference
from isoline.models.state import State

LEAST_REFERENCE = 200  # Events; fewer say too little about their dependence.
SAMPLE = 512  # Events kept to fit the scaling.

_PINNED_SAMPLE = 32768
_MEMORY_WINDOWS = 32
_YOUNG_WINDOWS = 3
_CAUTION_RISE, _CAUTION_FALL, _MOST_CAUTION = 3.0, 0.95, 9.0


class Judge:
    """Takes a window's rows in whole blocks, and is told when the window ends."""

    _SAVED = ("pinned", "revision", "usual", "unlearned", "age", "caution", "flagged")

    def __init__(self, features: Features, rate: float, seed: int) -> None:
        self._features, self._rate, self._seed = features, rate, seed
        self.reference: Reference | None = None
        self._sample = np.empty((0, 0))
        self.pinned = False
        self.revision = 0
        self.usual = float(SAMPLE)  # events in a window
        self.unlearned = 1  # windows that must still end before tests begin
        self.age = _YOUNG_WINDOWS  # windows since the last verdict
        self.caution = 1.0  # a factor on the null's variances
        self.flagged = False  # the last window differed from the pinned reference

    def add(self, values: Floats) -> tuple[int, Comparison | None]:
        """Take the first rows of `values`. Returns how many, and the change that they ended on, if any."""
        if self.reference is None:
            values = values[: math.ceil((SAMPLE - len(self._sample)) / BLOCK) * BLOCK]
            self._sample = np.concatenate([widened(self._sample, values.shape[1]), _usable(values)])
            if len(self._sample) >= SAMPLE:
                self._fit()
            return len(values), None
        rate = 0.0 if self.unlearned or self.flagged else self._rate
        return self.reference.add(values, rate, self.usual, self.caution)

    def close(self, change: Comparison | None = None) -> Comparison | None:
        """End the window, on the `change` that its last block showed, if any.

        Returns its comparison, or None if it was learned or is too small and stays open.
        """
        if self.reference is None and len(self._sample) >= LEAST_REFERENCE:
            self._fit()
        reference = self.reference
        if reference is None:
            self.unlearned = 1
            return None
        if change is None and reference.open_events < BLOCK:
            return None
        if self.unlearned:
            self.unlearned -= 1
            self.usual = float(reference.open_events)
            self._absorb(reference)
            return None
        comparison = reference.compare(self._rate, self.caution)
        if change is not None and change.p_value < comparison.p_value:
            comparison = change
        self.usual = float(reference.open_events)
        self.settle(reference, comparison.p_value)
        return comparison

    def settle(self, reference: Reference, p_value: float) -> None:
        """Act on the verdict for the open window, and open the next."""
        drift = p_value < self._rate
        if self.pinned:
            self.flagged = drift
            reference.discard()
        elif drift:
            if self.age < _YOUNG_WINDOWS:
                # A stream that outruns one new reference after another wanders more slowly than they saw.
                self.caution = min(self.caution * _CAUTION_RISE, _MOST_CAUTION)
            self.age = 0
            self._renew()
        elif reference.open_strangers > reference.open_events / 50:
            self._renew()
        else:
            self.age += 1
            self.caution = max(self.caution * _CAUTION_FALL, 1.0)
            # The window may end with the start of a change, which would hide the rest if it were learned.
            self._absorb(reference, hold=True)

    def pin(self, values: Floats, ends: Iterable[int]) -> None:
        """Make `values`, in windows that stop at `ends`, the reference for good."""
        usable = _usable(values)
        if len(usable) < LEAST_REFERENCE:
            raise ValueError(f"a reference needs {LEAST_REFERENCE} rows with a value, not {len(usable)}")
        sample = usable[:: len(usable) // _PINNED_SAMPLE + 1]
        self.reference = reference = Reference.scaled_to(sample, self._features.columns, self._seed)
        sizes = []
        for window in np.split(values, list(ends)):
            reference.add(window)
            if reference.open_events:
                sizes.append(reference.open_events)
                reference.absorb(float(len(values)))
        reference.forget_recent()
        self._sample = np.empty((0, 0))
        self.pinned, self.flagged = True, False
        self.usual, self.unlearned, self.caution = float(max(*sizes, BLOCK)), 0, 1.0
        self.revision += 1

    def _fit(self) -> None:
        sample, self._sample = self._sample, np.empty((0, 0))
        self.reference = Reference.scaled_to(sample, self._features.columns, self._seed)
        self.reference.add(sample)
        self.revision += 1

    def _absorb(self, reference: Reference, hold: bool = False) -> None:
        reference.absorb(_MEMORY_WINDOWS * max(self.usual, float(SAMPLE)), hold)
        self.revision += 1

    def _renew(self) -> None:
        self.reference = None
        self.unlearned = 1
        self.revision += 1

    def get_state(self) -> State:
        state = {name: getattr(self, name) for name in self._SAVED}
        if self.reference is None:
            return state | {"fitted": {}, "sample": self._sample}
        return state | {"fitted": self.reference.fitted_state(), "open": self.reference.open_state()}

    def set_state(self, state: State) -> None:
        for name in self._SAVED:
            setattr(self, name, state[name])
        if "open" in state:
            self.reference = Reference.restore(state["fitted"], state["open"], self._seed)
        else:
            self._sample = state["sample"]


def _usable(values: Floats) -> Floats:
    """The rows that have a value, with NaN for infinities."""
    finite = np.isfinite(values)
    return values if finite.all() and values.size else np.where(finite, values, np.nan)[finite.any(axis=1)]


def widened(values: Floats, width: int) -> Floats:
    """`values` with gaps for the features that have appeared since."""
    if values.shape[1] == width:
        return values
    wide = np.full((len(values), width), np.nan)
    wide[:, : values.shape[1]] = values
    return wide
