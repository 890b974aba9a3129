"""Other detectors behind one interface: a function from rows to scores, each scored before it is learned."""

from collections.abc import Callable
from functools import partial

import krcf
import numpy as np
from pysad.models import RSHash
from river import anomaly, preprocessing
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDOneClassSVM
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

from isoline import LevelSetDetector

# Given the rows, prepare whatever is not the detector's work, and return the run to time.
Prepare = Callable[[np.ndarray], Callable[[], np.ndarray]]
WARM_UP = 256


def in_a_loop(make: Callable[[], object]) -> Prepare:
    """A river model, fed dicts without their gaps."""

    def prepare(X: np.ndarray) -> Callable[[], np.ndarray]:
        names = [f"x{j}" for j in range(X.shape[1])]
        events = [{n: v for n, v in zip(names, row, strict=True) if v == v} for row in X.tolist()]

        def run() -> np.ndarray:
            model, scores = make(), []
            for x in events:
                scores.append(model.score_one(x))
                model.learn_one(x)
            return np.array(scores)

        return run

    return prepare


def isoline_blocks(X: np.ndarray, **options) -> Callable[[], np.ndarray]:
    return lambda: LevelSetDetector(**options).process_many(X).score


def _random_cut_forest(X: np.ndarray) -> Callable[[], np.ndarray]:
    rows = X.tolist()

    def run() -> np.ndarray:
        forest = krcf.RandomCutForest({"dimensions": X.shape[1], "shingle_size": 1, "random_seed": 0})
        scores = []
        for row in rows:
            scores.append(forest.score(row))
            forest.update(row)
        return np.array(scores)

    return run


def _rs_hash(X: np.ndarray) -> Callable[[], np.ndarray]:
    low, high = X[:WARM_UP].min(axis=0), X[:WARM_UP].max(axis=0)

    def run() -> np.ndarray:
        model, scores = RSHash(low, high + 1e-9, random_state=0), []
        for row in X:
            scores.append(model.score_partial(row))
            model.fit_partial(row)
        return np.array(scores, float)

    return run


def nystroem_sgd(X: np.ndarray, batch: int) -> Callable[[], np.ndarray]:
    def run() -> np.ndarray:
        scaler = StandardScaler().fit(X[:WARM_UP])
        features = Nystroem(n_components=100, random_state=0).fit(scaler.transform(X[:WARM_UP]))
        model, scores = SGDOneClassSVM(random_state=0), np.zeros(len(X))
        model.partial_fit(features.transform(scaler.transform(X[:WARM_UP])))
        for start in range(WARM_UP, len(X), batch):
            block = features.transform(scaler.transform(X[start : start + batch]))
            scores[start : start + batch] = -model.decision_function(block)
            model.partial_fit(block)
        return scores

    return run


def _sliding_libsvm(X: np.ndarray) -> Callable[[], np.ndarray]:
    def run() -> np.ndarray:
        scores = np.zeros(len(X))
        for start in range(WARM_UP, len(X), 1024):
            window = X[max(start - 1024, 0) : start]
            scaler = StandardScaler().fit(window)
            model = OneClassSVM().fit(scaler.transform(window))
            scores[start : start + 1024] = -model.decision_function(scaler.transform(X[start : start + 1024]))
        return scores

    return run


isoline_loop = in_a_loop(LevelSetDetector)
half_space_trees = in_a_loop(lambda: preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0))

PER_EVENT: dict[str, Prepare] = {
    "river HalfSpaceTrees": half_space_trees,
    "river OneClassSVM": in_a_loop(lambda: preprocessing.StandardScaler() | anomaly.OneClassSVM()),
    "river LODA": in_a_loop(lambda: anomaly.LODA(seed=0)),
    "krcf": _random_cut_forest,
    "pysad RSHash": _rs_hash,
}
IN_BATCHES: dict[str, Prepare] = {
    "scikit-learn OneClassSVM, last 1,024 rows": _sliding_libsvm,
    "SGDOneClassSVM on Nystroem, batches of 32": partial(nystroem_sgd, batch=32),
}
