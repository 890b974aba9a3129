"""The kinds of stream that an on-call engineer meets: which of them page, and which must not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from isoline import LevelSetDetector, StreamMonitor
from tests.streams import autoregressive, normal

DAY = 144


def noise(rows, seed=0):
    return normal(rows, 1, seed)[:, 0]


def timed(values, step="10min"):
    return pd.DataFrame({"t": pd.date_range("2026-03-02", periods=len(values), freq=step), "v": values})


def incidents(values, step="10min", **options):
    return StreamMonitor(time="t", detector=options, drift=None).process(timed(values, step)).incidents


def pages(values, step="10min", **options):
    return [each["end_n"] - 1 for each in incidents(values, step, **options) if each["status"] == "open"]


def shifts(days, seed=0):
    """A plant that runs from 06:00 to 14:00."""
    hour = np.arange(days * DAY) % DAY / 6
    return 5 + 40 * ((hour >= 6) & (hour < 14)) + 0.5 * noise(len(hour), seed)


@pytest.mark.parametrize("seed", range(3))
def test_an_on_off_day_is_learned_and_a_skipped_shift_pages(seed):
    values = shifts(20, seed)
    values[18 * DAY : 19 * DAY] = 5 + 0.5 * noise(DAY, seed + 9)
    assert [page for page in pages(values) if page > 3 * DAY] == [18 * DAY + 36]


def test_a_week_is_learned_and_a_weekend_on_a_wednesday_pages():
    hours = np.arange(9 * 168)
    values = 100 + 60 * np.sin(hours * np.pi / 24) ** 2 * (hours // 24 % 7 < 5) + 2 * noise(len(hours))
    wednesday = 8 * 168 + 48
    values[wednesday : wednesday + 24] = 100 + 2 * noise(24, 1)
    late = [page for page in pages(values, "1h") if page > 4 * 168]
    assert len(late) == 1
    assert wednesday < late[0] < wednesday + 12


def test_a_scheduled_job_is_routine_only_at_its_hour():
    values = 10 + noise(25 * DAY).reshape(25, DAY)
    values[:, 130:133] += 70 + 3 * noise(75, 1).reshape(25, 3)
    values[23, 60:63] += 70
    *nights, odd = (page for page in pages(values.ravel()) if page > 7 * DAY)
    assert odd == 23 * DAY + 60
    assert len(nights) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_job_may_start_a_little_late(seed):
    values = 10 + noise(24 * 288, seed).reshape(24, 288)
    for day, start in enumerate(np.random.default_rng(seed).integers(40, 42, 24)):
        values[day, start : start + 6] += 90
    assert len([page for page in pages(values.ravel(), "5min") if page > 8 * 288]) <= 1


@pytest.mark.parametrize("still", [0, 0.02])
@pytest.mark.parametrize("opens", [200, 500])
def test_still_nights_are_neither_stuck_nor_a_reason_to_start_afresh(still, opens):
    minute = np.arange(10 * 1440) % 1440
    values = (100 + 10 * noise(len(minute))) * np.where((minute >= opens) & (minute < opens + 600), 1, still)
    values[-700] += 150
    assert [page for page in pages(values, "1min") if page > 6 * 1440] == [len(values) - 700]


def test_a_weekday_that_begins_within_a_half_hour_is_learned():
    slot = np.arange(42 * 288)
    values = (
        30 + 60 * ((slot % 288 >= 100) & (slot % 288 < 207) & (slot // 288 % 7 < 5)) + 2 * noise(len(slot))
    )
    assert not [page for page in pages(values, "5min") if page > 22 * 288]


def test_a_small_jump_in_a_smooth_signal_pages():
    values = 100 * np.sin(np.arange(3000) / 37) + 0.01 * noise(3000)
    values[2500:] += 6
    assert [page for page in pages(values, "7s") if page > 300] == [2500]


@pytest.mark.parametrize("seed", range(3))
def test_a_collapse_pages_however_wide_the_usual_range(seed):
    values = 5000 * np.exp(0.4 * autoregressive(0.995, 5000, 1, seed)[:, 0] + 0.03 * noise(5000, seed + 9))
    values[4500:] *= np.maximum(1 - np.arange(500) / 10, 0.005)
    assert any(4500 <= page < 4520 for page in pages(values))


@pytest.mark.parametrize("factor", [12, 1e5])
def test_a_spike_pages_once_a_noisy_start_is_long_past(factor):
    values = 70 + noise(3000) * np.where(np.arange(3000) < 500, factor, 1)
    values[2900] += 20
    assert [page for page in pages(values) if page > 1500] == [2900]


def test_a_mild_shift_pages_only_at_a_higher_rate():
    values = noise(4000) + 0.7 * ((np.arange(4000) >= 3000) & (np.arange(4000) < 3100))
    assert not pages(values)
    assert any(3000 <= page < 3100 for page in pages(values, alarm_rate=0.003))


def test_a_trend_is_quiet_and_hides_no_spike():
    values = 0.05 * np.arange(6000) + noise(6000)
    values[5000] += 15
    assert [page for page in pages(values) if page > 200] == [5000]


@pytest.mark.parametrize("restart_every", [10**9, 2000])
def test_a_total_is_judged_by_its_rate(restart_every):
    rises = pd.Series(np.random.default_rng(0).poisson(400, 9000))
    rises[8500:8510] = 0
    total = rises.groupby(rises.index // restart_every).cumsum().to_numpy(float)
    assert [page for page in pages(total) if page > 100] == [8500]


def test_a_slow_total_and_missed_readings_are_quiet():
    assert len(pages(np.cumsum(np.random.default_rng(0).random(20_000) < 0.002) * 1.0)) <= 4
    table = timed(np.random.default_rng(0).poisson(400, 5000).cumsum() * 1.0).drop(range(3000, 3040))
    assert not StreamMonitor(time="t", drift=None, silence=False).process(table).incidents


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("size", "delay"), [(2, 60), (-3, 25), (12, 1)])
def test_a_lasting_step_is_one_incident_that_becomes_the_new_normal(size, delay, seed):
    values = noise(7000, seed) + size * (np.arange(7000) >= 3000)
    opened, closed = incidents(values)
    assert 3000 <= opened["end_n"] - 1 < 3000 + delay
    assert closed["outcome"] == "accepted"


def test_a_stuck_reading_pages_unless_that_is_its_habit():
    values = 20 + noise(3000)
    values[2500:2560] = values[2499]
    [page] = pages(values)
    assert 2500 < page < 2540
    assert not [page for page in pages(np.repeat(np.arange(60) % 3 + 20.0, 50)) if page > 2000]


def test_a_rise_in_the_noise_pages():
    [page, *_] = pages(noise(4000) * np.where(np.arange(4000) < 3000, 1, 3))
    assert 3000 <= page < 3030


def test_a_fault_pages_each_time_and_ends_when_its_values_do():
    values, starts = noise(12_000), range(2000, 12_000, 1700)
    for start in starts:
        values[start : start + 15] += 25
    closed = [each for each in incidents(values) if each["status"] == "closed"]
    assert pages(values) == list(starts)
    assert all(15 <= each["count"] <= 18 for each in closed)
    assert {each["outcome"] for each in closed} == {"recovered"}


def test_a_spike_that_has_become_routine_stops_paging():
    values = noise(10_000) + 25 * (np.random.default_rng(1).random(10_000) < 0.01)
    values[9500] = 500
    assert [page for page in pages(values) if page > 2000] == [9500]


@pytest.mark.parametrize("days", [0.5, 2, 9])
def test_an_outage_is_not_learned_as_the_level_or_the_season(days):
    values = 100 + 40 * np.sin(np.arange(30 * DAY) * 2 * np.pi / DAY) + 2 * noise(30 * DAY)
    end = 14 * DAY + int(days * DAY)
    values[14 * DAY : end] = 0
    values[end + DAY] -= 40
    assert [page for page in pages(values) if page > 3 * DAY] == [14 * DAY, end + DAY]


def test_something_clearly_worse_opens_a_new_incident():
    values = noise(4000) + 10 * (np.arange(4000) >= 3500)
    values[3700:3705] += 100
    found = incidents(values)
    assert [(each["status"], each["outcome"]) for each in found[:3]] == [
        ("open", None),
        ("closed", "worsened"),
        ("open", None),
    ]
    assert found[2]["end_n"] == 3701


@pytest.mark.parametrize("seed", range(5))
def test_a_gross_outlier_pages_from_the_twentieth_event(seed):
    assert pages(np.r_[50 + noise(19, seed), 150, 50 + noise(20, seed + 9)], "1D") == [19]


def test_young_streams_seldom_page():
    rising = [0.04 * np.arange(300) + noise(300, seed) for seed in range(40)]
    assert sum(len(pages(values, "1min")) for values in rising) <= 2


def test_a_small_change_to_a_constant_is_soon_normal():
    values = np.r_[np.full(600, 48_000.0), np.full(600, 48_001.0), 0, np.full(50, 48_001.0)]
    first, _, second, _ = found = incidents(values)
    assert (first["end_n"], second["end_n"]) == (601, 1201)
    assert found[1]["count"] < 20


def test_a_mostly_idle_feature_is_expected_to_be_idle():
    values = np.r_[np.random.default_rng(0).exponential(1000, 3000) * (noise(3000) > 1), [2e8] * 5]
    cause = incidents(values)[-1]["causes"][0]
    assert (cause["observed"], cause["expected"]) == (2e8, pytest.approx(0, abs=1000))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    size=st.sampled_from([-9999.0, 30.0, 1e6, 1e30, -1e300]),
    is_noisy=st.booleans(),
    start=st.sampled_from([0, 3, 12, 40, 300, 2500]),
    length=st.sampled_from([1, 5, 20, 200, 1500]),
    features=st.sampled_from([1, 3]),
    phi=st.sampled_from([0, 0.9]),
)
def test_no_glitch_leaves_the_model_blind(seed, size, is_noisy, start, length, features, phi):
    X = 60 + autoregressive(phi, start + length + 3000, features, seed)
    X[start : start + length, 0] = size * (noise(length, seed) if is_noisy else 1)
    X[-1, 0] += 20
    result = LevelSetDetector().process_many(X)
    assert result.alarm[-1]
    assert result.alarm[-1000:].mean() < 0.02


def test_long_tails_beside_a_feature_do_not_hide_its_spike():
    X = np.c_[np.random.default_rng(3).lognormal(0, 1.2, (20_000, 3)), noise(20_000)]
    X[4000::4000, 3] = 10
    assert LevelSetDetector().process_many(X).alarm[4000::4000].all()


def test_a_growing_spread_stays_near_the_rate():
    X = normal(60_000, 3) * np.geomspace(1, 8, 60_000)[:, None]
    assert LevelSetDetector().process_many(X).alarm.mean() < 0.003


def test_contamination_keeps_early_outliers_from_raising_the_bar():
    X = normal(4000, 2)
    X[10:400:20], X[1000::1000] = 9 * np.c_[np.cos(np.arange(20)), np.sin(np.arange(20))], 6
    assert LevelSetDetector(contamination=0.05).process_many(X).alarm[1000::1000].all()


@pytest.mark.parametrize("seed", range(6))
def test_contamination_allows_for_a_few_more_outliers_than_were_stated(seed):
    X, rows = normal(1500, 4, seed), [*range(20, 600, 17), 1499]
    X[rows] *= np.linspace(7, 11, len(rows))[:, None] / np.linalg.norm(X[rows], axis=1, keepdims=True)
    X[-1] *= 0.7
    assert LevelSetDetector(contamination=0.05).process_many(X).alarm[-1]


@pytest.mark.parametrize("is_relative", [True, False])
def test_a_value_is_judged_against_its_own_category_among_many(is_relative):
    rng, rows = np.random.default_rng(0), 120_000
    device, is_fault = rng.integers(10_000, size=rows), rng.random(rows) < 0.003
    level = rng.lognormal(4, 1, 10_000)[device]
    reading = level + (noise(rows) + 12 * is_fault) * (0.05 * level if is_relative else 1)
    table = pd.DataFrame({"device": device.astype(str), "reading": reading})
    result = LevelSetDetector(categorical=["device"]).process_many(table, explain=True)
    assert average_precision_score(is_fault[60_000:], result.score[60_000:]) > 0.8
    found = np.flatnonzero(is_fault & result.alarm)[-20:]
    assert np.median([abs(result.explanations[row][0].expected / level[row] - 1) for row in found]) < 0.1


@pytest.mark.parametrize("min_change", [{"v": "5%"}, {"v": 40}, "5%"])
def test_min_change_ignores_what_is_too_small_to_matter(min_change):
    values = 800 + noise(4000)
    values[2000:2010] += 30
    values[3000] -= 50
    assert pages(values) == [2000, 3000]
    assert pages(values, min_change=min_change) == [3000]
    assert LevelSetDetector(min_change=min_change).process_many(timed(values)).alarm.sum() == 1


@pytest.mark.parametrize(("step", "rows"), [("1min", 120), ("5min", 24)])
def test_accept_after_takes_a_duration(step, rows):
    _, closed = incidents(noise(3000) + 20 * (np.arange(3000) >= 2000), step, accept_after="2h")
    assert (closed["outcome"], closed["count"]) == ("accepted", pytest.approx(rows, abs=2))


def test_the_band_holds_normal_values_and_an_alarm_leaves_it():
    values = 100 + 40 * np.sin(np.arange(20 * DAY) * 2 * np.pi / DAY) + noise(20 * DAY)
    values[-5] += 12
    result = LevelSetDetector(time="t").process_many(timed(values), bands=True)
    (low, expected, high), late = result.bands[:, -1000:, 0], values[-1000:]
    assert np.flatnonzero((late < low) | (late > high)).tolist()[-1] == 995
    assert np.mean((late >= low) & (late <= high)) > 0.99
    assert np.median(high - low) < 12
    assert np.median(abs(late - expected)) < 1
    assert result.cycles[-1000:, 0] == pytest.approx(
        40 * np.sin(np.arange(20 * DAY) * 2 * np.pi / DAY)[-1000:], abs=4
    )


def test_an_idle_features_small_blips_stop_paging_but_a_glitch_does_not_blind_it():
    rng = np.random.default_rng(0)
    errors = rng.uniform(1, 2, 30_000) * (rng.random(30_000) < 0.001)
    errors[6000::6000] = 400
    late = {page for page in pages(errors, "1min") if page >= 12_000}
    assert late >= {12_000, 18_000, 24_000}
    assert len(late) < np.count_nonzero(errors[12_000:]) / 2
    idle = np.zeros(3000)
    idle[500], idle[2500] = 1e30, 5
    assert pages(idle) == [500, 2500]
