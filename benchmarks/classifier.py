"""KernelClassifier against river's classifiers, predicting each row before learning it."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from river import anomaly, base, datasets, evaluate, forest, metrics, neighbors
from river.feature_extraction import RBFSampler
from river.linear_model import LogisticRegression
from river.preprocessing import StandardScaler
from scipy.special import expit
from sklearn import datasets as sklearn_datasets

from benchmarks.harness import Row, median_seconds, print_table
from benchmarks.populations import LINE, PLANE
from isoline import KernelClassifier
from isoline.kernels.svm.solver import LOSSES

Stream = list[tuple[dict[Any, float], bool]]

# Peers that depend on scale run with and without a scaler, and the better result counts.
_PEERS: dict[str, list[Callable[[], base.Estimator]]] = {
    "KNN": [neighbors.KNNClassifier, lambda: StandardScaler() | neighbors.KNNClassifier()],
    "ARF": [partial(forest.ARFClassifier, seed=0)],
    "RBF": [
        lambda: RBFSampler(seed=0) | LogisticRegression(),
        lambda: StandardScaler() | RBFSampler(seed=0) | LogisticRegression(),
    ],
}


def measure(quick: bool = False) -> list[Row]:
    rows = []
    for dataset in (datasets.Phishing,) if quick else (datasets.Bananas, datasets.Phishing):
        rows += _against_peers(dataset.__name__, list(dataset()), rounds=3 if quick else 9)
    for name, X, y in _other_tables():
        ours, theirs = (_accuracy(make, _as_stream(X, y)) for make in (KernelClassifier, _PEERS["ARF"][0]))
        rows.append(Row(f"{name}: accuracy", f"{ours:.3f} (ARF {theirs:.3f})"))
    return [*rows, *_against_the_truth(), *_long_stream(20_000 if quick else 200_000)]


def _against_peers(name: str, stream: Stream, rounds: int) -> Iterator[Row]:
    ours = _accuracy(KernelClassifier, stream)
    theirs = {peer: max(_accuracy(make, stream) for make in makers) for peer, makers in _PEERS.items()}
    listed = ", ".join(f"{peer} {accuracy:.3f}" for peer, accuracy in theirs.items())
    yield Row(
        f"{name}: accuracy", f"{ours:.3f} ({listed})", "≥ best − 0.01", ours >= max(theirs.values()) - 0.01
    )
    others = ", ".join(
        f"{loss} {_accuracy(partial(KernelClassifier, loss), stream):.3f}" for loss in LOSSES[1:]
    )
    yield Row(f"{name}: other losses", others)
    for peer, repeats in (("KNN", 1), ("ARF", rounds)):
        # Side by side, so that a busy moment slows both.
        pairs = [
            (_seconds(KernelClassifier, stream, 9), _seconds(_PEERS[peer][0], stream, 1))
            for _ in range(repeats)
        ]
        ratio = statistics.median(peer_seconds / seconds for seconds, peer_seconds in pairs)
        each = statistics.median(seconds for seconds, _ in pairs) / len(stream) * 1e6
        yield Row(
            f"{name}: speed against {peer}", f"{ratio:.1f}× ({each:.1f} µs a row)", "≥ 10×", ratio >= 10
        )


def _other_tables() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    for name, load in (
        ("Breast cancer", sklearn_datasets.load_breast_cancer),
        ("Digits, odd or even", sklearn_datasets.load_digits),
    ):
        X, y = load(return_X_y=True)
        order = rng.permutation(len(X))
        yield name, X[order], y[order] % 2 == 1
    X = rng.normal(size=(10_000, 10))
    yield "XOR of 2 features among 10", X, X[:, 0] * X[:, 1] > 0
    X, noise = X[:, :4], rng.normal(size=len(X))
    yield "Log-normal features", np.exp(2 * X), X[:, 0] + X[:, 1] + noise / 2 > 0
    yield "Noisy labels, Bayes error 0.25", X, X[:, 0] + noise > 0
    yield "A rule that flips", X, (X[:, 0] + X[:, 1] + noise / 3 > 0) != (np.arange(len(X)) > len(X) / 2)
    X = rng.random((10_000, 2))
    yield "A 4 by 4 chessboard", X, np.floor(4 * X).sum(axis=1) % 2 == 1


def _against_the_truth() -> Iterator[Row]:
    for population in (LINE, PLANE):
        gaps = []
        for loss in LOSSES:
            classifier = KernelClassifier(loss)
            classifier.learn_many(*population.draw(16_000, 0))
            gaps.append(
                population.error(classifier.classify_many(population.grid).prediction)
                - population.bayes_error
            )
        case = f"{population.name} population, 16,000 rows: error above Bayes, worst loss"
        yield Row(case, f"{max(gaps):.4f}", "≤ 0.01", max(gaps) <= 0.01)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 2))
    y = rng.random(len(X)) < expit(2 * X[:, 0] - 1)
    errors = {
        loss: _calibration_error(KernelClassifier(loss).process_many(X, y).probability, y) for loss in LOSSES
    }
    yield Row(
        "Calibration error, 10 bins", ", ".join(f"{loss} {error:.3f}" for loss, error in errors.items())
    )


def _long_stream(count: int) -> Iterator[Row]:
    X = np.random.default_rng(0).random((count, 8))
    y = (X[:, 0] - 0.5) * (X[:, 1] - 0.5) > 0.1 * (X[:, 2] - 0.5)
    stream = _as_stream(X, y)

    def run_trees() -> None:
        trees = anomaly.HalfSpaceTrees(seed=0)
        for x, _ in stream[:20_000]:
            trees.score_one(x)
            trees.learn_one(x)

    trees = median_seconds(run_trees) / 20_000
    for case, seconds in (
        ("predict_one and learn_one", _seconds(KernelClassifier, stream, 3)),
        ("process_many", median_seconds(lambda: KernelClassifier().process_many(X, y))),
    ):
        result = f"{seconds / count * 1e6:.2f} µs a row, {trees * count / seconds:.0f}× HalfSpaceTrees"
        yield Row(f"{count:,} rows of 8 features: {case}", result)


def _calibration_error(probability: np.ndarray, y: np.ndarray) -> float:
    bins = np.array_split(np.argsort(probability), 10)
    return float(np.mean([abs(probability[rows].mean() - y[rows].mean()) for rows in bins]))


def _as_stream(X: np.ndarray, y: np.ndarray) -> Stream:
    return [(dict(enumerate(row)), label) for row, label in zip(X.tolist(), y.tolist(), strict=True)]


def _accuracy(make: Callable[[], base.Estimator], stream: Stream) -> float:
    return evaluate.progressive_val_score(stream, make(), metrics.Accuracy()).get()


def _seconds(make: Callable[[], base.Estimator], stream: Stream, repeats: int) -> float:
    """Mean CPU time, with the model's creation and river's own loop."""
    start = time.process_time()
    for _ in range(repeats):
        _accuracy(make, stream)
    return (time.process_time() - start) / repeats


if __name__ == "__main__":
    print_table(measure())
