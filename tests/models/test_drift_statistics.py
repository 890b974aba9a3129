"""L2Drift's distances, false-alarm rates and power."""

from functools import cache

import numpy as np
import pytest
from numpy.random import default_rng
from river import datasets

from benchmarks.drift_streams import CHANGES, autoregressive, gaussian_l2, usual
from isoline import L2Drift


def verdicts(rows, **options):
    return [window for window in L2Drift(**options).update_many(rows) if window.drift]


def pinned_l2(window, before, after):
    return [w.l2 for w in L2Drift(window).pin(before).update_many(after) if not w.early]


@pytest.mark.parametrize("d", [1, 2, 8])
@pytest.mark.parametrize(("shift", "spread"), [(0.5, 1.0), (2.0, 1.0), (0.0, 1.5)])
@pytest.mark.parametrize("window", [256, 4096])
def test_l2_matches_the_closed_form(d, shift, spread, window):
    rng = default_rng(0)
    mean, units = shift * np.eye(d)[0], 10.0 ** np.arange(d)
    before, after = rng.normal(size=(20_000, d)), rng.normal(mean, spread, (40_000, d))
    measured = np.mean(pinned_l2(window, before * units + 1e9, after * units + 1e9))
    assert measured == pytest.approx(gaussian_l2(np.eye(d), spread**2 * np.eye(d), mean), rel=0.1)


@pytest.mark.parametrize("d", [1, 8, 128])
def test_a_shift_of_every_feature_has_one_size_in_any_dimension(d):
    rng = default_rng(0)
    measured = np.mean(pinned_l2(512, rng.normal(size=(8000, d)), rng.normal(1, 1, (8000, d))))
    assert measured == pytest.approx(np.sqrt(1 - np.exp(-1 / 5)), rel=0.05)


@pytest.mark.parametrize("d", [1, 8, 128])
def test_l2_is_near_zero_without_drift(d):
    windows = L2Drift(256).update_many(default_rng(0).normal(size=(10_000, d)))
    assert np.mean([window.l2 for window in windows]) < 0.025


@cache
def shuttle():
    return np.array([list(x.values()) for x, _ in datasets.Shuttle().take(20_000)], float)


QUIET = {
    "normal": usual,
    "one feature": lambda rng, n: rng.normal(size=(n, 1)),
    "Cauchy": lambda rng, n: rng.standard_cauchy((n, 8)),
    "lognormal": lambda rng, n: np.exp(2 * usual(rng, n)),
    "counts": lambda rng, n: rng.poisson(0.2, (n, 8)),
    "rare flags": lambda rng, n: rng.random((n, 8)) < 0.003,
    "gaps": lambda rng, n: np.where(rng.random((n, 8)) < 0.3, np.nan, usual(rng, n)),
    "real table": lambda rng, n: rng.permutation(shuttle())[:n],
    "AR(1) 0.9": lambda rng, n: autoregressive(rng, n, 0.9),
    "AR(1) 0.99": lambda rng, n: autoregressive(rng, n, 0.99),
    "AR(1) 0.99, one feature": lambda rng, n: autoregressive(rng, n, 0.99, 1),
}


@pytest.mark.parametrize("kind", QUIET)
def test_the_false_alarm_rate_holds(kind):
    streams = (QUIET[kind](default_rng(seed), 11 * 512) for seed in range(80))
    flags = [w.drift for rows in streams for w in L2Drift(false_alarm_rate=0.01).update_many(rows)]
    assert np.mean(flags) <= 0.02


@pytest.mark.parametrize("kind", ["normal", "one feature", "lognormal", "gaps"])
def test_the_false_alarm_rate_is_near_the_asked_one_on_independent_rows(kind):
    streams = (QUIET[kind](default_rng(seed), 21 * 512) for seed in range(100))
    flags = [w.drift for rows in streams for w in L2Drift(false_alarm_rate=0.05).update_many(rows)]
    assert 0.4 <= np.mean(flags) / 0.05 <= 1.2


def test_a_faint_cycle_does_not_delay_a_jump():
    rows = default_rng(0).normal(size=30_000) + 0.25 * np.sin(np.arange(30_000) / 230)
    rows[29_000:] += 7
    assert any(29_000 < window.end <= 29_032 for window in verdicts(rows))


def test_an_incident_in_the_first_window_is_outlived():
    rows = default_rng(0).normal(size=17_000)
    rows[100:400] += 300
    rows[16_000:] += 2
    assert [16_000 < window.end <= 16_064 for window in verdicts(rows)] == [True]


def test_p_values_hold_in_the_tail_without_being_idle():
    windows = L2Drift(false_alarm_rate=1e-12).update_many(usual(default_rng(0), 4000 * 512))
    p_values = np.array([window.p_value for window in windows])
    for level in 0.1, 0.01:
        assert level / 10 < np.mean(p_values < level) <= level
    assert p_values.min() > 1e-5


@pytest.mark.parametrize("change", list(CHANGES)[:4])
def test_small_changes_are_flagged_within_two_windows_and_named(change):
    draw, moved = CHANGES[change]
    successes = 0
    for rng in map(default_rng, range(60)):
        detector = L2Drift()
        detector.update_many(usual(rng, rng.integers(1024, 2560)))
        found = [window for window in detector.update_many(draw(rng, 1024)) if window.drift]
        successes += bool(found) and (not moved or set(list(found[0].contributions)[: len(moved)]) == moved)
    assert successes >= 54


@pytest.mark.parametrize("d", [1, 8, 128])
def test_a_jump_is_one_verdict_within_64_events(d):
    for rng in map(default_rng, range(10)):
        rows, at = rng.normal(size=(5000, d)), rng.integers(512, 2500)
        rows[at:, d // 2] += 3
        (window,) = verdicts(rows, false_alarm_rate=1e-4)
        assert at < window.end <= at + 64
        assert next(iter(window.contributions)) == d // 2
        assert sum(window.contributions.values()) == pytest.approx(1)
        assert window.l2 > 0 and window.onset


def test_a_pinned_reference_adds_up_a_creep_that_a_learned_one_follows():
    rng = default_rng(0)
    rows = usual(rng, 200_000)
    rows[:, 4] += np.linspace(0, 0.5, len(rows))
    pinned = L2Drift().pin(usual(rng, 5000)).update_many(rows)
    assert not any(window.drift for window in pinned[:10])
    assert all(window.drift and not window.early for window in pinned[-10:])
    assert len(verdicts(rows)) <= 2


def test_a_pinned_reference_reports_the_return_to_normal():
    rng = default_rng(0)
    detector = L2Drift().pin(usual(rng, 2000))
    windows = detector.update_many(np.concatenate([usual(rng, 1088) + 3, usual(rng, 1024)]))
    assert [w.onset for w in windows] == [True, False, False, False, False]
    assert [(w.drift, w.early) for w in windows] == [
        (True, True),
        *[(True, False)] * 2,
        *[(False, False)] * 2,
    ]


@pytest.mark.parametrize("kind", ["walk", "trend", "noisy wander", "cycle"])
def test_wandering_streams_give_few_verdicts(kind):
    rng, n = default_rng(0), 100 * 512
    noise, steps = rng.normal(size=(n, 8)), np.arange(n)[:, None]
    rows = {
        "walk": noise.cumsum(axis=0),
        "trend": noise + steps / 500,
        "noisy wander": noise + 0.3 * autoregressive(rng, n, 0.99),
        "cycle": 0.2 * noise + np.sin(steps / 230),
    }[kind]
    assert len(verdicts(rows)) <= 6


def test_a_wandering_feature_hides_neither_a_steady_one_nor_its_own_leap():
    rng = default_rng(0)
    rows = np.column_stack([autoregressive(rng, 8000, 0.995, 1), rng.normal(size=8000)])
    rows[3000:, 1] += 0.6
    rows[7000:, 0] += 30
    first, second = verdicts(rows)
    assert 3000 < first.end < 3512 and next(iter(first.contributions)) == 1 and first.l2 > 0
    assert 7000 < second.end < 7064 and next(iter(second.contributions)) == 0


def test_a_few_wild_values_are_not_drift():
    rows = usual(default_rng(0), 6000)
    rows[[100, 2000, 2001, 3000, 5000], 3] = [1e300, -1e300, 1e9, np.inf, 50]
    assert verdicts(rows) == []
