"""A finished fit: the sample it rests on, and how it is saved and laid out for scoring."""

from dataclasses import asdict, dataclass

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.detector.calibration import Calibration
from isoline.kernels.detector.scoring import Scorer
from isoline.kernels.sampling.geometry import Geometry, place_rows
from isoline.kernels.svm.fourier import Series, frequencies_for
from isoline.kernels.svm.gaussian import as_centres, stretch_for
from isoline.models.core.sample import Sample
from isoline.models.results import FitReport
from isoline.models.state import State


@dataclass(frozen=True, eq=False)
class Fit:
    """`sample` also has the columns "index", "gaps" (to the baseline), "role" and "beta"."""

    sample: Sample
    level_set: Scorer
    guards: Floats
    constant: float
    report: FitReport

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
            "guards": self.guards,
            "constant": self.constant,
            "report": asdict(self.report),
        }

    @classmethod
    def from_state(cls, state: State, seed: int) -> "Fit":
        sample, report = Sample(state["origin"], state["sample"]), FitReport(**state["report"])
        geometry, stretch = Geometry(**state["geometry"]), stretch_for(report.sigma)
        values = sample.values
        points = place_rows(values, values - sample["gaps"], geometry, stretch)
        frequencies = frequencies_for(seed, len(geometry.columns), state["waves"].shape[1])
        series = Series(frequencies, state["waves"], state["bells"])
        centres, calibration = support_centres(points, sample["beta"]), Calibration(**state["calibration"])
        level_set = Scorer(geometry, centres, series, calibration, stretch, *state["bars"].tolist())
        return cls(sample, level_set, state["guards"], state["constant"], report)


def support_centres(points: Singles, beta: Singles) -> Singles:
    support = np.flatnonzero(beta)
    return as_centres(points.take(support, axis=0), (beta[support] / beta.max()).astype(float))
