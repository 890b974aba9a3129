"""What the detector and the classifier share: the inbox, the fading of the past, and the merge."""

from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.handle import Handle, HandleKind
from isoline.kernels.compile.random import uniform
from isoline.kernels.sampling.inbox import INDEX, WEIGHT
from isoline.kernels.svm.gaussian import LANES, aligned_zeros
from isoline.models.core.sample import Columns, Sample
from isoline.models.options import MAX_FEATURES, MAX_FREQUENCIES, MAX_RESERVOIR, KernelOptions
from isoline.models.state import State

# Room for the sums and for two points. All models share it: a compiled call holds the interpreter's lock, and
# leaves nothing here that a later one needs.
SCRATCH = aligned_zeros(max(MAX_RESERVOIR, MAX_FREQUENCIES) + LANES)
VECTORS = np.zeros((2, 2 * MAX_FEATURES), np.float32)


class HasSample(Protocol):
    @property
    def sample(self) -> Sample: ...

    def get_state(self) -> State: ...


Fit = TypeVar("Fit", bound=HasSample)
Parts = TypeVar("Parts")


class KernelEngine(Generic[Fit, Parts]):
    """Only the handle holds the arrays that compiled code writes to, and it is replaced in one step.

    So whatever is interrupted, compiled code is left with arrays that fit together.
    """

    __slots__ = (
        "_born",
        "_fade",
        "_half_life",
        "_merged_at",
        "address",
        "event",
        "fit",
        "handle",
        "plain_row",
        "revision",
    )
    handle: Handle[Parts]
    # For one event at a time: what is bound to the handle, if anything, and the `address` to call with.
    # `plain_row` is the buffer that it reads, if filling that is all there is to do.
    event: Any
    address: int
    plain_row: Floats | None

    def __init__(self, half_life: float) -> None:
        self.fit: Fit | None = None
        self.revision, self._half_life = 0, half_life
        self._born = self._merged_at = 0  # The counts at the last restart and the last refit.
        self._fade = 1.0  # A factor on the sample's weights, due at the next refit.

    @property
    def inbox(self) -> Any:
        """The record INBOX."""
        raise NotImplementedError

    @property
    def waiting(self) -> Floats:
        """The entries in use."""
        return self.handle.parts.entries[: max(self.inbox["waiting"], 0)]  # type: ignore[attr-defined]

    def history(self, up_to: float = np.inf) -> float:
        """The weight of all that has been learned; of the inbox, only `up_to` that event."""
        fitted, entries = float(self.fit.sample["weight"].sum()) if self.fit else 0.0, self.waiting
        return self._fade * fitted + float(entries[:, WEIGHT] @ (entries[:, INDEX] <= up_to))

    def cap_history(self, weight: float, up_to: float = np.inf) -> None:
        """The one way to forget: scale down the past, so that it weighs no more than `weight`."""
        factor, entries = weight / max(self.history(up_to), weight, 1e-300), self.waiting
        self._fade *= factor
        entries[entries[:, INDEX] <= up_to, WEIGHT] *= factor

    def _faded(self) -> tuple[Sample, Floats]:
        """The sample and the inbox's weights, as they count now."""
        seen, entries = int(self.inbox["seen"]), self.waiting
        weights = entries[:, WEIGHT] * 0.5 ** ((seen - entries[:, INDEX]) / self._half_life)
        if self.fit is None:
            return Sample.empty(), weights
        fade = self._fade * 0.5 ** ((seen - self._merged_at) / self._half_life)
        return self.fit.sample.with_columns(weight=self.fit.sample["weight"] * fade), weights

    def _merged(
        self, old: Sample, new: Columns, options: KernelOptions, capacity: int
    ) -> tuple[Sample, float]:
        return old.merged(new, capacity, uniform(options.seed ^ 2, int(self.inbox["seen"])))

    def _adopt(self, fit: Fit | None, threshold: float) -> None:
        inbox = self.inbox
        seen = int(inbox["seen"])
        self.fit, self._merged_at, self._fade, self.revision = fit, seen, 1.0, self.revision + 1
        inbox["waiting"], inbox["threshold"] = 0, threshold

    def _hold(self, parts: Parts, kind: HandleKind) -> None:
        handle = Handle(parts, kind)
        self.event, self.plain_row, self.handle = None, None, handle

    def _state(self) -> State:
        return {
            "fitted": self.fit and self.fit.get_state(),
            "marks": [self.revision, self._born, self._merged_at, self._fade],
            "inbox": self.waiting.T.copy(),  # Column by column compresses better.
        }

    def _set_marks(self, revision: int, born: int, merged_at: int, fade: float = 1.0) -> None:
        self.revision, self._born, self._merged_at, self._fade = (
            int(revision),
            int(born),
            int(merged_at),
            float(fade),
        )


def with_room(entries: Floats, rows: int, columns: int) -> Floats:
    """A copy of the entries with at least this shape. New columns are gaps."""
    larger = np.full((max(rows, len(entries) + 1), columns), np.nan)
    larger[: len(entries), : entries.shape[1]] = entries
    return larger
