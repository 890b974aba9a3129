import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline import StreamMonitor
from isoline.models.monitor.backtest import BacktestSpec, KnownIncident, judge
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.records import iso_time
from isoline.models.monitor.splitting import split_events
from tests.models.streams import START

SECOND, WEEK = 10**6, 7 * 86_400 * 10**6


def history(rows=5000):
    """Bursts of several sizes, which are labelled, and a pause."""
    values, label = np.random.default_rng(0).normal(size=rows), np.zeros(rows, int)
    for start, size in zip(range(995, rows, 700), (3, 12, 4, 5, 30, 3.5), strict=True):
        values[start : start + 10] += size
        label[start : start + 10] = 1
    seconds = START + 60 * (np.arange(rows) + 100 * (np.arange(rows) > 2000))
    return pa.table({"t": seconds, "v": values, "bad": label})


def trials_of(spec, table, size=1000):
    monitor, block = KeyMonitor(spec), split_events(spec, table)[0][""]
    for start in range(0, len(block), size):
        monitor.process(block[start : start + size])
    return monitor.finish().records["trials"]


def trial(key, *pages, weeks=1):
    return {"key": key, "span": [0, weeks * WEEK], "pages": pages, "silences": [], "faults": []}


def test_each_rate_has_the_pages_of_a_run_at_that_rate():
    spec = BacktestSpec(time="t", label="bad", drift=None)
    [found] = trials_of(spec, history())
    counts = [rate["pages"] for rate in judge(spec, [found])["rates"]]
    for rate, pages, count in zip(spec.rates, found["pages"], counts, strict=True):
        run = StreamMonitor(time="t", label="bad", drift=None, detector={"alarm_rate": rate})
        opened = [each for each in run.process(history()).incidents if each["status"] == "open"]
        own = sorted(pages + found["silences"])
        assert [(iso_time(start), iso_time(page)) for start, page, _ in own] == sorted(
            (each["start"], each["end"]) for each in opened
        )
        assert count == len(opened)
    assert counts[0] > counts[-1] > 1 and len(found["silences"]) == 1


@pytest.mark.parametrize("time", ["t", None])
def test_runs_of_labels_are_known_incidents_however_blocks_cut_them(time):
    spec = BacktestSpec(time=time, features=["v"], label="bad", drift=None)
    result = judge(spec, trials_of(spec, history()))
    assert result == judge(spec, trials_of(spec, history(), size=333))
    assert result["known"] == 6 and result["rates"][0]["found"] >= 2
    assert (result["weeks"] is None) == (time is None)


spans = st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 60), st.integers(0, 9)), max_size=8)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(spans, spans.filter(bool), st.booleans())
def test_counts_are_those_of_a_double_loop(incidents, windows, any_key):
    pages = [(key, start * SECOND, (start + length) * SECOND) for key, start, length in incidents]
    known = [KnownIncident(None if any_key else k, s * SECOND, (s + n) * SECOND) for k, s, n in windows]
    trials = [trial(key, [[s, s + SECOND, e] for k, s, e in pages if k == key]) for key in "ab"]
    [rate] = judge(BacktestSpec(time="t", rates=[0.001]), trials, known)["rates"]

    def meet(page, window):
        return window.key in (None, page[0]) and page[1] <= window.end and page[2] >= window.start

    hits = [[max(p[1] + SECOND - w.start, 0) / SECOND for p in pages if meet(p, w)] for w in known]
    delays = [min(each) for each in hits if each]
    assert (rate["found"], rate["missed"]) == (len(delays), len(known) - len(delays))
    assert rate["false_pages"] == sum(not any(meet(p, w) for w in known) for p in pages)
    assert rate["median_delay_seconds"] == (np.median(delays) if delays else None)


def test_the_recommended_rate_finds_the_most_for_the_fewest_false_pages():
    real, false = [[10, 10, 20], [50, 50, 60]], [[100 + i, 100 + i, 100 + i] for i in range(5)]
    spec = BacktestSpec(time="t", rates=[0.01, 0.003, 0.001])
    known = [("a", 10, 20), ("a", 50, 60), ("typo", 10, 20), ("a", 2 * WEEK, 3 * WEEK)]
    result = judge(spec, [trial("a", real + false, real, real[:1])], known)
    assert (result["recommended"], result["known"], result["left_out"]) == (0.003, 2, [2, 3])
    assert judge(spec, [trial("a", false, [], [])], known)["recommended"] is None


@pytest.mark.parametrize(("weeks", "expected"), [(1, 0.0001), (2, 0.001)])
def test_with_nothing_known_the_default_is_lowered_to_a_page_a_day(weeks, expected):
    spec = BacktestSpec(time="t", rates=[0.01, 0.001, 0.0001, 0.00001])
    pages = ([[0, 0, 0]] * count for count in (13, 12, 7, 1))
    assert judge(spec, [trial("a", *pages, weeks=weeks)])["recommended"] == expected
