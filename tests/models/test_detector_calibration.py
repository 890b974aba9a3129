"""The alarm rate, the level set and the schedule."""

import numpy as np
import pytest
from scipy.stats import norm

from isoline import LevelSetDetector
from tests.streams import MIXTURE, autoregressive, level_set_error, mixture, normal

INDEPENDENT = {
    "normal": normal,
    "one feature": lambda rows: normal(rows, 1),
    "mixture": mixture,
    "heavy tails": lambda rows: np.random.default_rng(0).standard_t(3, (rows, 4)),
}


def rate_ratio(X, alarm_rate=0.001, **options):
    return LevelSetDetector(alarm_rate, **options).process_many(X).alarm.mean() / alarm_rate


@pytest.mark.parametrize(("rate", "low", "high"), [(1e-2, 0.75, 1.3), (1e-3, 0.75, 1.3), (1e-4, 0.5, 2)])
@pytest.mark.parametrize("stream", INDEPENDENT)
def test_the_rate_holds_on_independent_rows(stream, rate, low, high):
    assert low <= rate_ratio(INDEPENDENT[stream](300_000), rate) <= high


@pytest.mark.parametrize(("rate", "high"), [(1e-2, 1.5), (1e-3, 2)])
@pytest.mark.parametrize("phi", [0.9, 0.99])
def test_the_rate_holds_on_dependent_rows(phi, rate, high):
    assert 0.5 <= rate_ratio(autoregressive(phi, 150_000), rate) <= high


@pytest.mark.parametrize(
    "stream",
    [
        lambda seed: normal(3000, 1, seed),
        lambda seed: autoregressive(0.99, 3000, 8, seed),
        lambda seed: normal(3000, 2, seed).cumsum(axis=0),
    ],
)
def test_short_streams_do_not_flood(stream):
    assert np.mean([rate_ratio(stream(seed)) for seed in range(15)]) < 2


def test_the_rate_holds_with_a_tenth_of_the_cells_missing():
    X = normal(100_000)
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    detector = LevelSetDetector()
    assert 0.5 <= detector.process_many(X).alarm.mean() / 0.001 <= 2
    assert detector.explain_one({0: 8.0, 1: None, 2: 0.0, 3: 0.0, 5: np.nan}).alarm


def test_the_region_is_the_true_level_set_rare_mode_included():
    detector = LevelSetDetector(alarm_rate=0.01)
    detector.learn_many(mixture(200_000))
    assert level_set_error(detector) <= 0.1
    assert not detector.explain_one(dict(enumerate(MIXTURE[-1][1]))).alarm


def test_sigma_follows_its_schedule_down():
    options = {"bandwidth_constant": 2.0, "bandwidth_rate": 0.25}
    for _, fit in LevelSetDetector(**options).process_many(normal(20_000, 2)).fits:
        assert fit.sigma == pytest.approx(2 * (fit.n * 3072 / (fit.n + 3072)) ** -0.25)
    sigmas = [fit.sigma for _, fit in LevelSetDetector().process_many(normal(100_000, 2)).fits]
    assert np.mean(np.diff(sigmas) < 0) > 0.9
    assert sigmas[-1] < 0.5 * sigmas[0]


@pytest.mark.parametrize("options", [{}, {"lam": 0.01}, {"nu": 0.01}])
def test_a_level_is_a_density_in_the_datas_units(options):
    detector = LevelSetDetector(level=norm.pdf(2) / 10, **options)
    detector.learn_many(100 + 10 * normal(50_000, 1))
    assert [detector.explain_one({0: x}).alarm for x in (77, 83, 100, 117, 123)] == [1, 0, 0, 0, 1]
    assert detector.last_fit.level < 2 * detector.last_fit.lam


def test_the_reported_level_is_the_density_at_the_edge():
    detector = LevelSetDetector(alarm_rate=0.05, reservoir_size=4096)
    detector.learn_many(10 * normal(50_000, 1))
    assert detector.last_fit.level == pytest.approx(norm.pdf(1.96) / 10, rel=0.25)


@pytest.mark.parametrize("stream", [normal, mixture])
def test_the_fourier_stage_settles_events_and_changes_no_alarm(stream):
    X = stream(60_000)
    X[::500] += 4 * normal(120, X.shape[1], seed=1)
    fast, exact = LevelSetDetector(), LevelSetDetector(fourier_features=0)
    assert np.array_equal(fast.process_many(X).alarm, exact.process_many(X).alarm)
    assert fast.fourier_share > 0.4
    assert exact.fourier_share == 0


def test_refit_every_sets_the_schedule():
    fits = LevelSetDetector(refit_every=500).process_many(normal(3000)).fits
    assert [fit.n for _, fit in fits] == [80, 580, 1080, 1580, 2080, 2580]


def test_a_half_life_forgets():
    X = np.r_[3 * normal(5000, 2), normal(10_000, 2, seed=1)]
    forgetful, lasting = LevelSetDetector(half_life=500), LevelSetDetector()
    for detector in (forgetful, lasting):
        detector.learn_many(X)
    assert forgetful.explain_one({0: 6.0, 1: 0.0}).alarm
    assert not lasting.explain_one({0: 6.0, 1: 0.0}).alarm


def test_the_l2_change_is_small_until_the_data_changes_whatever_the_units():
    X = np.r_[normal(20_000, 2), normal(3000, 2, seed=1)]
    X[:, 1] = 0.2 * X[:, 1] + np.where(np.arange(23_000) < 20_000, 1, -1) * X[:, 0]
    fits, rescaled = (LevelSetDetector().process_many(rows).fits for rows in (X, X * [1024, 1 / 64]))
    changes = np.array([fit.l2_change for _, fit in fits[1:]])
    before = np.array([row < 20_000 for row, _ in fits[1:]])
    assert changes[before].max() < 0.2
    assert changes[~before].max() > 2 * changes[before][-5:].max()
    assert [fit.l2_change for _, fit in rescaled[1:]] == pytest.approx(changes, abs=0.02)


def test_contamination_unmasks_a_cluster_of_faults():
    X, dirty = normal(6000, 4), np.random.default_rng(1).random(6000) < 0.08
    X[dirty] = 4 + 0.2 * X[dirty]
    plain, told = (LevelSetDetector(contamination=c).process_many(X).p_value[1000:] for c in (0, 0.15))
    assert np.median(told[dirty[1000:]]) < 0.08 < np.median(plain[dirty[1000:]])


@pytest.mark.parametrize("features", [1, 2, 4])
def test_the_space_between_two_modes_is_unusual(features):
    X = normal(5000, features)
    X[:, 0] += 12 * (np.random.default_rng(1).random(5000) < 0.5)
    detector = LevelSetDetector()
    detector.learn_many(X)
    assert [
        detector.explain_one({0: x} | dict.fromkeys(range(1, features), 0.0)).alarm for x in (0, 6, 12)
    ] == [0, 1, 0]
