"""Bursts, steps, spikes and messy events, and what is blamed for them."""

import numpy as np
import pandas as pd
import pytest

from isoline import LevelSetDetector
from tests.streams import as_dicts, autoregressive, mixture, normal


def trained(X, **options):
    detector = LevelSetDetector(**options)
    detector.learn_many(X)
    return detector


def event(*values):
    return dict(enumerate(values))


@pytest.mark.parametrize("phi", [0, 0.9])
def test_a_burst_does_not_hide_itself_or_its_repeat(phi):
    detector, burst = trained(autoregressive(phi, 5000, 4)), 6 + 0.01 * normal(500, 4, seed=1)
    assert detector.process_many(burst).alarm[-50:].sum() >= 45
    assert detector.process_many(autoregressive(phi, 3000, 4, seed=2)).alarm.mean() < 0.01
    assert detector.process_many(burst[:50]).alarm.all()


@pytest.mark.parametrize("moved", [1, 8])
@pytest.mark.parametrize("history", [5000, 500_000])
def test_a_lasting_step_becomes_normal(history, moved):
    detector, step = trained(normal(history)), 8 * (np.arange(8) < moved)
    alarms = detector.process_many(normal(9000, seed=1) + step).alarm
    assert alarms[:900].mean() > 0.95
    assert alarms[3000:].mean() < 0.003
    assert detector.explain_one(event(*step + 8 * np.eye(8)[0])).alarm


def test_a_frozen_baseline_never_accepts():
    detector = trained(normal(5000, 3), accept_after=None)
    assert detector.process_many(normal(20_000, 3, seed=1) + 8).alarm.all()
    assert detector.process_many(normal(2000, 3, seed=2)).alarm.mean() < 0.01


@pytest.mark.parametrize("stay", [200, 3000])
def test_regimes_that_alternate_both_become_normal(stay):
    X = normal(60_000, 3) + 10 * (np.arange(60_000) // stay % 2)[:, None]
    assert LevelSetDetector().process_many(X).alarm[30_000:].mean() < 0.01


@pytest.mark.parametrize("refit_every", [None, 1])
def test_a_spike_does_not_vouch_for_the_next(refit_every):
    detector, spike = trained(normal(700, 3), refit_every=refit_every), [9.0, 0, 0]
    X = np.r_[[spike], np.zeros((1, 3)), [spike], normal(200, 3, seed=1), [spike]]
    assert detector.process_many(X).alarm[[0, 2, -1]].all()


def test_any_change_in_a_constant_alarms_and_larger_ones_score_higher():
    detector = trained(np.tile([5, 10, 2], (1000, 1)))
    assert detector.score_one(event(5, 10, 2)) == 0
    assert detector.explain_one(event(5, 10, 3)).alarm
    assert detector.score_one(event(5, 10, 1e300)) > detector.score_one(event(5, 10, 300))
    assert detector.score_one(event(5, 10, 300)) > detector.score_one(event(5, 10, 3))


def test_a_constant_start_recovers():
    detector = trained(np.ones((1024, 3)))
    assert detector.process_many(normal(8000, 3)).alarm[2000:].mean() < 0.003
    assert detector.explain_one(event(9, 0, 0)).alarm


def test_adapt_restarts_the_schedule():
    detector = trained(normal(20_000, 2))
    sigma = detector.last_fit.sigma
    detector.adapt()
    result = detector.process_many(normal(300, 2, seed=1) + 50)
    assert result.alarm.sum() <= 2
    assert (result.fits[0][1].n, result.fits[0][1].sigma > 2 * sigma) == (64, True)


@pytest.mark.parametrize("at", [450, 900, 3000])
def test_a_row_counter_hides_nothing(at):
    X = np.c_[normal(4000, 2), np.arange(4000)]
    X[at, 0] = 12
    alarms = LevelSetDetector().process_many(X).alarm
    assert alarms[at]
    assert alarms.sum() < 15


def test_a_slow_slide_out_of_the_known_range_alarms():
    X = autoregressive(0.98, 21_000, 1)
    X[20_000:, 0] -= np.linspace(0, 12, 1000)
    assert LevelSetDetector().process_many(X).alarm[-200:].mean() > 0.9


def test_units_and_offsets_do_not_matter():
    X = normal(20_000, 4)
    X[::2500, 3] += 9
    alarms = LevelSetDetector().process_many(X * [1e-6, 1e6, 1, 1e-3] + [0, 0, -5, 1e9]).alarm
    assert alarms[2500::2500].all()
    assert alarms.mean() < 0.003


def test_frequent_sentinels_do_not_blunt_the_scale():
    X = normal(5000, 2)
    X[::50, 0] = 999_999
    assert trained(X).explain_one(event(12, 0)).alarm


def test_a_quantised_sensor_does_not_drown_the_others():
    X = np.c_[normal(3000, 2), 0.054711 + 0.327927 * np.round(0.7 * normal(3000, 1, seed=1))]
    X[:70, 2] = 0.382638
    assert trained(X).explain_one(event(9, 0, 0.054711)).alarm


def test_flags_counts_and_constants_keep_the_rate():
    rng = np.random.default_rng(0)
    X = np.c_[rng.random(50_000) < 0.05, rng.poisson(3, 50_000), np.full(50_000, 0.1), normal(50_000, 1)]
    detector = LevelSetDetector()
    assert detector.process_many(X).alarm.mean() < 0.002
    assert detector.explain_one(event(False, 40, 0.1, 0.0)).alarm


def test_unusable_values_are_gaps():
    events, junk = as_dicts(normal(1500, 3)), [np.inf, -np.inf, np.nan, None, "n/a", [1], 10**400]
    dirty, gappy = LevelSetDetector(), LevelSetDetector()
    for i, x in enumerate(events):
        dirty.learn_one(x | {"x1": junk[i % 7]} if i % 5 == 1 else x | {"x2": str(x["x2"])})
        gappy.learn_one({"x0": x["x0"], "x2": x["x2"]} if i % 5 == 1 else x)
    assert dirty.to_bytes() == gappy.to_bytes()


def test_huge_values_poison_nothing():
    X = normal(6000, 3)
    X[[3, 40, 2000], 0] = 1e308, -1e308, 1e200
    detector = LevelSetDetector()
    result = detector.process_many(X, explain=True)
    assert np.isfinite(result.score).all()
    assert result.alarm[2000]
    assert result.alarm.mean() < 0.004
    assert detector.explain_one(event(9, 0, 0)).alarm


def test_a_late_feature_is_taken_up_quietly():
    detector = trained(normal(100_000, 3))
    assert detector.process_many(pd.DataFrame(normal(3000, 4, seed=1))).alarm.mean() < 0.004
    verdict = detector.explain_one(event(0, 0, 0, 9))
    assert (verdict.alarm, verdict.causes[0].feature) == (True, 3)


def test_a_gap_between_two_modes_is_no_alarm():
    X = normal(5000, 2) + 30 * (np.arange(5000) % 2)[:, None] * [1, 0]
    detector = trained(np.random.default_rng(0).permutation(X))
    assert detector.explain_one(event(15, 0)).alarm
    assert not detector.explain_one({1: 0.0}).alarm


def test_a_spike_names_its_feature_with_values_in_the_datas_units():
    scale, offset = np.logspace(-2, 3, 10), np.arange(10) * 100
    detector, right = trained(normal(5000, 10) * scale + offset), 0
    for i, z in enumerate(normal(200, 10, seed=1)):
        z[i % 10] = 7
        verdict = detector.explain_one(event(*z * scale + offset))
        cause = verdict.causes[0]
        right += verdict.alarm and cause.feature == i % 10
        assert cause.observed == (z * scale + offset)[cause.feature]
        assert abs(cause.expected - offset[cause.feature]) < 1.5 * scale[cause.feature]
        assert sum(verdict.contributions.values()) == pytest.approx(1)
    assert right >= 190


def test_a_broken_correlation_names_both_and_a_spike_only_one():
    X = normal(5000, 10)
    X[:, 1] = 0.95 * X[:, 0] + np.sqrt(1 - 0.95**2) * X[:, 1]
    detector = trained(X)
    broken = detector.explain_one(event(1.5, -1.5, *X[0, 2:]))
    assert broken.alarm
    assert {cause.feature for cause in broken.causes} == {0, 1}
    assert [cause.feature for cause in detector.explain_one(event(7, 0, *X[0, 2:])).causes] == [0]


def test_blocks_explain_as_the_loop_does():
    X = mixture(3000)
    X[1000::250] += 20
    found, detector = LevelSetDetector().process_many(X, explain=True).explanations, LevelSetDetector()
    expected = {}
    for i, row in enumerate(X):
        if (verdict := detector.explain_one(event(*row))).alarm:
            expected[i] = verdict.causes
        detector.learn_one(event(*row))
    assert found == expected
    assert len(found) >= 8


@pytest.mark.parametrize("glitch", [-9999, 2**32])
def test_a_glitch_in_warm_up_blinds_nothing(glitch):
    X = np.c_[normal(10_000, 1).cumsum(axis=0), normal(10_000, 2, seed=1)]
    X[30, 0] = glitch
    assert trained(X).explain_one(event(X[-1, 0], 9, 0)).alarm


def test_a_machine_that_reads_zero_when_off_blinds_nothing():
    X = normal(20_000, 3)
    X[:, :2] = (50 + X[:, :2]) * (np.arange(20_000) % 1440 < 480)[:, None]
    assert trained(X).explain_one(event(*X[-1, :2], 9)).alarm


@pytest.mark.parametrize("clock", [lambda t: t // 60 % 24, lambda t: t % 5000])
def test_clocks_and_counters_that_reset_do_not_flood(clock):
    X = np.c_[clock(np.arange(60_000)), normal(60_000, 2)]
    assert LevelSetDetector().process_many(X).alarm[5000:].mean() < 0.002


@pytest.mark.parametrize("apart", [[5, 0], [5, 5], [5] * 8])
def test_the_hole_between_two_modes_alarms(apart):
    X = normal(5000, len(apart)) + np.random.default_rng(1).choice([-1, 1], (5000, 1)) * apart
    assert trained(X).explain_one(event(*np.zeros(len(apart)))).alarm


def test_a_long_tail_is_rarely_taken_for_a_gross_fault():
    streams = (np.random.default_rng(seed).exponential(size=(3000, 1)) for seed in range(20))
    assert sum(LevelSetDetector().process_many(X).score.max() > 6 for X in streams) <= 1
