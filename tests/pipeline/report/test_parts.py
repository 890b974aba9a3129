import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from isoline.pipeline.report import formats, plotting
from isoline.pipeline.report.accuracy import LabelCounts
from isoline.pipeline.report.history_chart import Detail, history_chart
from isoline.pipeline.report.outline import Outline
from isoline.pipeline.report.stream import DriftWindow, Stream

seeded = settings(derandomize=True, deadline=None, max_examples=60)
finite = st.floats(allow_nan=False, allow_infinity=False)


def outline_of(values, times=None):
    places = np.arange(1, len(values) + 1)
    times = None if times is None else np.array([times, times], "datetime64[ms]")
    return Outline(
        np.array([places, places]), times, places % 2, np.abs(values), {"a": np.array([values] * 3)}
    )


@seeded
@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=2, max_size=40))
def test_label_counts_agree_with_scikit_learn_across_keys_and_ties(events):
    counts = LabelCounts()
    for score, label in events:
        alarms = {"true_alarms": int(label and score > 3), "false_alarms": int(not label and score > 3)}
        counts.add({"score": [score], "normal": [int(not label)], "anomalous": [int(label)], **alarms})
    accuracy, (scores, labels) = counts.accuracy(), np.array(events).T
    assert accuracy.share_right == pytest.approx(metrics.accuracy_score(labels, scores > 3))
    if len(set(labels)) == 1:
        assert accuracy.roc_auc is accuracy.average_precision is None
    else:
        assert accuracy.roc_auc == pytest.approx(metrics.roc_auc_score(labels, scores))
        assert accuracy.average_precision == pytest.approx(metrics.average_precision_score(labels, scores))


@seeded
@given(st.lists(st.floats(-1e6, 1e6) | st.just(np.nan), min_size=1, max_size=50), st.integers(1, 20))
def test_merged_buckets_describe_the_events_in_them(values, most):
    merged = outline_of(np.array(values)).merged(most)
    assert len(merged) <= most
    assert (merged.counts.sum(), merged.alarms.sum()) == (len(values), (len(values) + 1) // 2)
    for (first, last), described in zip(merged.places.T, merged.features["a"].T, strict=True):
        inside = [value for value in values[first - 1 : last] if not np.isnan(value)] or [np.nan]
        assert described == pytest.approx([min(inside), np.mean(inside), max(inside)], abs=1e-6, nan_ok=True)


@seeded
@given(st.lists(finite, min_size=1, max_size=30))
def test_rounding_is_too_fine_to_see(values):
    for value, shown in zip(values, plotting.rounded(values), strict=True):
        assert abs(shown - value) <= 0.01 * (max(values) - min(values)) + 1e-15 * abs(value)


@seeded
@given(finite, finite)
def test_a_number_reads_back_and_differs_from_the_one_beside_it(value, other):
    shown = formats.number(value, other)
    assert len(shown) < 30
    assert abs(value) > 1e308 or float(shown.replace(",", "")) == pytest.approx(value, rel=0.01)
    assert shown != formats.number(other, value) or value == pytest.approx(other, rel=1e-13)


def test_a_lone_drift_survives_among_many_windows():
    stream = Stream("", None, windows=[DriftWindow(n, None, 0.1, False, []) for n in range(20_000)])
    stream.windows[12_345] = DriftWindow(12_345, None, 0.05, True, [])
    stream.windows[777] = DriftWindow(777, None, 0.9, False, [])
    curve, verdicts = history_chart(stream, Detail(100, 4), 3, is_classifier=False)["data"]
    assert (len(curve["x"]), max(curve["y"]), verdicts["x"]) == (100, 0.9, [12_345])


def test_a_long_silence_is_not_drawn_as_steady_values():
    times = np.append(np.arange(50), np.arange(500, 550)) * 1000
    stream = Stream("", None, outline=outline_of(np.ones(100), times))
    [gap] = history_chart(stream, Detail(100, 4), None, is_classifier=False)["layout"]["shapes"]
    assert (gap["x0"], gap["x1"]) == ("1970-01-01T00:00:50", "1970-01-01T00:08:20")


def test_events_of_one_moment_are_drawn_by_number():
    stream = Stream("", None, outline=outline_of(np.ones(3), [0, 0, 0]))
    assert history_chart(stream, Detail(100, 4), None, is_classifier=False)["x"] == [1, 2, 3, 3]
