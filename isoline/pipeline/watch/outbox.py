"""Pages wait in SQLite until their receiver has taken them. A thread for each receiver does the sending."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import orjson

from isoline.models.monitor.records import Record
from isoline.pipeline.errors import shortened
from isoline.pipeline.http import Refused, Unavailable, back_off
from isoline.pipeline.write.pagers import Pager

log = logging.getLogger(__name__)

OUTBOX = "outbox.sqlite"

_POLL_SECONDS, _SHOW_SECONDS = 0.05, 1
_BRIEF_SECONDS, _PATIENCE_SECONDS, _REMIND_SECONDS = 5, 20, 300
_PAGES_AT_ONCE = 4096
# A page stays after it is done, until the checkpoint is past it. Replaying the journal then adds none twice.
_SETUP = """
PRAGMA synchronous = EXTRA;
CREATE TABLE IF NOT EXISTS pages (
    number INTEGER PRIMARY KEY AUTOINCREMENT, pager TEXT, id TEXT, status TEXT, record BLOB,
    is_done INTEGER DEFAULT 0, UNIQUE (id, status, pager));
CREATE INDEX IF NOT EXISTS waiting ON pages (pager, number) WHERE NOT is_done;
"""
_ADD = "INSERT OR IGNORE INTO pages (pager, id, status, record) VALUES (?, ?, ?, ?)"
_WAITING = "SELECT number, record FROM pages WHERE pager = ? AND NOT is_done ORDER BY number LIMIT ?"
_OPENING = "SELECT record FROM pages AS own WHERE pager = ? AND status = 'open' AND "
_CLOSING = "SELECT 1 FROM pages WHERE id = own.id AND status = 'closed' AND pager = own.pager"
_FIRING = f"{_OPENING} is_done AND NOT EXISTS ({_CLOSING})"
_ABOUT_TO_CLOSE = f"{_OPENING} EXISTS ({_CLOSING} AND NOT is_done AND number <= ?) ORDER BY number"
_PRUNE = """
DELETE FROM pages
WHERE id NOT IN (SELECT value FROM json_each(?) UNION SELECT id FROM pages WHERE NOT is_done)
"""
_DROP_OTHERS = "DELETE FROM pages WHERE pager NOT IN (SELECT value FROM json_each(?))"


class Outbox:
    """Each pager gets each incident record at least once, in order."""

    def __init__(self, folder: Path, pagers: Sequence[Pager]) -> None:
        for pager in pagers:
            pager.connect()
        self._names = [pager.name for pager in pagers]
        self._database = sqlite3.connect(folder / OUTBOX, check_same_thread=False)
        self._database.executescript(_SETUP)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self.refused = 0
        self._change(_DROP_OTHERS, [_listed(self._names)])
        self._threads = ThreadPoolExecutor(len(pagers) or 1)
        self._senders = [self._threads.submit(self._serve, pager) for pager in pagers]

    @property
    def waiting(self) -> int:
        return self._rows("SELECT count(*) FROM pages WHERE NOT is_done")[0][0]

    def add(self, incidents: Sequence[Record]) -> None:
        """They are on disk when it returns."""
        if incidents and self._names:
            pages = [(each["id"], each["status"], orjson.dumps(each)) for each in incidents]
            self._change(_ADD, *([name, *page] for name in self._names for page in pages))

    def prune(self, open_ids: Collection[str]) -> None:
        """After a checkpoint."""
        self._change(_PRUNE, [_listed(open_ids)])

    def check(self) -> None:
        """Raise what has ended a sender, such as a full disk."""
        for sender in self._senders:
            if sender.done():
                sender.result()

    def drain(self, should_stop: Callable[[], bool]) -> None:
        """Wait for as long as pages keep going out. After a signal, wait only briefly."""
        left, since = self.waiting, time.monotonic()
        while left and time.monotonic() - since < (_BRIEF_SECONDS if should_stop() else _PATIENCE_SECONDS):
            self.check()
            time.sleep(_POLL_SECONDS)
            before, left = left, self.waiting
            if left < before and not should_stop():
                since = time.monotonic()
        if left:
            log.warning("%d page(s) could not be sent yet: they go out when watch is started again", left)

    def close(self) -> None:
        self._closing.set()
        self._threads.shutdown()
        self._database.close()

    def _serve(self, pager: Pager) -> None:
        failures, pause, repeat_at, remind_at = 0, 0.0, 0.0, 0.0
        try:
            while not self._closing.wait(pause):
                try:
                    self._send_waiting(pager)
                    if pager.repeat_seconds and time.monotonic() >= repeat_at:
                        self._repeat(pager, self._rows(_FIRING, pager.name))
                        repeat_at = time.monotonic() + pager.repeat_seconds
                except Unavailable as error:
                    # It may come back with no memory of the alerts.
                    failures, repeat_at = failures + 1, 0.0
                    pause = back_off(failures, error)
                    if failures == 1 or time.monotonic() >= remind_at:
                        log.warning("%s; pages wait, and are tried again", error)
                        remind_at = time.monotonic() + _REMIND_SECONDS
                else:
                    if failures:
                        log.warning("%s answers again", pager.name)
                    failures, pause = 0, _POLL_SECONDS
        finally:
            pager.close()

    def _send_waiting(self, pager: Pager) -> None:
        pages = self._rows(_WAITING, pager.name, _PAGES_AT_ONCE)
        # Alertmanager tells nobody of a resolved alert unless it has seen it fire, and a restart may have
        # wiped its memory.
        if (
            pages
            and pager.repeat_seconds
            and (ending := self._rows(_ABOUT_TO_CLOSE, pager.name, pages[-1][0]))
        ):
            self._repeat(pager, ending)
            self._closing.wait(_SHOW_SECONDS)
        for start in range(0, len(pages), pager.batch):
            if self._closing.is_set():
                return
            numbers, texts = zip(*pages[start : start + pager.batch], strict=True)
            self._send(pager, [*map(orjson.loads, texts)])
            self._change("UPDATE pages SET is_done = 1 WHERE number = ?", *zip(numbers))

    def _send(self, pager: Pager, incidents: Sequence[Record]) -> None:
        try:
            pager.send(incidents)
        except Refused as error:
            if len(incidents) > 1:
                for incident in incidents:
                    self._send(pager, [incident])
                return
            self.refused += 1
            status, name = incidents[0]["status"], shortened(incidents[0]["id"], 200)
            log.warning("%s, so the page for the %s incident %s is dropped", error, status, name)

    def _repeat(self, pager: Pager, rows: list[tuple[bytes]]) -> None:
        firing = [orjson.loads(text) for (text,) in rows]
        for start in range(0, len(firing), pager.batch):
            try:
                pager.send(firing[start : start + pager.batch])
            except Refused as error:
                log.warning("%s to the open incidents that were sent again", error)

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()

    def _change(self, query: str, *rows: Sequence[Any]) -> None:
        with self._lock, self._database:
            self._database.executemany(query, rows)


def _listed(texts: Collection[str]) -> str:
    return orjson.dumps([*texts]).decode()
