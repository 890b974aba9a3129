"""A finished fit: the sample it rests on, and how it is saved and laid out for scoring."""

from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from isoline.kernels.arrays import Singles
from isoline.kernels.detector.calibration import Calibration
from isoline.kernels.detector.level_set import Scorer
from isoline.kernels.sampling.geometry import checked_geometry, place_rows
from isoline.kernels.svm.fourier import checked_series
from isoline.kernels.svm.gaussian import as_centres, stretch_for
from isoline.models.core.sample import Sample
from isoline.models.options import MAX_FREQUENCIES
from isoline.models.results import FitReport
from isoline.models.state import State

_COLUMNS = {"index": np.int64, "role": np.int8, "beta": np.float32}


@dataclass(frozen=True, eq=False, slots=True)
class DetectorFit:
    """`sample` also has the columns "index", "role" and "beta". `constant` is the bandwidth's."""

    sample: Sample
    level_set: Scorer
    constant: float
    report: FitReport

    @property
    def nbytes(self) -> int:
        _, centres, series, calibration = self.level_set[:4]
        return sum(
            each.nbytes for each in (*self.sample.columns.values(), centres, series.waves, calibration.knots)
        )

    def with_columns(self, **columns: np.ndarray) -> Self:
        return replace(self, sample=self.sample.with_columns(**columns))

    def get_state(self) -> State:
        geometry, _, series, calibration, _, settle_above, log2_level = self.level_set
        return {
            "origin": self.sample.origin,
            "sample": self.sample.columns,
            "geometry": geometry._asdict(),
            "waves": series.waves,
            "bells": series.bells,
            "calibration": calibration._asdict(),
            "bars": np.array([settle_above, log2_level]),
            "constant": self.constant,
            "report": asdict(self.report),
        }

    @classmethod
    def from_state(cls, state: State, seed: int, width: int) -> Self:
        """For rows of this `width`. Raises `ValueError` if the parts do not fit together."""
        sample, report = (
            Sample.checked(state["origin"], state["sample"], _COLUMNS, width),
            FitReport(**state["report"]),
        )
        geometry, stretch = (
            checked_geometry(**state["geometry"], width=len(sample.origin)),
            stretch_for(report.sigma),
        )
        series = checked_series(seed, len(geometry.columns), state["waves"], state["bells"], MAX_FREQUENCIES)
        centres = support_centres(place_rows(sample.values, geometry, stretch), sample["beta"])
        knots, *numbers = Calibration(**state["calibration"])
        calibration = Calibration(
            np.array(knots, float, order="C").reshape(2, max(knots.shape[1], 2)), *map(float, numbers)
        )
        level_set = Scorer(geometry, centres, series, calibration, stretch, *map(float, state["bars"]))
        return cls(sample, level_set, float(state["constant"]), report)


def support_centres(points: Singles, beta: Singles) -> Singles:
    support = np.flatnonzero(beta)
    return as_centres(points.take(support, axis=0), (beta[support] / beta.max()).astype(float))
