"""Models pass between jobs and Python in both directions."""

import pandas as pd
import pytest

from isoline import LevelSetDetector, StreamMonitor
from tests.pipeline.helpers import make_events, records, run, write

FEATURES = ["temp"]


def job_scores(out):
    return {(record["key"], record["n"]): record["score"] for record in records(out, "scores")}


def python_scores(results):
    return {(record["key"], record["n"]): record["score"] for record in results.scores}


@pytest.mark.parametrize("learn", [True, False])
def test_a_jobs_models_give_the_same_scores_in_python_as_in_the_next_job(learn, tmp_path):
    events, models = make_events(600), str(tmp_path / "models")
    run(write(tmp_path / "old.csv", events[:400]), tmp_path / "a", features=FEATURES, save_models=models)
    new = write(tmp_path / "new.csv", events[400:])
    run(new, tmp_path / "b", output={"scores": True}, features=FEATURES, start_from=models, learn=learn)
    found = python_scores(StreamMonitor.from_models(models, learn=learn).process(events[400:]))
    assert found == pytest.approx(job_scores(tmp_path / "b")) and min(n for _, n in found) == 201


def test_a_detector_from_python_starts_a_job(tmp_path):
    table = pd.DataFrame(make_events(400, spike_at=390))[["time", "temp"]]
    detector, monitor = LevelSetDetector(time="time"), StreamMonitor(time="time")
    detector.learn_many(table[:300])
    monitor.add_detector(detector)
    monitor.save_models(tmp_path / "models")
    new = write(tmp_path / "new.csv", table[300:].to_csv(index=False))
    run(new, tmp_path / "out", output={"scores": True}, key=None, start_from=str(tmp_path / "models"))
    expected = detector.process_many(table[300:]).score
    assert [*job_scores(tmp_path / "out").values()] == pytest.approx(expected) and expected.max() > 2
