"""A growing file through every kind of rotation."""

import gzip
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline.pipeline.watch.follow import FollowedFile
from isoline.pipeline.watch.inputs import LineCutter
from tests.watch.helpers import append


class Log:
    """A writer of numbered lines, and a reader that can be restarted from its position."""

    def __init__(self, folder):
        self.path, self.written, self.seen = Path(folder, "app.log"), [], []
        self.path.touch()
        self.reader = FollowedFile(str(self.path), None, until_end=False)
        self.read()

    def write(self, path=None):
        for _ in range(3):
            self.written.append(b"line %d" % len(self.written))
        append(path or self.path, [line + b"\n" for line in self.written[-3:]])
        os.utime(
            path or self.path, (2e9 + len(self.written),) * 2
        )  # Real rotations are not microseconds apart.

    def read(self):
        for _ in range(20):
            self.seen += [line for lines in self.reader.read(0, 50) for line in lines.data.splitlines()]

    def restart(self):
        self.reader.close()
        self.reader = FollowedFile(str(self.path), self.reader.position(), until_end=False)

    def rename(self):
        self.path.rename(self._make_room())
        self.path.touch()

    def copy_and_truncate(self):
        shutil.copy2(self.path, self._make_room())
        os.truncate(self.path, 0)

    def compress(self, keep_date=True):
        for path in list(self.path.parent.glob("app.log.*[0-9]")):
            Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
            os.utime(f"{path}.gz", (path.stat().st_mtime if keep_date else 2e9 + len(self.written) + 1,) * 2)
            path.unlink()

    def _make_room(self):
        for number in range(len(list(self.path.parent.iterdir())) - 1, 0, -1):
            (old,) = (path for end in ("", ".gz") if (path := Path(f"{self.path}.{number}{end}")).exists())
            old.rename(str(old).replace(f"log.{number}", f"log.{number + 1}"))
        return f"{self.path}.1"


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["rename", "copy_and_truncate"]), st.lists(st.sampled_from("wrsRz"), max_size=14))
def test_every_line_is_read_once_and_in_order(tmp_path_factory, rotation, actions):
    log = Log(tmp_path_factory.mktemp("log"))
    log.write()
    log.read()
    for action in actions:
        {"w": log.write, "r": log.read, "s": log.restart, "R": getattr(log, rotation), "z": log.compress}[
            action
        ]()
    log.write()
    log.read()
    log.reader.close()
    assert log.seen == log.written


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path)
    log.write()
    log.read()
    yield log
    log.reader.close()


def test_a_writer_may_go_on_in_the_renamed_file_for_a_while(log):
    log.rename()
    log.read()
    log.write(f"{log.path}.1")
    log.write()
    log.read()
    assert log.seen == log.written


def test_a_file_that_was_read_is_not_read_again_when_it_is_compressed_later(log):
    log.rename()
    log.write()
    log.read()
    log.compress(keep_date=False)
    log.rename()
    log.write()
    log.restart()
    log.read()
    assert log.seen == log.written


def test_a_damaged_archive_is_reported_and_the_next_file_read(log, caplog):
    log.rename()
    log.write()
    log.rename()
    log.compress()
    archive = Path(f"{log.path}.1.gz")
    date = archive.stat().st_mtime
    os.truncate(archive, 12)
    os.utime(archive, (date, date))
    log.write()
    log.restart()
    log.read()
    assert log.seen == log.written[:3] + log.written[6:] and "app.log.1.gz is damaged" in caplog.text


def test_a_file_replaced_by_a_longer_copy_is_not_read_again(log):
    shutil.copy(log.path, "copy")
    log.write("copy")
    os.replace("copy", log.path)
    log.read()
    assert log.seen == log.written


def test_a_file_that_vanished_is_reported_and_its_successor_read(log, caplog):
    log.path.unlink()
    log.write()
    log.restart()
    log.read()
    assert log.seen == log.written
    assert "after line 3" in caplog.text


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("ab\n", max_size=6).map(str.encode)))
def test_lines_and_their_numbers_do_not_depend_on_the_reads(reads):
    cutter = LineCutter("source")
    pieces = [lines for data in reads for lines in cutter.cut(data)] + cutter.flush()
    found = [pair for lines in pieces for pair in zip(lines.rows, lines.data.splitlines(), strict=True)]
    assert found == list(enumerate(b"".join(reads).splitlines(), 1))
