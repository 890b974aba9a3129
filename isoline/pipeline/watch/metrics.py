"""Prometheus metrics. They are read from the engine when asked for, and so cost nothing in between."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from isoline.pipeline.errors import JobError
from isoline.pipeline.job.output import Metrics
from isoline.pipeline.watch.engine import Watcher

try:
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
except ImportError:
    raise JobError("metrics need the package prometheus-client: install Isoline's extra 'metrics'") from None

_COUNTERS = {
    "events": ("events", "Events scored, warm-up included."),
    "rejected": ("rejected", "Rows that could not be scored."),
    "late": ("late", "Events older than one that their key had already seen."),
    "alarms": ("alarms", "Alarms raised."),
    "incidents": ("incidents", "Incidents opened."),
    "drifts": ("drifts", "Drift verdicts."),
    "refits": ("fits", "Refits of a model."),
}
_GAUGES: dict[str, tuple[Callable[[Watcher], float], str]] = {
    "keys": (lambda engine: len(engine.keys.slots), "Keys that have a model."),
    "keys_in_memory": (lambda engine: engine.keys.in_memory, "Keys whose model is in memory."),
    "open_incidents": (lambda engine: len(engine.dispatcher.open_incidents), "Incidents that are open now."),
    "pages_waiting": (
        lambda engine: engine.dispatcher.outbox.waiting,
        "Pages that no receiver has taken yet.",
    ),
    "last_checkpoint_timestamp_seconds": (
        lambda engine: engine.saved_at,
        "When the last checkpoint was made.",
    ),
}


class _Collector:
    def __init__(self, engine: Watcher) -> None:
        self.engine = engine

    def collect(self) -> Iterator[Any]:
        for name, (count, meaning) in _COUNTERS.items():
            yield CounterMetricFamily(f"isoline_{name}", meaning, self.engine.dispatcher.tally.counts[count])
        refused = self.engine.dispatcher.outbox.refused
        yield CounterMetricFamily("isoline_pages_refused", "Pages that a receiver refused for good.", refused)
        for name, (read, meaning) in _GAUGES.items():
            yield GaugeMetricFamily(f"isoline_{name}", meaning, read(self.engine))


@contextmanager
def served(options: Metrics, engine: Watcher) -> Iterator[None]:
    registry = CollectorRegistry()
    collector: Any = _Collector(engine)
    registry.register(collector)
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(options.port, options.host, registry)
    except OSError as error:
        raise JobError(f"metrics: cannot listen on {options.host}:{options.port}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
