"""A detector that judges new data against what it was trained on, and many keys' detectors in one call."""

import numpy as np
import pandas as pd
import pytest

from isoline import LevelSetDetector
from isoline.models.detector.fleet import process_keys
from isoline.models.events.rows import Rows
from tests.streams import autoregressive, normal


def trained(X):
    detector = LevelSetDetector()
    detector.learn_many(X)
    return detector


@pytest.mark.parametrize("phi", [0.9, 0.998])
def test_the_training_rows_themselves_score_as_normal(phi):
    X = autoregressive(phi, 8000, 4)
    detector = trained(X)
    saved = detector.to_bytes()
    assert (detector.score_many(X) > 3).mean() < 0.005
    assert detector.to_bytes() == saved


def test_slow_wear_alarms_only_if_the_model_does_not_learn():
    good, worn = autoregressive(0.9, 10_000, 2), autoregressive(0.9, 50_000, 2, seed=1)
    worn[:, 1] += np.linspace(0, 12, 50_000)
    frozen, learning = (trained(good).process_many(worn, learn=learn) for learn in (False, True))
    assert frozen.alarm[-5000:].all()
    assert not frozen.fits
    assert frozen.alarm[:2000].mean() < 0.01
    assert learning.alarm[-5000:].mean() < 0.01


def test_a_model_that_does_not_learn_gives_the_same_in_any_blocks():
    detector, X = trained(autoregressive(0.95, 3000, 3)), 1.5 * autoregressive(0.95, 900, 3, seed=1)
    whole, parts = detector.score_many(X), []
    for block in np.array_split(X, 7):
        parts.append(detector.process_many(block, learn=False).score)
        detector = LevelSetDetector.from_bytes(detector.to_bytes())
    assert np.array_equal(np.concatenate(parts), whole)


def test_a_table_with_none_of_the_learned_columns_is_refused():
    detector = trained(pd.DataFrame(normal(100, 2), columns=["temp", "flow"]))
    with pytest.raises(ValueError, match=r"'temp', 'flow'.*'Temp', 'Flow'"):
        detector.score_many(pd.DataFrame(normal(5, 2), columns=["Temp", "Flow"]))


@pytest.mark.parametrize("options", [{}, {"categorical": ["c"]}])
def test_keys_in_one_call_answer_as_they_do_alone(options):
    keys, ticks = 5, 400
    values = normal(keys * ticks, 2).reshape(ticks, keys, 2)
    values[300, :, 0] += 30
    together, alone = ([LevelSetDetector(time="t", **options) for _ in range(keys)] for _ in range(2))
    found = [
        process_keys(
            together,
            Rows(("a", "b"), tick, np.full(keys, i * 10**8), {"c": ["u"] * keys}),
            np.arange(keys + 1),
        )
        for i, tick in enumerate(values)
    ]
    for k, detector in enumerate(alone):
        rows = Rows(("a", "b"), values[:, k], np.arange(ticks) * 10**8, {"c": ["u"] * ticks})
        own = detector.process_many(rows, explain=True)
        assert [scores.score[k] for scores in found] == own.score.tolist()
        assert found[300].explanations[k] == own.explanations[300]
        assert together[k].to_bytes() == detector.to_bytes()
