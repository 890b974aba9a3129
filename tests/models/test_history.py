from itertools import groupby, pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from isoline.models.history import labels as labels_module
from isoline.models.history import worst
from isoline.models.history.labels import Faults
from isoline.models.history.steps import CONTEXT, Steps
from isoline.models.history.timeline import MAX_BUCKETS, Timeline
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.records import iso_time
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.splitting import split_events
from tests.pipeline.report.pages import steps_of

seeded = settings(derandomize=True, deadline=None, max_examples=60)
SPEC = MonitorSpec(time="t", label="y", drift=None)


def follow(frame, cuts=(), key=""):
    """The timeline of a frame's events, and their outputs."""
    block, monitor = split_events(SPEC, pa.Table.from_pandas(frame))[0][""], KeyMonitor(SPEC, key)
    timeline = Timeline(monitor)
    outputs = [monitor.process(block[start:end]) for start, end in pairwise([0, *cuts, len(block)])]
    for output in [*outputs, monitor.finish()]:
        timeline.add(output)
    return timeline, outputs


def events(size, faults=(), height=30):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=size), "b": 1.0, "y": False, "t": 1_700_000_000 + np.arange(size)}
    )
    for start, end in faults:
        frame.loc[start:end, "a"] += height
        frame.loc[start:end, "y"] = True
    return frame


@pytest.fixture(scope="module")
def long_run():
    frame = events(70_001, [(18_005, 18_020), (40_000, 40_700)])
    frame["a"] = frame.a.mask(np.random.default_rng(1).random(len(frame)) < 0.1)
    frame.loc[55_555:, "t"] += 7 * 86_400
    timeline, outputs = follow(frame, [1, 30, 9000, 18_000, 18_006, 40_300, 55_555])
    scores = pa.concat_tables(pa.Table.from_batches([output.table.to_arrow()]) for output in outputs)
    return timeline.record(), scores.to_pandas().join(frame)


def test_the_timeline_matches_sums_over_the_scores(long_run):
    record, scores = long_run
    buckets = scores.groupby(np.searchsorted(record["buckets"]["start_n"], scores.n, side="right"))
    assert (record["events"], record["alarms"]) == (len(scores), scores.alarm.sum())
    assert record["buckets"]["count"] == buckets.size().tolist()
    assert record["buckets"]["alarms"] == buckets.alarm.sum().tolist()
    assert record["buckets"]["max_score"] == buckets.score.max().tolist()
    assert record["buckets"]["end"] == [iso_time(t * 10**6) for t in buckets.t.max().tolist()]
    for part, expected in {"min": buckets.a.min(), "max": buckets.a.max(), "first": buckets.a.nth(0)}.items():
        np.testing.assert_array_equal(np.array(record["features"][0][part], float), expected)
    labels, ready = record["labels"], scores[scores.ready]
    classes = np.repeat([0, 1], len(labels["score"]))
    binned = roc_auc_score(classes, labels["score"] * 2, sample_weight=labels["normal"] + labels["anomalous"])
    assert binned == pytest.approx(roc_auc_score(ready.y, ready.score), abs=1e-3)
    assert labels["true_alarms"] == (ready.alarm & ready.y).sum()


def test_steps_are_few_but_single_events_around_an_incident_and_cut_at_a_pause(long_run):
    record, _ = long_run
    steps = Steps.from_record(record)
    assert MAX_BUCKETS / 2 < len(steps) < MAX_BUCKETS + 600 * len(record["close_ups"])
    for edge in 18_006, 18_021, 40_001:
        assert set(range(edge - CONTEXT + 8, edge + CONTEXT - 8)) <= set(steps.places[0])
    assert steps.places[0, steps.pauses()].tolist() == [55_556]
    assert record["faults"] == {"found": 2, "missed": 0}


@seeded
@given(st.lists(st.floats(-1e6, 1e6) | st.just(np.nan), min_size=1, max_size=50), st.integers(2, 20))
def test_merged_steps_describe_the_events_in_them(values, most):
    merged = steps_of(values).thinned(most, [])
    assert len(merged) <= most
    assert (merged.counts.sum(), merged.alarms.sum()) == (len(values), (len(values) + 1) // 2)
    for (first, last), *described in zip(merged.places.T, *merged.feature("a")[:3], strict=True):
        inside = [value for value in values[first - 1 : last] if not np.isnan(value)] or [np.nan]
        np.testing.assert_array_equal(described, [min(inside), max(inside), values[first - 1]])


@seeded
@given(st.lists(st.booleans(), min_size=2, max_size=60), st.data())
def test_faults_agree_with_a_plain_count_however_events_are_cut(flags, data):
    places = st.integers(1, len(flags) - 1)
    cut, (start, end) = data.draw(places), sorted([data.draw(places), data.draw(places)])
    faults, steps = Faults(), steps_of(np.zeros(len(flags)))
    for part in slice(cut), slice(cut, None):
        piece = Steps(steps.places[:, part], None, steps.alarms[part], steps.peaks[part], (), steps.readings)
        faults.add(piece, np.array(flags[part]))
    faults.mark(start, end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labels_module, "MOST_FAULTS", 2)
        faults.trim(len(flags))
    runs = [[n for n, _ in run] for flag, run in groupby(enumerate(flags, 1), lambda each: each[1]) if flag]
    found = sum(any(start <= n <= end for n in run) for run in runs)
    assert faults.totals([]) == {"found": found, "missed": len(runs) - found}
    restored = Faults.from_record(faults.totals([]), faults.listed([], timed=False))
    assert restored.totals([]) == faults.totals([])


def test_the_worst_keys_are_kept_in_order(monkeypatch):
    monkeypatch.setattr(worst, "SHOWN_KEYS", 3)
    cases = {
        "calm": ([], 0),
        "short": ([(500, 505)], 30),
        "missed": ([(500, 505)], 0),
        "long": ([(500, 560)], 30),
    }
    kept = worst.WorstKeys()
    for key, (faults, height) in cases.items():
        kept.offer(follow(events(700, faults, height), key=key)[0])
    shown = [(record["key"], KeyMonitor.from_bytes(model).key) for _, record, model in kept.records()]
    assert shown == [("long", "long"), ("short", "short"), ("missed", "missed")]
