import numpy as np
import pyarrow as pa
import pytest

from isoline import KernelClassifier
from isoline.transforms import Classify
from tests.models.streams import START, assert_same_records, shuffled
from tests.transforms.helpers import STREAMING, out_of_order, run, script, stamped

SPEC = {"key": "shop", "time": "t", "label": "verdict", "classifier": {"positive": "fraud"}}
KINDS = ["predictions", "fits", "rejected"]


def orders(rows=700):
    """The two shops have opposite rules, and a third of the orders have no verdict."""
    rng = np.random.default_rng(0)
    events = []
    for i in range(rows):
        for shop, sign in ("a", 1), ("b", -1):
            x, y = rng.normal(size=2).tolist()
            verdict = None if rng.random() < 1 / 3 else "fraud" if sign * x * y > 0 else "fine"
            events.append({"shop": shop, "t": START + i, "x": x, "y": y, "verdict": verdict})
    return events


EVENTS = orders()


@pytest.fixture(scope="module")
def batch():
    return run(shuffled(EVENTS), Classify(**SPEC), [*KINDS, "timeline"])


def test_every_row_is_predicted_as_the_classifiers_own_loop_would(batch):
    model, expected = KernelClassifier(positive="fraud"), []
    for event in EVENTS[::2]:
        x = {"x": event["x"], "y": event["y"]}
        expected.append(model.decision_one(x))
        if event["verdict"]:
            model.learn_one(x, event["verdict"])
    records = sorted((r for r in batch["predictions"] if r["key"] == "a"), key=lambda r: r["n"])
    assert [record["decision"] for record in records] == pytest.approx(expected, abs=1e-5)
    assert [record["label"] for record in records] == [event["verdict"] for event in EVENTS[::2]]


def test_each_key_learns_its_own_rule_and_the_timeline_counts_the_hits(batch):
    judged = [record for record in batch["predictions"] if record["ready"] and record["label"]]
    assert np.mean([record["prediction"] == (record["label"] == "fraud") for record in judged]) > 0.85
    hits = sum(record["prediction"] and record["label"] == "fraud" for record in judged)
    assert sum(record["labels"]["true_alarms"] for record in batch["timeline"]) == hits


def test_an_out_of_order_stream_gives_the_batch_jobs_records(batch):
    stream = script((stamped(bundle), watermark) for bundle, watermark in out_of_order(EVENTS))
    assert_same_records(run(stream, Classify(**SPEC), KINDS, **STREAMING), batch, KINDS)


def test_saved_models_predict_arrow_rows_that_have_no_label(tmp_path):
    run(EVENTS, Classify(**SPEC, save_models=str(tmp_path)), KINDS)
    unlabelled = pa.RecordBatch.from_pylist(
        [{"shop": shop, "t": 2 * START, "x": 1.0, "y": 1.0} for shop in "ab"]
    )
    records = run([unlabelled], Classify(**SPEC, start_from=str(tmp_path)), KINDS)["predictions"]
    assert {record["key"]: record["prediction"] for record in records} == {"a": True, "b": False}


def test_a_row_with_an_unreadable_label_is_rejected():
    records = run([{"x": 1, "y": "maybe"}, {"x": 2, "y": "yes"}, {"x": 3}], Classify(label="y"), KINDS)
    assert len(records["predictions"]) == 2
    assert [record["reason"][:20] for record in records["rejected"]] == ["y: the label 'maybe'"]
