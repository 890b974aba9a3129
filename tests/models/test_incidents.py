import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline.models.monitor.incidents import IncidentTracker


def alarm(n, score=3.5, feature="x", observed=1.0):
    cause = {"feature": feature, "share": 1.0, "observed": observed}
    return {"id": f"k:{n}", "key": "k", "time": None, "n": n, "score": score, "causes": [cause]}


def outline(urgencies, seen, accepted=(), alarm_rate=0.001):
    """`urgencies` are by the alarms' numbers."""
    found = IncidentTracker(alarm_rate).update(
        [*map(alarm, urgencies)], [*urgencies.values()], accepted, seen
    )
    return [
        (n, each["outcome"] or "open", each["start_n"], each["end_n"], each["count"]) for n, each in found
    ]


def test_an_incident_opens_at_the_first_urgent_alarm_and_closes_after_thirty_quiet_events():
    alarms = {1: 0, 20: 3.2, 50: 0}
    assert outline(alarms, 79) == [(20, "open", 1, 20, 2)]
    assert outline(alarms, 80)[1:] == [(80, "recovered", 1, 50, 3)]


def test_alarms_with_no_urgency_are_no_incident():
    assert outline({1: 0, 2: 0, 3: 2.9, 100: 0}, 300) == []


def test_chance_alarms_at_a_high_rate_do_not_keep_an_incident_open():
    alarms = {1: 4.0} | dict.fromkeys(range(10, 200, 10), 0)
    assert outline(alarms, 200, alarm_rate=0.1) == [(1, "open", 1, 1, 1), (31, "recovered", 1, 1, 1)]


def test_a_jump_in_urgency_opens_a_new_incident_once_the_first_has_settled():
    found = outline({1: 3.5, 3: 6.0, 22: 6.5, 30: 8.0}, 40)
    assert found == [(1, "open", 1, 1, 1), (30, "worsened", 1, 22, 3), (30, "open", 30, 30, 1)]


def test_an_incident_that_became_the_new_normal_says_so():
    assert outline({1: 4.0, 2: 4.0}, 100, accepted=[2])[-1] == (32, "accepted", 1, 2, 2)
    assert outline({1: 4.0, 2: 4.0}, 100, accepted=[60])[-1] == (32, "recovered", 1, 2, 2)


def test_blame_adds_up_and_shows_each_features_worst_moment():
    alarms = [alarm(1, 4, "x", 10), alarm(2, 5.5, "y", 20), alarm(3, 5, "x", 30)]
    (_, opened), (_, closed) = IncidentTracker(0.001).update(alarms, [4, 4, 4], [], 100)
    assert (opened["id"], closed["id"], closed["peak_score"]) == ("k:1", "k:1", 5.5)
    assert closed["causes"] == [
        {"feature": "x", "share": pytest.approx(9 / 14.5), "observed": 30},
        {"feature": "y", "share": pytest.approx(5.5 / 14.5), "observed": 20},
    ]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.integers(1, 150), st.sampled_from([0, 2.5, 9.0])),
    st.sets(st.integers(1, 150), max_size=4),
)
def test_one_event_at_a_time_with_restores_gives_the_records_of_one_block(urgencies, accepted):
    tracker, found, numbers = IncidentTracker(0.01), [], sorted(urgencies)
    for n in range(1, 151):
        tracker, own = IncidentTracker(0.01, tracker.run), [n] * (n in urgencies)
        found += tracker.update([*map(alarm, own)], [*map(urgencies.get, own)], [n] * (n in accepted), n)
    assert found == IncidentTracker(0.01).update(
        [*map(alarm, numbers)], [*map(urgencies.get, numbers)], sorted(accepted), 150
    )
