"""L2Drift against a training set, on cycles and on categories, and what its verdicts say."""

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng

from benchmarks.drift_streams import autoregressive
from isoline import L2Drift
from isoline.models.events.rows import Rows

MINUTE, DAY = 60_000_000, 1440


def people(n, seed):
    rng = default_rng(seed)
    region = rng.integers(0, 4, n)
    table = pd.DataFrame({"age": rng.normal(34 + 4 * region, 8), "income": rng.lognormal(10, 0.5, n)})
    return table.assign(region=np.array(list("nesw"))[region], children=rng.poisson(1, n))


def first_verdict(drift, table):
    return next(window for window in drift.update_many(table) + drift.finish() if window.drift)


def test_the_last_window_is_tested_once():
    drift = L2Drift("1d", time="t", categorical=["region"]).pin(people(5000, 0))
    day = people(3000, 1).assign(t=pd.date_range("2026-03-02", periods=3000, freq="20s", tz="UTC"))
    assert drift.update_many(day) == []
    (window,) = drift.finish()
    assert (window.start, window.end, window.drift) == (0, 3000, False)
    assert window.time == pd.Timestamp("2026-03-03").value // 1000
    assert drift.finish() == []
    assert drift.update_many(day.assign(t=day.t + pd.Timedelta("1d"))) == []
    assert [(window.start, window.end) for window in drift.finish()] == [(3000, 6000)]


@pytest.mark.parametrize(("n", "ends"), [(0, []), (100, []), (400, []), (527, []), (528, [528]), (1024, [])])
def test_finish_needs_a_reference_and_sixteen_events(n, ends):
    drift = L2Drift()
    drift.update_many(default_rng(0).normal(size=(n, 2)))
    assert [window.end for window in drift.finish()] == ends


ORDERS = {
    "as drawn": lambda table: table,
    "by a feature": lambda table: table.sort_values("age"),
    "downwards": lambda table: table.sort_values("age", ascending=False),
    "by a rounded feature": lambda table: table.iloc[np.argsort(table.age // 10)],
    "by two columns": lambda table: table.sort_values(["children", "age"]),
    "by a category": lambda table: table.sort_values("region"),
    "by a column that is not there": lambda table: table.iloc[
        np.argsort(table.age + default_rng(0).normal(0, 8, len(table)))
    ],
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("window", [512, 3000])
def test_the_order_of_a_training_set_neither_hides_a_shift_nor_makes_one(order, window):
    drift = L2Drift(window, categorical=["region"]).pin(ORDERS[order](people(20_000, 0)))
    live = people(6000, 1)
    assert not any(w.drift for w in drift.clone(include_attributes=True).update_many(live))
    windows = drift.update_many(live.assign(age=live.age + 5))
    assert all(w.drift and w.changes[0].feature == "age" for w in windows)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("phi", [0.5, 0.9])
def test_a_stream_that_wanders_like_its_training_set_is_quiet(phi, shuffled):
    flags = []
    for rng in map(default_rng, range(20)):
        training = autoregressive(rng, 20_000, phi, 3)
        drift = L2Drift(false_alarm_rate=0.01).pin(rng.permutation(training) if shuffled else training)
        flags += [window.drift for window in drift.update_many(autoregressive(rng, 20 * 512, phi, 3))]
        assert any(window.drift for window in drift.update_many(autoregressive(rng, 1024, phi, 3) + 2))
    assert np.mean(flags) <= 0.02


def test_a_training_set_with_times_is_put_in_their_order():
    table = pd.DataFrame(
        {"t": 1_700_000_000 + np.arange(3000), "x": autoregressive(default_rng(0), 3000, 0.9, 1)[:, 0]}
    )
    one, other = (L2Drift(time="t").pin(each).to_bytes() for each in (table, table.sort_values("x")))
    assert one == other


def test_a_long_training_set_with_a_constant_stays_exact():
    rows = np.column_stack([default_rng(0).normal(size=1_000_000), np.full(1_000_000, 0.3)])
    assert not any(window.drift for window in L2Drift().pin(rows).update_many(rows[:20_000]))


@pytest.mark.parametrize("at", [0, 10, 300, 5000])
@pytest.mark.parametrize("kind", ["normal", "flag", "constant"])
@pytest.mark.parametrize("glitch", [1e6, -1e300])
def test_a_glitch_hides_no_later_drift(at, kind, glitch):
    rows = default_rng(at).normal(size=(8000, 3))
    rows[:, 0] = {"normal": rows[:, 0], "flag": rows[:, 0] > 1, "constant": 5.0}[kind]
    rows[at, 0] = glitch
    rows[7000:, 0] += 1
    (window,) = (window for window in L2Drift().update_many(rows) if window.drift)
    assert 7000 < window.end <= 7128 and window.changes[0].feature == 0


def test_without_learning_the_reference_stays_and_verdicts_repeat():
    rng, drift = default_rng(0), L2Drift()
    drift.update_many(rng.normal(size=(2048, 2)))
    revision = drift.revision
    windows = drift.update_many(rng.normal(1, 1, (2000, 2)), learn=False)
    assert [(w.drift, w.onset) for w in windows] == [(True, True), *[(True, False)] * 3]
    assert drift.revision == revision


def daily(days, seed):
    cycle = 60 * np.sin(np.arange(days * DAY) * 2 * np.pi / DAY)
    return (100 + cycle) * default_rng(seed).normal(1, 0.02, days * DAY), cycle


@pytest.mark.parametrize("window", [512, "1h", "1d"])
def test_a_known_cycle_is_no_drift_and_hides_none(window):
    values, cycle = daily(20, 0)
    values[15 * DAY :] *= 1.15
    cycle[: 2 * DAY] = np.nan
    rows = Rows(("x",), values[:, None], np.arange(len(values)) * MINUTE)
    found = [
        w for w in L2Drift(window).update_many(rows, cycles=cycle[:, None]) if w.drift and w.end > 2 * DAY
    ]
    assert 15 * DAY < found[0].end < 15 * DAY + 60
    assert (found[0].changes[0].median_before, found[0].changes[0].median_after) == pytest.approx(
        (100, 115), abs=3
    )


def test_a_time_far_ahead_stops_no_window():
    times = np.arange(10 * DAY) * MINUTE
    times[3000] += 3650 * DAY * MINUTE
    windows = L2Drift("1d").update_many(Rows(("x",), default_rng(0).normal(size=(10 * DAY, 1)), times))
    assert [window.end for window in windows] == [day * DAY for day in range(2, 10)]


@pytest.mark.parametrize(("shift", "spread"), [(6, 1), (0, 2), (1000, 3)])
def test_a_verdict_gives_the_median_and_the_spread(shift, spread):
    training, live = people(20_000, 0)[["age", "income"]], people(4000, 1)[["age", "income"]]
    live["age"] = 40 + shift + spread * (live.age - 40)
    early, full = L2Drift(3000).pin(training).update_many(live)
    assert early.early and early.changes[0].feature == full.changes[0].feature == "age"
    change, after = full.changes[0], live.age[full.start : full.end]
    deviations = [(each.quantile(0.75) - each.quantile(0.25)) / 1.349 for each in (training.age, after)]
    assert change.median_before == pytest.approx(training.age.median(), abs=0.1)
    assert change.median_after == pytest.approx(after.median(), abs=0.3 * deviations[1])
    assert (change.spread_before, change.spread_after) == pytest.approx(deviations, rel=0.2)
    assert full.l2 > full.threshold > 0


def test_an_early_verdict_describes_the_events_since_the_jump():
    for rng in map(default_rng, range(40)):
        rows = rng.normal(size=(2300, 3))
        rows[2100:, 1] += 3
        change = first_verdict(L2Drift(false_alarm_rate=1e-4), rows).changes[0]
        assert change.feature == 1 and change.median_after == pytest.approx(3, abs=1.2)


def test_the_median_of_counts_is_a_count():
    rng = default_rng(0)
    window = L2Drift().pin(rng.poisson(2, (5000, 1))).update_many(rng.poisson(4, (1000, 1)))[-1]
    assert (window.changes[0].median_before, window.changes[0].median_after) == (2, 4)


def test_a_column_that_goes_null_says_so():
    live = people(4000, 1)[["age", "income"]]
    live.loc[::10, "income"] = None
    window = L2Drift(3000).pin(people(20_000, 0)[["age", "income"]]).update_many(live)[-1]
    change = window.changes[0]
    assert (change.feature, change.missing_before, change.missing_after) == ("income", 0, pytest.approx(0.1))
    assert window.drift and window.l2 >= 0.1


def test_gaps_where_there_were_none_are_found_early():
    rows = default_rng(0).normal(size=(3000, 3))
    rows[2000::10, 1] = np.nan
    window = first_verdict(L2Drift(), rows)
    assert 2000 < window.end < 2400 and window.early and window.changes[0].feature == 1


def shops(rng, n, weights):
    return pd.DataFrame(
        {"shop": rng.choice(len(weights), n, p=weights / weights.sum()), "x": rng.normal(size=n)}
    )


@pytest.mark.parametrize(
    "weights", [np.ones(500), 1 / np.arange(1, 501), np.ones(3000)], ids=["even", "Zipf", "too many"]
)
def test_many_categories_keep_the_false_alarm_rate(weights):
    rng = default_rng(0)
    drift = L2Drift(false_alarm_rate=0.02, categorical=["shop"]).pin(shops(rng, 50_000, weights))
    assert np.mean([window.drift for window in drift.update_many(shops(rng, 200 * 512, weights))]) <= 0.04


@pytest.mark.parametrize("pinned", [False, True])
def test_a_change_in_many_small_shares_is_drift(pinned):
    rng, weights = default_rng(0), np.ones(400)
    drift = L2Drift(3000, categorical=["shop"])
    (drift.pin if pinned else drift.update_many)(shops(rng, 21_000, weights))
    weights[::2] *= 1.8
    change = first_verdict(drift, shops(rng, 3000, weights)).changes[0]
    assert change.feature == "shop"
    assert [int(each.category) % 2 for each in change.gained + change.lost] == [0, 0, 0, 1, 1, 1]


def test_one_category_among_hundreds_is_named_with_its_shares():
    rng, weights = default_rng(0), np.ones(400)
    drift, training = L2Drift(3000, categorical=["shop"]), shops(rng, 20_000, weights)
    weights[123] = 8
    live = shops(rng, 3000, weights)
    gained = first_verdict(drift.pin(training), live).changes[0].gained[0]
    assert (gained.category, gained.before, gained.after) == (
        "123",
        (training.shop == 123).mean(),
        (live.shop == 123).mean(),
    )


def test_categories_that_come_in_bursts_are_quiet():
    rng = default_rng(0)
    table = shops(rng, 10_000, np.ones(200))
    table = table.loc[table.index.repeat(rng.geometric(0.1, 10_000))].assign(
        x=lambda t: rng.normal(size=len(t))
    )
    assert (
        np.mean([w.drift for w in L2Drift(false_alarm_rate=0.01, categorical=["shop"]).update_many(table)])
        <= 0.02
    )
