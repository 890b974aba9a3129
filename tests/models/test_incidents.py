import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline.models.monitor.incidents import IncidentTracker


def alarm(n, score=3.5, feature="x", observed=1.0):
    cause = {"feature": feature, "share": 1.0, "observed": observed}
    return {
        "id": f"k:{n}",
        "key": "k",
        "time": None,
        "n": n,
        "score": score,
        "p_value": 10**-score,
        "causes": [cause],
    }


def outline(records):
    return [(record["status"], record["start_n"], record["end_n"], record["count"]) for record in records]


@pytest.mark.parametrize(("alarm_rate", "gap"), [(0.1, 3), (0.003, 10), (1e-6, 30)])
def test_an_incident_opens_at_the_third_alarm_and_closes_after_the_gap(alarm_rate, gap):
    tracker, last = IncidentTracker(alarm_rate), 1 + 2 * gap
    assert tracker.update([alarm(1), alarm(1 + gap)], last - 1) == []
    assert outline(tracker.update([alarm(last)], last + gap - 1)) == [("open", 1, last, 3)]
    assert outline(tracker.update([], last + gap)) == [("closed", 1, last, 3)]


def test_scattered_alarms_are_no_incident_but_one_severe_alarm_is():
    records = IncidentTracker(0.001).update([alarm(1), alarm(32), alarm(63), alarm(200, score=6.5)], 300)
    assert outline(records) == [("open", 200, 200, 1), ("closed", 200, 200, 1)]


def test_blame_adds_up_and_shows_each_features_worst_moment():
    alarms = [alarm(1, 4, "x", 10), alarm(2, 5.5, "y", 20), alarm(3, 5, "x", 30)]
    opened, closed = IncidentTracker(0.001).update(alarms, 100)
    assert (opened["id"], closed["id"], closed["peak_score"]) == ("k:1", "k:1", 5.5)
    assert closed["causes"] == [
        {"feature": "x", "share": pytest.approx(9 / 14.5), "observed": 30},
        {"feature": "y", "share": pytest.approx(5.5 / 14.5), "observed": 20},
    ]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.dictionaries(st.integers(1, 60), st.sampled_from([2.5, 9.0])))
def test_one_event_at_a_time_with_restores_gives_the_records_of_one_block(scores):
    alarms = [alarm(n, score) for n, score in sorted(scores.items())]
    tracker, records = IncidentTracker(0.01), []
    for n in range(1, 61):
        tracker = IncidentTracker(0.01, tracker.run)
        records += tracker.update([a for a in alarms if a["n"] == n], n)
    assert records == IncidentTracker(0.01).update(alarms, 60)
