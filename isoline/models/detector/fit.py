"""A finished fit: the sample it rests on, and how it is saved and laid out for scoring."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.detector.calibration import Calibration
from isoline.kernels.detector.level_set import Scorer
from isoline.kernels.sampling.geometry import WIDEST_KNEE, checked_geometry, place_rows
from isoline.kernels.svm.fourier import checked_series
from isoline.kernels.svm.gaussian import as_centres, stretch_for
from isoline.models.core.sample import Sample
from isoline.models.options import MAX_FREQUENCIES
from isoline.models.results import FitReport
from isoline.models.state import State, saved_array

# "index" counts events from the refit, so it is never above 0. A new row has a "beta" of -1.
NOTED = ("weight", "importance", "index", "role", "beta")


@dataclass(frozen=True, eq=False, slots=True)
class DetectorFit:
    """`constant` is the bandwidth's."""

    sample: Sample
    level_set: Scorer
    constant: float
    report: FitReport

    @property
    def nbytes(self) -> int:
        _, centres, series, calibration = self.level_set[:4]
        return sum(each.nbytes for each in (self.sample.table, centres, series.waves, calibration.knots))

    def get_state(self, merged_at: int) -> State:
        geometry, _, series, calibration, _, settle_above, log2_level = self.level_set
        return {
            "origin": self.sample.origin,
            "sample": self.sample.get_state() | {"index": self.sample["index"].astype(np.int64) + merged_at},
            "geometry": geometry._asdict(),
            "waves": series.waves,
            "bells": series.bells,
            "calibration": calibration._asdict(),
            "bars": np.array([settle_above, log2_level]),
            "constant": self.constant,
            "report": {name: getattr(self.report, name) for name in FitReport.__slots__},
        }

    @classmethod
    def from_state(cls, state: State, seed: int, width: int, merged_at: int) -> Self:
        """For rows of this `width`. Raises `ValueError` if the parts do not fit together."""
        rows = state["sample"] | {"index": state["sample"]["index"] - merged_at}
        sample, report = Sample.checked(state["origin"], rows, NOTED, width), FitReport(**state["report"])
        geometry = checked_geometry(**state["geometry"], width=len(sample.origin), knee=WIDEST_KNEE)
        stretch = stretch_for(report.sigma)
        series = checked_series(seed, len(geometry.columns), state["waves"], state["bells"], MAX_FREQUENCIES)
        centres = as_centres(
            *support_of(place_rows(sample.values, geometry, stretch), coefficients_of(sample))
        )
        knots, *numbers = Calibration(**state["calibration"])
        calibration = Calibration(
            saved_array(knots, np.empty((2, max(knots.shape[1], 2)))), *map(float, numbers)
        )
        level_set = Scorer(geometry, centres, series, calibration, stretch, *map(float, state["bars"]))
        return cls(sample, level_set, float(state["constant"]), report)


def coefficients_of(sample: Sample) -> Floats:
    """Each row's β, as a share of the largest."""
    beta = sample["beta"].astype(float)
    return beta / beta[beta.argmax()]


def support_of(points: Singles, coefficients: Floats) -> tuple[Singles, Floats]:
    """The points whose coefficient is not zero, with those coefficients."""
    rows = coefficients.nonzero()[0]
    return points.take(rows, axis=0), coefficients.take(rows)
