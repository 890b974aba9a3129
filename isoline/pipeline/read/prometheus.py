"""A PromQL query as events: one for each series at each step, read in pages of time."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import tenacity

from isoline.models.events.fields import Wanted
from isoline.pipeline.errors import JobError, shortened
from isoline.pipeline.http import Refused, Service, Unavailable, back_off
from isoline.pipeline.job.source import SERIES, TIME, VALUE, PrometheusSource
from isoline.pipeline.read.chunk import Chunk
from isoline.pipeline.read.series_names import name_of

log = logging.getLogger(__name__)

NAME = "prometheus"  # the `source` of its records, whose `row` is the time in epoch seconds

_SETTING = "source.prometheus"
_TIMEOUT_SECONDS = 60
_SETTLE_SECONDS = 10  # A scrape is stamped when it begins, and may take this long by default.
_MAX_STEPS = 10_000  # Prometheus refuses more than 11,000 points of a series.
_PAGE_SAMPLES = 200_000
_GROWTH = 16
_TRIES = 4
_MAX_WARNINGS = 100
_HINTS = {
    401: "set bearer_token, or username and password",
    404: "url is the server's address, such as http://localhost:9090",
}


class QueryFailed(Refused):
    """The query is sound, but the server cannot evaluate it at one step."""


def history(source: PrometheusSource, start: int | None = None) -> range:
    """The steps, in epoch seconds, from `start` or from `history` ago, up to the last that has settled."""
    step = source.step_seconds
    last = int(time.time() - min(step, _SETTLE_SECONDS)) // step * step
    first = last - source.history_seconds if start is None else start
    return range(-(-first // step) * step, last + 1, step)


def read_history(source: PrometheusSource, times: range, wanted: Wanted) -> Iterator[Chunk]:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        wait=lambda state: back_off(state.attempt_number, state.outcome.exception()),  # type: ignore[union-attr, arg-type]
        stop=tenacity.stop_after_attempt(_TRIES),
        reraise=True,
    )
    found = False
    with closing(RangeQuery(source, wanted)) as query:
        while times:
            chunk, steps = retrying(query.page, times)
            times = times[steps:]
            if len(chunk.rows):
                found = True
                yield chunk
    if not found:
        raise JobError(f"{_SETTING}.query: it has no values in the last {source.history}")


class RangeQuery:
    """Pages grow or shrink to about `_PAGE_SAMPLES`, and to what the server will give at once."""

    def __init__(self, source: PrometheusSource, wanted: Wanted) -> None:
        self._service = Service(_SETTING, source, _TIMEOUT_SECONDS)
        self._query, self._wanted = source.query, wanted
        self._steps, self._most_steps = 1, _MAX_STEPS
        self._names: dict[bytes, str] = {}
        self._warned: set[str] = set()

    def page(self, times: range) -> tuple[Chunk, int]:
        """The events of the first of `times`, by time and then by series, and how many steps that was."""
        while True:
            page = times[: self._steps]
            try:
                series = self._evaluate(page)
                break
            except Unavailable:
                self._steps = max(len(page) // 2, 1)  # It may have timed out.
                raise
            except Refused as error:
                # Servers differ in their limits on samples and points, and in how they say so.
                if len(page) == 1 or error.status not in (400, 413, 422):
                    self._most_steps = _MAX_STEPS
                    raise _explained(error) from None
                self._steps = self._most_steps = len(page) // 2
        fitting = max(_PAGE_SAMPLES // max(len(series), 1), 1)
        self._steps = min(fitting, _GROWTH * self._steps, self._most_steps)
        try:
            return self._chunk(series, page), len(page)
        except (LookupError, TypeError, ValueError, AttributeError, pa.ArrowException):
            raise _not_prometheus() from None

    def close(self) -> None:
        self._service.close()

    def _evaluate(self, page: range) -> list[Any]:
        query = {"query": self._query, "start": page[0], "end": page[-1], "step": page.step}
        try:
            answer = orjson.loads(self._service.request("GET", "/api/v1/query_range", query))
            series = list(answer["data"]["result"])
            for warning in answer.get("warnings") or ():
                self._warn(str(warning))
        except (ValueError, LookupError, TypeError):
            raise _not_prometheus() from None
        return series

    def _chunk(self, series: list[Any], page: range) -> Chunk:
        if any("histograms" in each for each in series):
            self._warn("histograms are left out: take a number from them, as with histogram_quantile")
        # Naming a series costs more than scoring it, so the names of the last page are kept.
        known, labels = self._names, [each["metric"] for each in series]
        spellings = [*map(orjson.dumps, labels)]
        names = [known.get(text) or name_of(each) for text, each in zip(spellings, labels, strict=True)]
        self._names = dict(zip(spellings, names, strict=True))
        samples = [each.get("values", ()) for each in series]
        cells = [*chain.from_iterable(chain.from_iterable(samples))]
        seconds, values = np.array(cells[::2], np.int64), pa.array(cells[1::2], pa.string())
        owners = np.repeat(np.arange(len(series)), np.fromiter(map(len, samples), np.int64))
        # NaN is what a ratio or a quantile gives when nothing happened: there was no reading.
        is_read = pc.not_equal(values, "NaN").to_numpy(zero_copy_only=False)
        rows = np.flatnonzero(is_read & (seconds >= page[0]) & (seconds <= page[-1]))
        texts = {SERIES: pa.array(names, pa.string())}
        ranks = np.argsort(pc.sort_indices(texts[SERIES]).to_numpy())
        rows = rows[np.lexsort((ranks[owners[rows]], seconds[rows]))]
        for label in sorted({*chain.from_iterable(labels)} - {SERIES, TIME, VALUE}):
            if self._wanted(label):
                texts[label] = pa.array([each.get(label) for each in labels], pa.string())
        columns = {name: column.take(owners[rows]) for name, column in texts.items()}
        columns |= {TIME: pa.array(seconds[rows], pa.timestamp("s", "UTC")), VALUE: values.take(rows)}
        return Chunk(
            NAME, {name: cells for name, cells in columns.items() if self._wanted(name)}, seconds[rows]
        )

    def _warn(self, warning: str) -> None:
        if warning not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(warning)
            log.warning("%s: %s", _SETTING, shortened(warning, 300))


def _explained(error: Refused) -> Refused:
    advice = _HINTS.get(error.status)
    if error.status in (400, 422):
        with suppress(ValueError, LookupError, TypeError):
            advice = shortened(str(orjson.loads(error.body)["error"]), 300)
    return (QueryFailed if error.status == 422 else Refused)(f"{error}: {advice}" if advice else str(error))


def _not_prometheus() -> Refused:
    return Refused(f"{_SETTING}: the answer is not from Prometheus's API: {_HINTS[404]}")
