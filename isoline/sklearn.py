"""The detector as a scikit-learn estimator, for tables whose rows are independent."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from isoline.kernels.arrays import Floats, Integers
from isoline.models.detector.estimator import LevelSetDetector
from isoline.models.options import WARM_UP


class OutlierDetector(OutlierMixin, BaseEstimator):
    """Learns the region where a table's rows usually fall. Columns need no scaling, and may have NaN.

    With `contamination="auto"`, a row is an outlier if its p-value is below `alarm_rate`, so that share
    of new normal rows is flagged. A number is the share of the training rows that are outliers.
    After `fit`, `detector_` is the `LevelSetDetector`, and outliers score below `offset_`.

    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> OutlierDetector().fit(X).predict([[0, 0], [9, 0]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        alarm_rate: float = 0.05,
        *,
        contamination: float | Literal["auto"] = "auto",
        reservoir_size: int = 1024,
        fourier_features: int = 256,
        random_state: Any = 0,
    ) -> None:
        self.alarm_rate = alarm_rate
        self.contamination = contamination
        self.reservoir_size = reservoir_size
        self.fourier_features = fourier_features
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        rows, random = self._rows(X, reset=True), check_random_state(self.random_state)
        known_share = 0.0 if self.contamination == "auto" else self.contamination
        self.detector_ = LevelSetDetector(
            self.alarm_rate,
            self.reservoir_size,
            self.fourier_features,
            seed=int(random.randint(2**31)),
            contamination=known_share,
        )
        # In a sorted table, the detector would see a trend. A tiny one is repeated to get past the warm-up.
        self.detector_.learn_many(rows[np.resize(random.permutation(len(rows)), max(len(rows), 2 * WARM_UP))])
        offset = np.quantile(self._scores(rows), known_share) if known_share else np.log10(self.alarm_rate)
        self.offset_ = float(offset)
        return self

    def score_samples(self, X: ArrayLike) -> Floats:
        """log10 of each row's p-value: the lower, the more unusual."""
        check_is_fitted(self)
        return self._scores(self._rows(X, reset=False))

    def decision_function(self, X: ArrayLike) -> Floats:
        """Negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Integers:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rows(self, X: ArrayLike, reset: bool) -> Floats:
        checks = {
            "dtype": np.float64,
            "order": "C",
            "ensure_all_finite": "allow-nan",
            "force_writeable": True,
        }
        return validate_data(self, X, reset=reset, **checks)

    def _scores(self, rows: Floats) -> Floats:
        return -self.detector_.score_each(rows)
