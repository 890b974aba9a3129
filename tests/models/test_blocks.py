import numpy as np
import pyarrow as pa
import pytest

from isoline.models.events import blocks
from isoline.models.events.blocks import join, ordered_chunks
from isoline.models.monitor.records import EventTable, StreamName
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.splitting import split_events
from isoline.transforms.block_bytes import decode, encode
from isoline.transforms.mixed import MixedBlock
from tests.models.streams import shuffled


def pieces(events, size=37, form=list, **spec):
    batches = [form(events[start : start + size]) for start in range(0, len(events), size)]
    return [split_events(MonitorSpec(**spec), batch)[0][""] for batch in batches]


def order_of(chunks):
    return [int(x) for chunk in chunks for x in chunk.rows.values[:, 0]]


@pytest.mark.parametrize("chunk_rows", [50, 10_000])
@pytest.mark.parametrize("form", [list, pa.RecordBatch.from_pylist])
@pytest.mark.parametrize("time", ["t", None])
def test_order_is_time_then_file_then_row(monkeypatch, chunk_rows, form, time):
    monkeypatch.setattr(blocks, "CHUNK_ROWS", chunk_rows)
    rng = np.random.default_rng(0)
    events = [
        {"x": i, "t": int(rng.integers(40)), "_source": "cab"[i % 3], "_row": i // 3} for i in range(600)
    ]
    expected = sorted(events, key=lambda event: (event.get(time), event["_source"], event["_row"]))
    chunks = list(ordered_chunks(pieces(shuffled(events), form=form, time=time, features=["x"])))
    assert order_of(chunks) == [event["x"] for event in expected]
    assert max(map(len, chunks)) < 2 * chunk_rows


def test_events_with_no_time_or_place_keep_their_order(monkeypatch):
    monkeypatch.setattr(blocks, "CHUNK_ROWS", 50)
    events = shuffled([{"x": i} for i in range(300)])
    assert order_of(ordered_chunks(pieces(events))) == [event["x"] for event in events]


def test_ties_without_places_get_one_order_that_shows_no_trend():
    events = [{"x": i, "t": 5} for i in range(2000)]
    first, second = (order_of(ordered_chunks(pieces(shuffled(events, seed), time="t"))) for seed in (1, 2))
    assert first == second
    assert abs(np.corrcoef(first, range(2000))[0, 1]) < 0.1


@pytest.mark.parametrize("form", [list, pa.RecordBatch.from_pylist])
def test_blocks_with_other_fields_survive_bytes_and_joining(form):
    spec = {"time": "t", "keep": ["id"], "detector": {"categorical": ["c"]}}
    (first,) = pieces([{"x": 1, "t": 1, "id": "a", "c": "red", "_row": 4}], form=form, **spec)
    (second,) = pieces([{"y": 2, "x": 3, "t": 2, "id": 7}], form=form, **spec)
    block = join([decode(encode(MixedBlock([("", -1)], each)), ("", -1)).block for each in (first, second)])
    assert block.rows.names == ("x", "y")
    np.testing.assert_array_equal(block.rows.values, [[1, np.nan], [3, 2]])
    assert block.rows.categories == {"c": ["red", None]}
    table = EventTable([StreamName("", "", {})], np.zeros(2, int), np.arange(1, 3), block, {})
    assert [(record["input_id"], record["row"]) for record in table.to_records()] == [("a", 4), (7, None)]
    assert table.to_arrow()["input_id"].tolist() == ["a", "7"]
    assert table.to_arrow()["id"].tolist() == [record["id"] for record in table.to_records()]
