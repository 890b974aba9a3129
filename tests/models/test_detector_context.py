"""Seasonality, lags, categories and direction."""

import numpy as np
import pandas as pd
import pytest

from isoline import LevelSetDetector
from tests.streams import normal


def office_load(weeks, zone="UTC"):
    times = pd.date_range("2026-02-09", periods=weeks * 168, freq="h", tz=zone)
    busy = (times.dayofweek < 5) * np.where((times.hour >= 8) & (times.hour < 18), 80, 25)
    return pd.DataFrame({"at": times, "load": 20 + busy + 3 * normal(len(times), 1)[:, 0]})


def test_weekends_are_normal_but_not_on_a_tuesday():
    table, detector = office_load(8), LevelSetDetector(seasonality="week", time="at")
    result = detector.process_many(table)
    assert not result.ready[:168].any()
    assert result.alarm[table["at"].dt.dayofweek >= 5].sum() <= 1
    assert not detector.explain_one({"at": "2026-04-11T12:00:00", "load": 20.0}).alarm
    tuesday = detector.explain_one({"at": "2026-04-07T12:00:00", "load": 20.0})
    assert tuesday.alarm
    assert tuesday.causes[0].expected == pytest.approx(100, abs=6)


def test_seasons_follow_the_local_clock_through_summer_time():
    table = office_load(10, "Europe/Paris")
    local, utc = (
        LevelSetDetector(seasonality="week", time="at", timezone=zone).process_many(table).alarm.sum()
        for zone in ("Europe/Paris", "UTC")
    )
    assert local <= 4 < utc


def test_context_gives_the_same_in_a_loop_in_blocks_and_after_a_restore():
    table = office_load(4).assign(shift=lambda t: np.where(t.index % 11, t.index % 3, None))
    options = {
        "seasonality": "day",
        "time": "at",
        "lags": 2,
        "categorical": ["shift"],
        "timezone": "Asia/Kolkata",
    }
    detector, scores = LevelSetDetector(**options), []
    for i, x in enumerate(table.to_dict("records")):
        scores.append(detector.score_one(x))
        detector.learn_one(x)
        if i % 97 == 0:
            detector = LevelSetDetector.from_bytes(detector.to_bytes())
    assert LevelSetDetector(**options).process_many(table).score.tolist() == scores
    assert max(scores) > 1


@pytest.mark.parametrize("lags", [3, 8])
def test_lags_catch_a_flat_stretch_inside_the_range(lags):
    X = np.sin(np.arange(5000) * 2 * np.pi / 50)[:, None] + 0.02 * normal(5000, 1)
    X[4500:4600] = 0.02 * normal(100, 1, seed=1)
    alarms = LevelSetDetector(lags=lags).process_many(X).alarm
    assert alarms[4510:4600].mean() > 0.8
    assert alarms[:4500].mean() < 0.004
    assert LevelSetDetector().process_many(X).alarm[4510:4600].mean() < 0.1


def test_a_value_is_judged_within_its_category_and_a_new_category_alarms():
    shop = np.random.default_rng(0).choice(["cafe", "jeweller", "garage"], 5000)
    amount = pd.Series(shop).map({"cafe": 10, "jeweller": 500, "garage": 200}) * (
        1 + 0.05 * normal(5000, 1)[:, 0]
    )
    detector = LevelSetDetector(categorical=["shop"])
    detector.learn_many(pd.DataFrame({"shop": shop, "amount": amount}))
    assert not detector.explain_one({"shop": "jeweller", "amount": 500}).alarm
    assert detector.explain_one({"shop": "cafe", "amount": 500}).alarm
    new = detector.explain_one({"shop": "casino", "amount": 200})
    assert (new.alarm, new.causes[0].observed) == (True, "casino")


def test_endless_categories_take_bounded_memory_and_do_not_flood():
    detector = LevelSetDetector(categorical=["id"])
    table = pd.DataFrame({"id": [f"user {i}" for i in range(50_000)], "x": normal(50_000, 1)[:, 0]})
    assert detector.process_many(table).alarm.mean() < 0.003
    sizes = []
    for start in range(1, 6):
        detector.learn_many(table.assign(id=table["id"] + f" of {start}"))
        sizes.append(detector.nbytes)
    assert max(sizes) < 1.01 * sizes[1] < 20_000_000


def test_a_direction_ignores_the_other_side_and_keeps_the_rate():
    detector = LevelSetDetector(direction={0: "up", 1: "down"})
    assert 0.0005 < detector.process_many(normal(60_000, 3)).alarm.mean() < 0.0015
    detector = LevelSetDetector.from_bytes(detector.to_bytes())
    rows = [(9, 0, 0), (-9, 0, 0), (0, 9, 0), (0, -9, 0), (0, 0, -9)]
    assert [detector.explain_one(dict(enumerate(row))).alarm for row in rows] == [1, 0, 0, 1, 1]


def test_a_misspelt_field_is_pointed_out():
    detector = LevelSetDetector(seasonality="day", time="ts")
    with pytest.raises(ValueError, match=r"time field 'ts'.*'at'"):
        detector.process_many(office_load(1))
    with pytest.raises(ValueError, match="time field 'ts'"):
        detector.learn_one({"at": 0, "load": 1.0})
    with pytest.warns(UserWarning, match="Load"):
        LevelSetDetector(direction={"Load": "up"}).learn_many(office_load(1))


def test_a_feature_that_takes_a_categorys_place_is_seen():
    detector = LevelSetDetector(categorical=["c"])
    for i, (a, b) in enumerate(normal(1500, 2).tolist()):
        detector.learn_one({"a": a, "c": "u"} if i < 500 else {"a": a, "b": b})
    assert detector.explain_one({"a": 0.0, "b": 50.0}).alarm


def test_empty_rows_leave_no_trace_in_the_lags():
    X = normal(1000, 2)
    X[::7] = np.nan
    kept = ~np.isnan(X[:, 0])
    with_empty, without = (LevelSetDetector(lags=2).process_many(rows).score for rows in (X, X[kept]))
    assert np.array_equal(with_empty[kept], without)


@pytest.mark.parametrize("min_change", [{"amount": 20}, {"amount": "10%"}])
def test_min_change_is_in_the_datas_units_within_a_category(min_change):
    shop = np.tile(["cafe", "garage"], 1000)
    table = pd.DataFrame(
        {"shop": shop, "amount": np.where(shop == "cafe", 10, 200) + 0.1 * normal(2000, 1)[:, 0]}
    )
    detector = LevelSetDetector(categorical=["shop"], min_change=min_change)
    detector.learn_many(table)
    probes = [{"shop": "garage", "amount": amount} for amount in (215, 225)]
    assert [detector.score_one(x) > 3 for x in probes] == [False, True]
    assert (detector.score_each(pd.DataFrame(probes)) > 3).tolist() == [False, True]
