"""The loop, blocks, tables, saved state and river all give the same detector."""

import copy
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import anomaly, checks, compose, datasets, preprocessing

from isoline import LevelSetDetector
from tests.streams import as_dicts, autoregressive, normal


def eventful(seed, rows=4000):
    """Correlated, wandering and gappy, with a late feature, spikes, a burst and a step."""
    rng = np.random.default_rng(seed)
    X = np.c_[normal(rows, 3, seed), autoregressive(0.99, rows, 1, seed + 1), rng.poisson(1, rows)]
    X[:, 1] += 3 * X[:, 0]
    X[rng.random(X.shape) < 0.03] = np.nan
    X[:700, 2] = np.nan
    X[rng.integers(rows, size=8), 0] += 12
    X[1200:1300, 1] += 20
    X[2500:, 0] += 15
    return X


def loop(detector, events):
    scores = []
    for x in events:
        scores.append(detector.score_one(x))
        detector.learn_one(x)
    return np.array(scores)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 1000),
    st.lists(st.integers(0, 4000), max_size=12),
    st.sampled_from([{}, {"lags": 2}, {"contamination": 0.1, "reservoir_size": 200}, {"refit_every": 333}]),
)
def test_the_loop_equals_any_blocks_with_a_restore_between_them(seed, cuts, options):
    X = eventful(seed)
    events = [{name: value for name, value in x.items() if value == value} for x in as_dicts(X)]
    detector, blocks = LevelSetDetector(**options), []
    for start, end in pairwise([0, *sorted(cuts), len(X)]):
        blocks.append(detector.process_many(X[start:end]).score)
        detector = LevelSetDetector.from_bytes(detector.to_bytes())
    assert np.concatenate(blocks) == pytest.approx(loop(LevelSetDetector(**options), events), abs=1e-9)


def test_learning_needs_no_score_first_and_scoring_changes_nothing():
    events = as_dicts(eventful(0))
    plain, scored = LevelSetDetector(), LevelSetDetector()
    for x, other in zip(events, reversed(events), strict=True):
        plain.learn_one(x)
        scored.score_one(x)
        scored.explain_one(other | {"unseen": 1.0})
        scored.learn_one(x)
    scored.score_many(eventful(1))
    assert plain.to_bytes() == scored.to_bytes()


def test_score_many_is_score_one_of_each_row():
    detector, probes = LevelSetDetector(), 2 * normal(50, 3, seed=1)
    loop(detector, as_dicts(normal(1500, 3)))
    assert detector.score_many(probes).tolist() == [detector.score_one(x) for x in as_dicts(probes)]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_tables_equal_arrays_in_any_column_order(make):
    X = eventful(0)
    columns = {f"x{j}": X[:, j] for j in reversed(range(X.shape[1]))}
    table = make(columns | {"note": ["text"] * len(X)})
    assert np.array_equal(
        LevelSetDetector().process_many(table).score, LevelSetDetector().process_many(X).score
    )


def test_arrays_may_be_read_only_strided_or_integer():
    X = np.random.default_rng(0).integers(0, 100, (500, 6))
    expected = LevelSetDetector().process_many(X[:, ::2].astype(float)).score
    frozen = X[:, ::2].astype(float)
    frozen.flags.writeable = False
    for variant in (X[:, ::2], frozen, np.asfortranarray(frozen), frozen.tolist()):
        assert np.array_equal(LevelSetDetector().process_many(variant).score, expected)


def test_warm_up_scores_zero_and_says_so():
    result = LevelSetDetector().process_many(normal(100))
    assert result.ready.tolist() == [False] * 16 + [True] * 84
    assert not result.score[:16].any()
    assert (result.p_value[:16] == 1).all()
    assert not LevelSetDetector().explain_one({"a": 1.0}).ready


def test_a_copy_is_independent():
    detector = LevelSetDetector()
    detector.learn_many(normal(500))
    saved = detector.to_bytes()
    copy.deepcopy(detector).learn_many(normal(2000) + 5)
    assert detector.to_bytes() == saved


@pytest.mark.parametrize("phi", [0, 0.99])
def test_saved_state_stays_under_200_kb(phi):
    detector, sizes = LevelSetDetector(), []
    for block in np.array_split(autoregressive(phi, 100_000), 200):
        detector.learn_many(block)
        sizes.append(len(detector.to_bytes()))
    assert max(sizes) < 200_000


def test_rivers_checks_pass(monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # The usual set is a download.
    for check in checks.yield_checks(LevelSetDetector()):
        check(LevelSetDetector())


def test_works_in_a_pipeline_and_a_quantile_filter():
    guarded = anomaly.QuantileFilter(LevelSetDetector(), q=0.99)
    model = compose.Pipeline(preprocessing.StandardScaler(), guarded)
    scores = loop(model, as_dicts(normal(3000, 3)))
    assert np.median(scores[1000:]) < 0.5
    assert guarded.classify(model.score_one({"x0": 10.0, "x1": 0.0, "x2": 0.0}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alarm_rate": 0}, "alarm_rate"),
        ({"reservoir_size": 10**6}, "reservoir_size.*16384"),
        ({"nu": 0.5, "lam": 0.1}, "nu or lam"),
        ({"level": 1.0, "lam": 0.1}, "level must be below"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"seasonality": "day"}, "needs `time`"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        LevelSetDetector(**options)


def test_an_array_of_another_width_is_refused():
    detector = LevelSetDetector()
    detector.learn_many(normal(100, 3))
    with pytest.raises(ValueError, match="4 columns but the model has 3"):
        detector.score_many(normal(1, 4))


def test_too_many_features_are_refused_and_the_model_lives_on():
    detector = LevelSetDetector()
    with pytest.raises(ValueError, match="limit of 1024"):
        detector.learn_one(dict.fromkeys(range(2000), 1.0))
    assert detector.process_many(normal(100)).ready[-1]
