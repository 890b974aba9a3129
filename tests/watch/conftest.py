import pytest

from isoline.pipeline.watch import command


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "_WAIT_SECONDS", 0)
