import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from isoline.models.history.worst import Detail
from isoline.pipeline.report import formats, page, plotting
from isoline.pipeline.report.accuracy import LabelCounts
from isoline.pipeline.report.findings import Findings
from isoline.pipeline.report.history_chart import history_chart
from isoline.pipeline.report.stream import DriftWindow, Incident, Stream
from tests.pipeline.report.pages import Page, steps_of

seeded = settings(derandomize=True, deadline=None, max_examples=60)
finite = st.floats(allow_nan=False, allow_infinity=False)


@seeded
@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=2, max_size=40))
def test_label_counts_agree_with_scikit_learn_across_keys_and_ties(events):
    counts = LabelCounts()
    for score, label in events:
        alarms = {"true_alarms": int(label and score > 3), "false_alarms": int(not label and score > 3)}
        counts.add(
            {"labels": {"score": [score], "normal": [int(not label)], "anomalous": [int(label)], **alarms}}
        )
    accuracy, (scores, labels) = counts.accuracy(), np.array(events).T
    assert accuracy.share_right == pytest.approx(metrics.accuracy_score(labels, scores > 3))
    if len(set(labels)) == 1:
        assert accuracy.roc_auc is accuracy.average_precision is None
    else:
        assert accuracy.roc_auc == pytest.approx(metrics.roc_auc_score(labels, scores))
        assert accuracy.average_precision == pytest.approx(metrics.average_precision_score(labels, scores))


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


def chart(stream):
    findings = Findings({"job": {"detector": {}}}, [stream], [], [], None, False, False)
    return history_chart(findings, stream, Detail(100, 4), [])


def rendered(macro, *arguments):
    return Page(str(getattr(page._templates().get_template("parts.html").module, macro)(*arguments))).text


def test_a_lone_drift_survives_among_many_windows():
    stream = Stream("", None, windows=[DriftWindow(n, None, 0.1, False, []) for n in range(20_000)])
    stream.windows[12_345] = DriftWindow(12_345, None, 0.05, True, [])
    stream.windows[777] = DriftWindow(777, None, 0.9, False, [])
    curve, verdicts = chart(stream)["data"]
    assert (len(curve["x"]), max(curve["y"]), verdicts["x"]) == (100, 0.9, [12_345])


def test_every_drift_reaches_the_drawn_level_and_no_other_window_does():
    windows = [(0.64, False, 0.8), (0.32, True, 0.2), (0.01, True, 0.2)]
    stream = Stream(
        "", None, windows=[DriftWindow(9, None, l2, drift, [], bar) for l2, drift, bar in windows]
    )
    figure = chart(stream)
    [level] = figure["layout"]["shapes"]
    assert [y >= level["y0"] for y in figure["data"][0]["y"]] == [False, True, True]


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"median_after": 12.5, "spread_after": 0.7}, "load: the median went from 10 to 12.5."),
        ({"spread_after": 3.0}, "load: the spread went from 1 to 3."),
        ({"missing_after": 0.1}, "load: missing values went from 0% to 10%."),
        ({"gained": [{"category": "<b>", "before": 0.1, "after": 0.3}]}, "load: “<b>” went from 10% to 30%."),
        ({}, "load changed in its shape or in how it goes with other features."),
    ],
)
def test_a_drift_is_told_by_when_what_and_how_much(changed, words):
    change = {"feature": "load", "gained": [], "lost": []}
    for part, value in ("median", 10.0), ("spread", 1.0), ("missing", 0.0):
        change |= {f"{part}_before": value, f"{part}_after": value}
    window = DriftWindow(600, "2026-03-02T10:00:00.000000Z", 0.3, True, [], 0.2, 101, [change | changed])
    assert rendered("drift", window) == f"In the 500 events up to 2026-03-02 10:00:00 UTC, {words}"


@pytest.mark.parametrize(
    ("outcome", "words"),
    [("recovered", "then recovered"), ("accepted", "became the new normal"), ("ended", "had not recovered")],
)
def test_an_incident_says_how_it_ended(outcome, words):
    incident = Incident(Stream("", None), "anomaly", "closed", outcome, None, None, 5, 9, 5, 7.0, [])
    assert words in rendered("chosen", incident)


@seeded
@given(st.lists(st.floats(-1e6, 1e6) | st.just(np.nan), min_size=3, max_size=40))
def test_an_incidents_median_is_that_of_its_own_values(values):
    stream = Stream("", None, steps=steps_of([1e9, *values, 1e9]))
    incident = Incident(stream, "anomaly", "closed", None, None, None, 2, len(values) + 1, 1, 7.0, [])
    known = [value for value in values if not np.isnan(value)]
    assert incident.median("a") == (statistics.median_low(known) if known else None)


def test_a_long_pause_is_grey_and_not_drawn_as_steady_values():
    seconds = np.append(np.arange(5000), np.arange(50_000, 55_001))
    figure = chart(Stream("", None, steps=steps_of(np.ones(len(seconds)), seconds)))
    [pause] = figure["layout"]["shapes"]
    assert (pause["x0"], pause["x1"], pause["fillcolor"]) == (5_000_000, 50_000_000, plotting.GREY)
    assert list(figure["breaks"].values()) == [5_000_000]


def test_events_of_one_moment_are_drawn_by_number():
    assert chart(Stream("", None, steps=steps_of(np.ones(3), np.zeros(3, int))))["edges"] == [1, 2, 3, 4]
