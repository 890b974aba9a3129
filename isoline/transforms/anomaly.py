"""`LevelSetDetector` as a detector for Beam's own `AnomalyDetection`."""

import math
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.ml.anomaly.base import AnomalyDetector, ThresholdFn
from apache_beam.ml.anomaly.specifiable import specifiable
from apache_beam.ml.anomaly.thresholds import FixedThreshold

from isoline.models.detector.estimator import LevelSetDetector
from isoline.models.options import DetectorOptions


class _Importing(str):
    """Beam sends workers only a detector's name. Unpickling this one imports the module that registers it."""


@specifiable(spec_type=_Importing("IsolineLevelSet"))
class LevelSet(AnomalyDetector):
    """Takes the arguments of `LevelSetDetector` and Beam's. By default it labels at `alarm_rate`."""

    def __init__(
        self,
        model_id: str | None = None,
        features: Iterable[str] | None = None,
        threshold_criterion: ThresholdFn | None = None,
        **options: Any,
    ) -> None:
        self._detector = LevelSetDetector(**options)
        alarm_rate = DetectorOptions(**options).alarm_rate
        threshold = threshold_criterion or FixedThreshold(-math.log10(alarm_rate))
        super().__init__(model_id=model_id, features=features, threshold_criterion=threshold)

    def learn_one(self, x: beam.Row) -> None:
        self._detector.learn_one(x._asdict())

    def score_one(self, x: beam.Row) -> float:
        """NaN in warm-up, as Beam expects."""
        event = x._asdict()
        score = self._detector.score_one(event)
        return score if score or self._detector.explain_one(event).ready else math.nan
