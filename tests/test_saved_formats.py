"""What any release saved must open whole in this one.

`python -m tests.test_saved_formats` writes the files of the current format version, if there are none yet.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from isoline import KernelClassifier, L2Drift, LevelSetDetector
from isoline.models.state import FORMAT_VERSION
from tests.watch.helpers import append, lines_of, records, settings, watch_to_end

SAVED = Path(__file__).with_name("saved")
VERSIONS = [SAVED / f"v{version}" for version in range(1, FORMAT_VERSION + 1)]
CONTEXT = {"lags": 1, "seasonality": "day", "time": "t", "categorical": ["shift"], "direction": {"b": "up"}}


def events(start, end):
    """From a hash, so that they never change with a library's generators."""
    for i in range(start, end):
        a, b = (
            sum((i * i * prime + i * 7919) % 1009 / 1009 for prime in primes)
            for primes in ((3, 11), (17, 29))
        )
        yield {"machine": "m", "t": 1_700_000_000 + 3600 * i, "a": a, "b": b, "shift": "xyz"[i % 3]}


def numbers(event):
    return {"a": event["a"], "b": event["b"]}


def answers(folder):
    """What the saved models say, without a refit, about the events that follow."""
    later = [*events(400, 410), next(events(410, 411)) | {"a": 9.0}]
    detector = LevelSetDetector.from_bytes((folder / "detector.isoline").read_bytes())
    classifier = KernelClassifier.from_bytes((folder / "classifier.isoline").read_bytes())
    drift = L2Drift.from_bytes((folder / "drift.isoline").read_bytes())
    windows = drift.update_many(np.array([[*numbers(x).values()] for x in events(400, 520)]))
    return {
        "scores": [detector.score_one({k: v for k, v in x.items() if k != "machine"}) for x in later],
        "probabilities": [classifier.predict_proba_one(numbers(x))[True] for x in later],
        "windows": [value for window in windows for value in (window.end, window.p_value)],
    }


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_saved_models_answer_as_they_did(folder):
    found = answers(folder)
    for name, expected in json.loads((folder / "answers.json").read_text()).items():
        if name == "scores" and folder.name == "v1":  # That detector is migrated: only its verdicts stay.
            assert [score > 3 for score in found[name]] == [score > 3 for score in expected]
        else:
            assert found[name] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_saved_checkpoint_carries_on(folder, tmp_path, monkeypatch):
    shutil.copytree(folder / "watch", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    append("more.jsonl", lines_of([*events(400, 450), next(events(450, 451)) | {"a": 9.0}]))
    watch_to_end(watch_job("more.jsonl"))
    last = records("results", "alarms")[-1]
    assert (last["n"], last["causes"][0]["feature"]) == (451, "a")


def test_a_one_feature_drift_model_keeps_the_frequencies_of_format_2():
    drift = L2Drift.from_bytes((SAVED / "v2" / "drift-one-feature.isoline").read_bytes())
    later = np.array([x["a"] + 0.6 * (i >= 200) for i, x in enumerate(events(700, 1000))])
    windows = L2Drift.from_bytes(drift.to_bytes()).update_many(later)
    as_released = [(768, 0.0, 0.186804), (896, 0.0, 0.185317), (916, 0.578739, 0.496795)]
    np.testing.assert_allclose([(w.end, w.l2, w.threshold) for w in windows], as_released, atol=1e-4)


def watch_job(path):
    return settings(path=path, features=["a", "b"], output={"path": "results"})


def write_current_version():
    folder = VERSIONS[-1]
    (folder / "watch").mkdir(parents=True)
    detector, drift, classifier = LevelSetDetector(**CONTEXT), L2Drift(window=128), KernelClassifier()
    for x in events(0, 400):
        detector.learn_one({k: v for k, v in x.items() if k != "machine"})
        drift.update(numbers(x))
        classifier.learn_one(numbers(x), x["a"] > x["b"])
    for name, model in {"detector": detector, "drift": drift, "classifier": classifier}.items():
        (folder / f"{name}.isoline").write_bytes(model.to_bytes())
    (folder / "answers.json").write_text(json.dumps(answers(folder), indent=1) + "\n")
    os.chdir(folder / "watch")
    append("events.jsonl", lines_of(events(0, 400)))
    watch_to_end(watch_job("events.jsonl"))
    Path("events.jsonl").unlink()


if __name__ == "__main__":
    write_current_version()
