"""What the detector and the classifier share: the inbox, the fading of the past, and the merge."""

from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.compile.handle import Handle
from isoline.kernels.compile.random import uniform
from isoline.kernels.sampling.inbox import INDEX, WEIGHT
from isoline.kernels.svm.gaussian import LANES, aligned_zeros
from isoline.models.core.sample import Notes, Sample
from isoline.models.options import MAX_FEATURES, MAX_FREQUENCIES, MAX_RESERVOIR, KernelOptions
from isoline.models.state import State, saved_array

# Room for the sums and for two points. All models share it: a compiled call holds the interpreter's lock, and
# leaves nothing here that a later one needs.
SCRATCH = aligned_zeros(max(MAX_RESERVOIR, MAX_FREQUENCIES) + LANES)
VECTORS = np.zeros((2, 2 * MAX_FEATURES), np.float32)


class HasSample(Protocol):
    @property
    def sample(self) -> Sample: ...


Fit = TypeVar("Fit", bound=HasSample)
Parts = TypeVar("Parts")
Entries = TypeVar("Entries", Floats, Singles)


class KernelEngine(Generic[Fit, Parts]):
    """The handle holds the arrays that compiled code writes to, and it is replaced in one step.

    So whatever is interrupted, compiled code is left with arrays that fit together.
    """

    __slots__ = ("_born", "_fade", "_half_life", "_merged_at", "fit", "handle", "inbox", "revision")
    handle: Handle[Parts]
    inbox: Any  # The record INBOX, within the handle's arrays.

    def __init__(self, half_life: float) -> None:
        self.fit: Fit | None = None
        self.revision, self._half_life = 0, half_life
        self._born = self._merged_at = 0  # The counts at the last restart and the last refit.
        self._fade = 1.0  # A factor on the sample's weights, due at the next refit.

    @property
    def waiting(self) -> np.ndarray:
        """The entries in use."""
        return self.handle.parts.entries[: max(self.inbox["waiting"], 0)]  # type: ignore[attr-defined]

    def history(self, up_to: float = np.inf) -> float:
        """The weight of all that has been learned; of the inbox, only `up_to` that event."""
        weight = self._fade * float(self.fit.sample["weight"].sum()) if self.fit else 0.0
        if len(entries := self.waiting):
            weight += float(entries[entries[:, INDEX] <= up_to - self._merged_at, WEIGHT].sum())
        return weight

    def cap_history(self, weight: float, up_to: float = np.inf) -> None:
        """The one way to forget: scale down the past, so that it weighs no more than `weight`."""
        factor, entries = weight / max(self.history(up_to), weight, 1e-300), self.waiting
        self._fade *= factor
        entries[entries[:, INDEX] <= up_to - self._merged_at, WEIGHT] *= factor

    def _faded(self, names: tuple[str, ...], entries: np.ndarray) -> tuple[Sample, np.ndarray]:
        """A copy of the sample, which notes these `names`, and the entries' weights, as they count now."""
        since = int(self.inbox["seen"]) - self._merged_at
        sample = self.fit.sample.copy() if self.fit else Sample.empty(names)
        sample["weight"][:] *= self._fade * 0.5 ** (since / self._half_life)
        return sample, entries[:, WEIGHT] * np.exp2((entries[:, INDEX] - since) / self._half_life)

    def _merged(
        self, old: Sample, notes: Notes, values: np.ndarray, options: KernelOptions, capacity: int
    ) -> tuple[Sample, float]:
        return old.merged(notes, values, capacity, uniform(options.seed ^ 2, int(self.inbox["seen"])))

    def _adopt(self, fit: Fit | None, threshold: float) -> None:
        inbox = self.inbox
        seen = int(inbox["seen"])
        self.fit, self._merged_at, self._fade, self.revision = fit, seen, 1.0, self.revision + 1
        inbox["waiting"], inbox["threshold"] = 0, threshold

    def _state(self) -> State:
        inbox = self.waiting.T.astype(float, order="C")  # Column by column compresses better.
        inbox[INDEX] += self._merged_at
        return {"marks": [self.revision, self._born, self._merged_at, self._fade], "inbox": inbox}

    def _saved_entries(self, state: State, columns: int) -> Floats:
        entries = saved_array(state["inbox"].T, np.empty((state["inbox"].shape[1], columns)))
        entries[:, INDEX] -= self._merged_at
        return entries

    def _set_marks(self, revision: int, born: int, merged_at: int, fade: float = 1.0) -> None:
        self.revision, self._born, self._merged_at, self._fade = (
            int(revision),
            int(born),
            int(merged_at),
            float(fade),
        )


def with_room(entries: Entries, rows: int, columns: int) -> Entries:
    """A copy of the entries with at least this shape. New columns are gaps."""
    larger = np.full((max(rows, len(entries) + 1), columns), np.nan, entries.dtype)
    larger[: len(entries), : entries.shape[1]] = entries
    return larger
