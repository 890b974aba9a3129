"""Keys that stop sending, and timestamps that are wrong."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline import StreamMonitor
from isoline.models.monitor.coverage import Coverage
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.records import iso_time
from isoline.models.monitor.roll_call import RollCall
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.splitting import Splitter

MONDAY = int(pd.Timestamp("2026-03-02").timestamp())
SPEC = {"key": "k", "time": "t", "features": ["v"], "drift": None}
MINUTES = np.arange(21 * 1440)
LOCAL = pd.to_datetime(MONDAY + 60 * MINUTES, unit="s", utc=True).tz_convert("America/New_York")
OFFICE = (LOCAL.hour >= 9) & (LOCAL.hour < 17) & (LOCAL.dayofweek < 5)
RANDOM = np.random.default_rng(0)


def feeds(**minutes):
    """Each key's events at the given minutes, in order of time."""
    keys, times = np.repeat([*minutes], [*map(len, minutes.values())]), np.concatenate([*minutes.values()])
    table = pa.table({"k": keys, "t": MONDAY + 60.0 * times, "v": np.ones(len(keys)), "note": times})
    return table.take(np.argsort(times, kind="stable"))


def at(minute):
    return iso_time((MONDAY + 60 * minute) * 10**6)


def silences(records):
    return [(r["key"], r["status"], r["end"], r["outcome"]) for r in records if r["kind"] == "silence"]


def incidents(table, size=None, **more):
    monitor, records = StreamMonitor(**SPEC | more), []
    for start in range(0, len(table), size or len(table)):
        records += monitor.process(table.slice(start, size)).incidents
    return sorted(records + monitor.finish().incidents, key=lambda record: record["id"])


class Fleet:
    """Monitors and a roll call, as a live job has them."""

    def __init__(self, **more):
        self.spec = MonitorSpec(**SPEC | more)
        self.roll, self.monitors = RollCall(self.spec), {}

    def output(self, table):
        splitter = Splitter(self.spec)
        splitter.add(table)
        keys, [(block, codes)] = splitter.take_mixed()
        monitors = [self.monitors.setdefault(key, KeyMonitor(self.spec, key)) for key in keys]
        return KeyMonitor.process_keys(monitors, block, codes)

    def add(self, table, behind=False):
        self.roll.add(output := self.output(table), behind)
        self.roll = RollCall.from_bytes(self.roll.to_bytes())
        return silences(output.records["incidents"])


def test_a_pause_and_a_stop_are_silences_and_the_end_of_the_input_is_none():
    whole = np.arange(500)
    table = feeds(steady=whole, paused=np.delete(whole, range(200, 260)), stopped=whole[:300])
    assert silences(incidents(table)) == [
        ("paused", "open", at(204), None),
        ("paused", "closed", at(260), "recovered"),
        ("stopped", "open", at(304), None),
        ("stopped", "closed", at(499), "ended"),
    ]
    assert not incidents(table, silence=False)


@pytest.mark.parametrize(
    "minutes",
    [
        MINUTES + RANDOM.uniform(-0.3, 0.3, len(MINUTES)),
        MINUTES[RANDOM.random(len(MINUTES)) > 0.1],
        np.cumsum(RANDOM.exponential(size=30_000)),
        MINUTES[RANDOM.poisson(np.exp(2.5 * np.sin(MINUTES * 2 * np.pi / 1440))) > 0],
        MINUTES[OFFICE],
        MINUTES[OFFICE & (MINUTES > 4 * 1440)],
        MINUTES[LOCAL.dayofweek < 5][300:],
        MINUTES[MINUTES % 60 < 10],
    ],
    ids=["jitter", "lossy", "random", "random by day", "office", "from a Friday", "weekdays", "bursts"],
)
def test_irregular_keys_and_habits_are_no_silences(minutes):
    assert not incidents(feeds(a=minutes))


def test_a_key_with_habits_is_silent_outside_them_or_if_it_does_not_come_back():
    working = MINUTES[OFFICE]
    hole, day_off = working[8 * 480 + 200 :][:60], working[12 * 480 :][:480]
    opened = [r for r in incidents(feeds(a=np.setdiff1d(working, [*hole, *day_off]))) if not r["outcome"]]
    first, second = sorted(record["end"] for record in opened)
    assert first == at(int(hole[4])) and at(int(day_off[0])) < second < at(int(day_off[200]))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(40, 60), st.integers(6, 30), st.booleans())
def test_silences_do_not_depend_on_cuts_or_on_other_keys(size, start, length, is_alone):
    own = np.delete(np.arange(100), range(start, start + length))
    table = feeds(a=own) if is_alone else feeds(a=own, b=np.arange(100))
    found = incidents(table, size, keep=["note"])
    assert found == incidents(feeds(a=own), keep=["note"])
    assert [(record["start_n"], record["note"]) for record in found] == [(start, start - 1)] * 2


def test_timers_and_coverage_give_the_records_of_a_roll_call():
    table = feeds(a=np.r_[0:50, 70:120], b=np.arange(150))
    expected = incidents(table, keep=["note"])
    coverage = Coverage.merged(
        Coverage.of([key], np.zeros(2, int), (MONDAY + 60 * np.array([0, last])) * 10**6)
        for key, last in (("a", 119), ("b", 149))
    )
    for has_timers in False, True:
        fleet, found = Fleet(keep=["note"]), []
        for part in np.arange(50), np.arange(70, 120):
            found += fleet.output(feeds(a=part)).records["incidents"]
            monitor = fleet.monitors["a"] = KeyMonitor.from_bytes(fleet.monitors["a"].to_bytes())
            assert not monitor.advance(monitor.silent_at - 1).records
            found += monitor.advance(monitor.silent_at).records["incidents"] if has_timers else []
        found += monitor.finish(coverage).records["incidents"]
        assert sorted(found, key=lambda record: record["id"]) == expected and len(found) == 4
        assert not monitor.finish(coverage).records["incidents"]


@pytest.mark.parametrize("minutes_ahead", [10, 60, 5_000_000])
@pytest.mark.parametrize("row", [0, 100])
def test_one_time_in_the_future_makes_nothing_late_or_silent(row, minutes_ahead):
    monitor, late = StreamMonitor(**SPEC), 0
    for minute in range(200):
        tick = feeds(a=[minute + minutes_ahead * (minute == row)], b=[minute], c=[minute])
        results = monitor.process(tick)
        late += sum(score["late"] for score in results.scores)
        assert not results.incidents
    assert late <= (1 if row == 0 else 0)
    [stopped] = monitor.process(feeds(b=range(200, 210), c=range(200, 210))).incidents
    assert (stopped["key"], stopped["start"]) == ("a", at(199))


def test_most_keys_stopping_together_is_one_incident():
    fleet, keys = Fleet(), "abcde"
    assert not fleet.add(feeds(**dict.fromkeys(keys, range(50))))
    assert not fleet.roll.wait(200)
    assert silences(fleet.roll.wait(200)) == [("*", "open", at(54), None)]
    back = fleet.add(feeds(**dict.fromkeys(keys[:4], range(70, 90))))
    assert back == [("*", "closed", at(70), "recovered"), ("e", "open", at(54), None)]
    assert silences(fleet.roll.forget("e")) == [("e", "closed", at(89), "ended")]


def test_an_outage_within_a_backlog_is_one_incident():
    found = Fleet().add(feeds(**dict.fromkeys("abcde", np.r_[0:50, 70:90])))
    assert found == [("*", "open", at(54), None), ("*", "closed", at(70), "recovered")]


def test_our_own_downtime_is_no_silence():
    fleet = Fleet()
    fleet.add(feeds(**dict.fromkeys("abc", range(50))))
    fleet.roll.was_down(20 * 60)
    assert not fleet.add(feeds(**dict.fromkeys("abc", range(70, 90))))


def test_keys_that_are_read_one_after_another_are_not_missed():
    fleet = Fleet()
    assert not fleet.add(feeds(a=range(50), b=range(50)))
    assert not fleet.add(feeds(a=range(50, 150)), behind=True)
    assert not fleet.add(feeds(b=range(50, 150)), behind=True)
    assert not fleet.add(feeds(a=range(150, 160), b=range(150, 160)))
