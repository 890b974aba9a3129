"""Prometheus as live input: its history first, then each step as it comes. No step is read twice."""

import logging
import time

import pyarrow as pa

from isoline.models.events.fields import Wanted
from isoline.models.monitor.records import iso_time
from isoline.models.state import State
from isoline.pipeline.http import Refused, RequestFailed, back_off
from isoline.pipeline.job.source import TIME, PrometheusSource
from isoline.pipeline.read.live import Lines
from isoline.pipeline.read.prometheus import NAME, QueryFailed, RangeQuery, history
from isoline.pipeline.watch.inputs import Input
from isoline.pipeline.write.encode import json_lines

log = logging.getLogger(__name__)

_REMIND_FAILURES = 20
_TRIES_WITH_AN_END = 4


class PrometheusInput(Input):
    def __init__(
        self, source: PrometheusSource, wanted: Wanted, position: State | None, until_end: bool
    ) -> None:
        self._source, self._query = source, RangeQuery(source, wanted)
        past = history(source)
        # Until the query has found something, it is still being tried out, so its history is read afresh.
        position = position if position and position["has_values"] else None
        self._position = position or {"next": past.start, "live_from": past.stop, "is_history": True}
        self._position = self._position | {"query": source.query, "step": source.step_seconds}
        self._end = past.stop if until_end else None
        self._failures, self._retry_at = 0, 0.0
        self._has_answered, self._has_values = False, position is not None

    def read(self, timeout: float, size: int) -> list[Lines]:
        times, live_from = history(self._source, self._position["next"]), self._position["live_from"]
        is_history = times.start < live_from
        end = live_from if is_history else self._end or times.stop
        times = range(times.start, min(times.stop, end), times.step)
        self.ended = not times and self._end is not None
        if not times or time.monotonic() < self._retry_at:
            time.sleep(timeout)
            return []
        try:
            chunk, steps = self._query.page(times)
        except RequestFailed as error:
            if isinstance(error, QueryFailed) and (self._has_answered or self._has_values):
                log.warning("%s; the step at %s is left out", error, iso_time(times.start * 10**6))
                self._advance(times, 1, is_history)
            else:
                self._failed(error)
            return []
        if self._failures:
            log.warning("source.prometheus answers again")
        self._failures, self._has_answered = 0, True
        self._has_values |= bool(len(chunk.rows))
        self._advance(times, steps, is_history)
        if not len(chunk.rows):
            return []
        return [Lines(NAME, chunk.rows, json_lines(pa.record_batch(chunk.columns | {TIME: chunk.rows})))]

    def position(self) -> State:
        return self._position | {"has_values": self._has_values}

    def is_reachable(self) -> bool:
        return not self._failures

    def close(self) -> None:
        self._query.close()

    def _advance(self, times: range, steps: int, is_history: bool) -> None:
        self._position = self._position | {"next": times[steps - 1] + 1, "is_history": is_history}
        if is_history and steps == len(times):
            found = "has been read" if self._has_values else "has no values: check the query"
            log.warning("the history %s. From here on, incidents are live", found)

    def _failed(self, error: RequestFailed) -> None:
        """A refused first request is a mistake in the job. A later refusal, as of a token, may pass."""
        self._failures += 1
        is_mistake = isinstance(error, Refused) and not self._has_answered
        if is_mistake or (self._end is not None and self._failures >= _TRIES_WITH_AN_END):
            raise error
        if self._failures % _REMIND_FAILURES == 1:
            log.warning("%s; still trying", error)
        self._retry_at = time.monotonic() + back_off(self._failures, error)
