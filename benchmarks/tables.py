"""`isoline.sklearn.OutlierDetector` beside scikit-learn's own: fit on normal rows, then score new ones."""

import sys
import time
from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

from benchmarks.harness import Row, print_table
from isoline.sklearn import OutlierDetector

_RATE = 0.01


def _clusters(rows: int, rng: np.random.Generator) -> np.ndarray:
    """Eight correlated features in four clusters."""
    shape = np.random.default_rng(0)
    centres, mixing = 2 * shape.normal(size=(4, 8)), shape.normal(size=(8, 8)) / 8**0.5
    return centres[rng.integers(4, size=rows)] + rng.normal(size=(rows, 8)) @ mixing


def measure(quick: bool = False) -> Iterator[Row]:
    rows, rng = 10_000 if quick else 300_000, np.random.default_rng(1)
    train, new, is_outlier = _clusters(rows, rng), _clusters(rows, rng), np.arange(rows) < rows // 100
    new[is_outlier] += rng.normal(0, 1.5, (is_outlier.sum(), 8))
    OutlierDetector().fit(train[:5000])  # It loads the compiled code.
    models = {
        "OutlierDetector": OutlierDetector(_RATE),
        "IsolationForest": IsolationForest(contamination=_RATE, random_state=0),
        "OneClassSVM": make_pipeline(StandardScaler(), OneClassSVM(nu=_RATE)),
    }
    for name, model in models.items():
        start = time.process_time()
        model.fit(train)
        fitted = time.process_time()
        margins = model.decision_function(new)
        times = f"fit {fitted - start:.1f} s, scoring {time.process_time() - fitted:.1f} s"
        quality = f"average precision {average_precision_score(is_outlier, -margins):.2f}"
        false_alarms = f"false alarms {np.mean(margins[~is_outlier] < 0):.2%} for {_RATE:.0%}"
        yield Row(f"{name}, {rows:,} rows of 8 features", f"{times}; {quality}; {false_alarms}")


if __name__ == "__main__":
    print_table(measure("--quick" in sys.argv))
