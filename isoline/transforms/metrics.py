"""The Beam counters, in the namespace "isoline"."""

from apache_beam.metrics import Metrics

from isoline.models.monitor.records import Output

NAMESPACE = "isoline"

EVENTS = Metrics.counter(NAMESPACE, "events")
LATE = Metrics.counter(NAMESPACE, "late")
REJECTED = Metrics.counter(NAMESPACE, "rejected")
MODELS_RESET = Metrics.counter(NAMESPACE, "models_reset")
PAGES_REFUSED = Metrics.counter(NAMESPACE, "pages_refused")
RELEASED_EARLY = Metrics.counter(NAMESPACE, "released_early")
_RECORDS = {
    "alarms": Metrics.counter(NAMESPACE, "alarms"),
    "fits": Metrics.counter(NAMESPACE, "refits"),
    "rejected": REJECTED,
}


def counted(output: Output) -> Output:
    if output.table is not None:
        EVENTS.inc(len(output.table))
        LATE.inc(int(output.table.answers["late"].sum()))
    for kind, counter in _RECORDS.items():
        if output.records.get(kind):
            counter.inc(len(output.records[kind]))
    return output
