import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline import KernelClassifier
from isoline.kernels.svm.solver import LOSSES
from isoline.models.classifier.labels import label_signs
from isoline.models.events.rows import Rows
from isoline.models.state import pack

NAMES = ("c", "a", "late", "b")


def untidy(count, seed=0):
    """Gaps, a late feature, an empty row, a huge value, missing labels and a change of rule."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, len(NAMES)))
    y = ((X[:, 0] + X[:, 1] > 0) != (np.arange(count) > 0.7 * count)).astype(object)
    X[rng.random(X.shape) < 0.05] = X[: count // 3, 2] = X[100] = np.nan
    X[200, 1], y[rng.random(count) < 0.2] = 1e200, None
    return X, y


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=8, derandomize=True, deadline=None)
@given(
    cuts=st.lists(st.integers(0, 1500), max_size=8),
    seed=st.integers(0, 100),
    options=st.sampled_from([{}, {"reservoir_size": 64, "lags": 1}, {"refit_every": 70, "half_life": 200}]),
)
def test_blocks_and_restores_give_the_loops_answers(loss, cuts, seed, options):
    X, y = untidy(1500, seed)
    loop, expected = KernelClassifier(loss, seed=seed, **options), []
    for row, label in zip(X.tolist(), y, strict=True):
        x = {name: value for name, value in zip(NAMES, row, strict=True) if value == value}
        expected.append((loop.predict_one(x), loop.predict_proba_one(x)[True], loop.decision_one(x)))
        loop.learn_one(x, label)
    classifier, found, edges = loop.clone(), [], [0, *sorted(cuts), len(X)]
    for part in map(slice, edges, edges[1:]):
        answers = classifier.process_many(Rows(NAMES, X[part]), y[part])
        found += zip(answers.prediction, answers.probability, answers.decision, strict=True)
        classifier = KernelClassifier.from_bytes(classifier.to_bytes())
    assert found == expected
    assert classifier.last_fit == loop.last_fit


def test_predicting_changes_nothing():
    (X, y), classifier = untidy(700), KernelClassifier(lags=2)
    classifier.learn_many(Rows(NAMES, X), y)
    before = classifier.to_bytes()
    classifier.classify_many(X)
    classifier.predict_one({"a": 1.0, "new": 2.0})
    assert classifier.to_bytes() == before


def test_the_fitted_part_changes_only_with_the_revision_and_is_never_written_to():
    (X, y), classifier, fitted = untidy(1500), KernelClassifier(reservoir_size=128), {}
    for start in range(0, len(X), 50):
        classifier.learn_many(X[start : start + 50], y[start : start + 50])
        state = classifier.get_state()
        kept, data = fitted.setdefault(classifier.revision, (state["fitted"], pack("", state["fitted"])))
        assert pack("", state["fitted"]) == data
        classifier = KernelClassifier.from_state(state | {"fitted": kept})
    assert len(fitted) > 5
    assert all(pack("", kept) == data for kept, data in fitted.values())


def test_the_state_is_bounded():
    rng, classifier, sizes = np.random.default_rng(0), KernelClassifier(reservoir_size=128), []
    for _ in range(20):
        classifier.learn_many(rng.normal(size=(5000, 4)), rng.random(5000) < 0.5)
        sizes.append(len(classifier.to_bytes()))
    assert max(sizes) < 16_000


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_give_the_arrays_answers(table):
    X, y = untidy(300)
    columns = dict(zip(NAMES, X.T, strict=True))
    found = KernelClassifier().process_many(table(columns), table({"y": y.tolist()})["y"])
    assert found.decision.tolist() == KernelClassifier().process_many(Rows(NAMES, X), y).decision.tolist()


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ([True, False, None], None),
        (np.array([1, 0, np.nan]), None),
        ([1, -1, float("nan")], None),
        (np.array(["Yes", " no", ""]), None),
        (pd.array([True, False, None]), None),
        (pd.Series(["Fraud", "ok", None]), "fraud"),
        (pa.array([2, 1, None]), 2),
        ([0, 1, None], False),
        (["yes", "no", None], True),
    ],
)
def test_labels_as_people_write_them(labels, positive):
    assert label_signs(labels, positive).tolist() == [1, -1, 0]


def test_bad_labels_are_refused_before_anything_is_learned():
    classifier = KernelClassifier()
    before = classifier.to_bytes()
    with pytest.raises(ValueError, match=r"'spam'.*set `positive`"):
        classifier.learn_many([[1.0], [2.0]], [True, "spam"])
    with pytest.raises(ValueError, match="2 rows but y has 1"):
        classifier.learn_many([[1.0], [2.0]], [True])
    with pytest.raises(ValueError, match="set `positive`"):
        classifier.learn_one({"a": 1.0}, 2)
    assert classifier.to_bytes() == before
