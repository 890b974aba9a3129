"""One event at a time has a quick path for the usual event. It must not show."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from isoline import LevelSetDetector
from isoline.kernels.detector.layout import STREAM
from tests.streams import as_dicts, normal

TIME_FORMS = {
    "whole seconds": float,
    "integers": int,
    "fractions": lambda t: t + 0.1234567,
    "milliseconds": lambda t: 1000.0 * t,
    "datetimes": lambda t: datetime.fromtimestamp(t, UTC),
    "now and then none": lambda t: float(t) if t % 7 else np.nan,
}


def loop(detector, events):
    scores = []
    for x in events:
        scores.append(detector.score_one(x))
        detector.learn_one(x)
    return scores


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize("form", TIME_FORMS)
def test_every_form_of_time_gives_the_blocks_scores(form, zone):
    times = 1_699_000_000 + 1800 * np.arange(600)  # The clocks change on the third day.
    values = 5 * np.sin(2 * np.pi * times / 86400) + normal(600, 1)[:, 0]
    events = [
        {"t": TIME_FORMS[form](t), "x": x} for t, x in zip(times.tolist(), values.tolist(), strict=True)
    ]
    one, many = (LevelSetDetector(time="t", timezone=zone) for _ in range(2))
    assert loop(one, events) == many.process_many(pd.DataFrame(events)).score.tolist()


def test_an_hour_that_the_clocks_repeat_is_a_later_one():
    detector, zone = LevelSetDetector(time="t"), ZoneInfo("America/New_York")
    times = [datetime(2023, 11, 5, hour, fold=fold, tzinfo=zone) for hour, fold in ((0, 0), (1, 0), (1, 1))]
    loop(detector, [{"t": time, "x": 1.0} for time in times])
    assert detector.get_state()["stream"].view(STREAM)["clock"]["time"] == times[-1].timestamp()


def test_a_dict_that_is_changed_in_place_is_read_again():
    detector, x = LevelSetDetector(), {"x0": 0.0, "x1": 0.0}
    loop(detector, as_dicts(normal(500, 2)))
    assert detector.score_one(x) < 1
    x["x1"] = 9.0
    assert detector.score_one(x) > 3
    assert detector.explain_one(x).causes[0].observed == 9
    x["x1"] = "no number"
    assert detector.score_one(x) < 1


def test_events_follow_blocks_that_refit_and_add_a_feature():
    parts = [as_dicts(normal(400, features, seed)) for seed, features in enumerate((2, 3, 2, 3))]
    mixed, plain = LevelSetDetector(), LevelSetDetector()
    loop(mixed, parts[0])
    mixed.explain_one(parts[0][0])
    mixed.learn_many(pd.DataFrame(parts[1]))
    loop(plain, parts[0] + parts[1])
    assert mixed.explain_one(parts[1][0]) == plain.explain_one(parts[1][0])
    assert loop(mixed, parts[2] + parts[3]) == loop(plain, parts[2] + parts[3])


def test_a_count_past_what_float32_holds_blurs_no_rows_place():
    detector = LevelSetDetector()
    detector.learn_many(normal(300, 2))
    state, later = detector.get_state(), 10**12
    inbox = state["stream"].view(STREAM)["inbox"]
    for counts in inbox["seen"], inbox["refit_at"], state["inbox"][0], state["fitted"]["sample"]["index"]:
        counts += later
    state["marks"][2] += later
    aged = LevelSetDetector.from_state(state)
    for each in detector, aged:
        each.learn_many(normal(500, 2, seed=1))
    young, old = (each.get_state()["fitted"]["sample"]["index"] for each in (detector, aged))
    assert len(young) > 400 and (old - later).tolist() == young.tolist()
