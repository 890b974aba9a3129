"""The package that Dataflow's workers get, installed as they install it: by pip, with its dependencies."""

import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from isoline.pipeline.beam.staging import source_archive

pytestmark = pytest.mark.integration

SCORE = """
import isoline, numpy
from isoline.pipeline.beam.streams.kafka_io import TopicSource
noise = numpy.random.default_rng(0).normal(size=2000)
noise[1500:1520] += 30
incidents = isoline.StreamMonitor().process([{"x": value} for value in noise]).incidents
print(isoline.__file__, any(incident["start_n"] == 1501 for incident in incidents))
"""
RESTAGE = "import pathlib, isoline.pipeline.beam.staging as s; print(s.source_archive(pathlib.Path('again')))"


def test_it_scores_in_a_clean_read_only_installation_and_stages_itself_again(tmp_path):
    archive, python = source_archive(tmp_path), tmp_path / "env" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", "--no-compile", archive], check=True)

    # Root ignores permissions, so a file takes the place of each folder that a cache could go in.
    (package,) = tmp_path.glob("env/lib/*/site-packages/isoline")
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()

    def run(code):
        options = {"cwd": tmp_path, "env": {"HOME": str(tmp_path / "home")}, "text": True}
        return subprocess.check_output([python, "-I", "-c", code], **options).split()

    assert run(SCORE) == [str(package / "__init__.py"), "True"]
    assert not list(tmp_path.rglob("*.nbi"))

    (tmp_path / "again").mkdir()
    assert files_in(tmp_path / Path(*run(RESTAGE))) == files_in(archive)


def files_in(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
