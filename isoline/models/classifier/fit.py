"""A finished fit of the classifier: its sample, and how it is saved and laid out for predicting."""

from dataclasses import asdict, dataclass

import numpy as np

from isoline.kernels.arrays import Floats, Singles
from isoline.kernels.classifier.classifying import Boundary
from isoline.kernels.classifier.relevance import TAMING_KNEE
from isoline.kernels.sampling.geometry import checked_geometry, place_rows
from isoline.kernels.svm.fourier import checked_series
from isoline.kernels.svm.gaussian import aligned_zeros, as_centres
from isoline.models.core.sample import Sample
from isoline.models.options import MAX_FREQUENCIES
from isoline.models.results import FitReport
from isoline.models.state import State, saved_array

NOTED = ("weight", "importance", "sign", "surprise", "beta")


@dataclass(frozen=True, eq=False)
class ClassifierFit:
    """`relevance` is for the next fit."""

    sample: Sample
    boundary: Boundary
    relevance: Floats
    height: float  # The largest |f| among typical rows.
    constant: float
    report: FitReport

    def get_state(self) -> State:
        boundary = self.boundary
        return {
            "origin": self.sample.origin,
            "sample": self.sample.get_state(),
            "geometry": boundary.geometry._asdict(),
            "gains": boundary.gains,
            "waves": boundary.series.waves,
            "bells": boundary.series.bells,
            "error": boundary.error,
            "t": boundary.t,
            "damping": boundary.damping,
            "relevance": self.relevance,
            "height": self.height,
            "constant": self.constant,
            "report": asdict(self.report),
        }

    @classmethod
    def from_state(cls, state: State, seed: int, width: int) -> "ClassifierFit":
        """For rows of this `width`. Raises `ValueError` if the parts do not fit together."""
        sample, report = (
            Sample.checked(state["origin"], state["sample"], NOTED, width),
            FitReport(**state["report"]),
        )
        geometry = checked_geometry(**state["geometry"], width=len(sample.origin), knee=TAMING_KNEE)
        gains = saved_array(state["gains"], np.empty(len(geometry.columns), np.float32))
        series = checked_series(seed, len(gains), state["waves"], state["bells"], MAX_FREQUENCIES)
        support = laid_out(place_rows(sample.values, geometry, 1.0) * gains, sample, state["t"])
        boundary = Boundary(
            geometry, gains, *support, series, *(float(state[name]) for name in ("error", "t", "damping"))
        )
        return cls(sample, boundary, state["relevance"], state["height"], state["constant"], report)


def laid_out(points: Singles, sample: Sample, t: float) -> tuple[Singles, Singles]:
    """The support vectors as centres, and their coefficients in f."""
    support = sample["beta"].nonzero()[0]
    centres = as_centres(points.take(support, axis=0))
    coefficients = aligned_zeros(centres.shape[1])
    coefficients[: len(support)] = (sample["beta"] * sample["sign"])[support] / np.float64(t)
    return centres, coefficients
