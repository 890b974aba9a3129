"""Past a limit comes a clear refusal. The inputs are small on disk and huge if read without one."""

import gzip
import io

import pytest

from isoline.models import sql
from isoline.models.events import fields
from isoline.models.options import MAX_FEATURES, MAX_RESERVOIR
from isoline.pipeline import limits
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import load_job
from isoline.pipeline.read import jsonlines
from tests.pipeline.helpers import jsonl_text, read, write

JOB = "source: {path: a.csv}\n"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(45))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "beam: " + "[" * 50_000, "nested more than 32"),
        (LAUGHS, "aliases are written out"),
        (JOB + "beam: &self {a: *self}", "aliases are written out"),
        (JOB + "keep: [&a x" + ", *a" * 101 + "]", "more than 100 YAML aliases"),
        (JOB + "#" * limits.MAX_JOB_BYTES, "at most 256 KB"),
        (JOB + f"detector: {{reservoir_size: {MAX_RESERVOIR + 1}}}", f"reservoir_size: .*{MAX_RESERVOIR}"),
        (JOB + f"features: {[f'x{j}' for j in range(MAX_FEATURES + 1)]}", f"features: .*{MAX_FEATURES}"),
    ],
    ids=["depth", "expansion", "cycle", "aliases", "size", "reservoir", "features"],
)
def test_limits_of_a_job_file(tmp_path, text, message):
    write(tmp_path / "job.yaml", text)
    with pytest.raises(JobError, match=message):
        load_job(tmp_path / "job.yaml")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz"])
def test_an_endless_line_is_refused(tmp_path, name):
    path = write(tmp_path / name, gzip.compress(b"7" * 2**22) * 2000)
    with pytest.raises(JobError, match="line is longer than the limit"):
        read(path)


@pytest.mark.parametrize("opening", ['{"a":', '{"a":['])
@pytest.mark.parametrize("depth", [fields.MAX_NESTING + 1, 100_000])
def test_deep_json_is_rejected(tmp_path, opening, depth):
    deep = opening * depth + "1" + ("]}" if "[" in opening else "}") * depth
    text = (jsonl_text([{"x": 1}]) * 40_000) + deep + "\n" + jsonl_text([{"x": 1}]) * 40
    events, rejected = read(write(tmp_path / "a.jsonl", text), key=None, time=None)
    assert (len(events), [record["reason"] for record in rejected]) == (
        40_040,
        ["nested more than 32 levels deep"],
    )


def test_too_many_features_can_be_narrowed(tmp_path):
    path = write(tmp_path / "a.csv", [{f"x{j}": 1.5 for j in range(MAX_FEATURES + 1)}] * 3)
    with pytest.raises(
        JobError, match="more than 1,024 columns are numeric: name the ones to use under features"
    ):
        read(path, key=None, time=None)
    assert read(path, key=None, time=None, features=["x7"])[0] == [{"x7": 1.5}] * 3


def test_too_many_columns_are_refused(tmp_path):
    with pytest.raises(JobError, match="more than 10,000 columns"):
        read(write(tmp_path / "a.csv", "x," * 200_000 + "\n"))


def test_endless_new_json_fields_are_refused_unless_features_are_named(tmp_path):
    path = write(tmp_path / "a.jsonl", [{"x": 1, f"id{i}": 1} for i in range(20_000)])
    with pytest.raises(JobError, match=r"more than .*: name the ones to use under features"):
        read(path, key=None, time=None)
    assert len(read(path, key=None, time=None, features=["x"])[0]) == 20_000


def test_sparse_json_is_read_in_chunks_of_bounded_size(monkeypatch):
    monkeypatch.setattr(fields, "_MAX_CELLS", 1000)
    file = io.BytesIO(jsonl_text([{f"x{i % 50}": i + 1} for i in range(300)]).encode())
    chunks = [*jsonlines.read_json_lines(file, "", "utf-8", lambda _: True)]
    assert max(len(chunk.rows) * len(chunk.columns) for chunk in chunks) < 1100
    for chunk in chunks:
        assert sorted(cell for column in chunk.columns.values() for cell in column if cell) == [*chunk.rows]
    assert sum(len(chunk.rows) for chunk in chunks) == 300


def test_duckdb_never_fetches_an_extension():
    settings = (
        "SELECT current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
    )
    assert sql.connection().execute(settings).fetchall() == [(False, False)]
