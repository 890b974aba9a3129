"""Incident records as alerts for Alertmanager, and as posts to a webhook. The caller queues and retries."""

import html
import re
import time
import zlib
from collections.abc import Sequence
from typing import ClassVar

from isoline.models.monitor.records import Record, iso_time
from isoline.models.monitor.spec import EventSpec
from isoline.pipeline.http import Service
from isoline.pipeline.job.endpoint import Endpoint
from isoline.pipeline.job.output import OutputSection
from isoline.pipeline.job.source import SERIES
from isoline.pipeline.read.series_names import labels_of
from isoline.pipeline.write.sentences import sentence

_TIMEOUT_SECONDS = 10
_FIRING_SECONDS = 3600  # An alert outlasts a restart of ours, but not a job that is gone for good.
_MAX_LABEL_CHARACTERS = 1024


class Pager:
    """Can be pickled until it has connected."""

    name: ClassVar[str]
    batch: ClassVar[int] = 1  # the most records that `send` takes
    repeat_seconds: ClassVar[float | None] = None  # how often an open incident must be sent again

    def __init__(self, endpoint: Endpoint, spec: EventSpec) -> None:
        self._endpoint, self._spec = endpoint, spec
        self._service: Service | None = None

    def connect(self) -> Service:
        """Reads the environment and any certificates, and sends nothing. Raises `JobError`."""
        if self._service is None:
            self._service = Service(self.name, self._endpoint, _TIMEOUT_SECONDS)
        return self._service

    def send(self, incidents: Sequence[Record]) -> None:
        """One try. Raises `http.Unavailable` or `http.Refused`."""
        raise NotImplementedError

    def close(self) -> None:
        if self._service is not None:
            self._service.close()
            self._service = None


class Webhook(Pager):
    name = "output.webhook"

    def send(self, incidents: Sequence[Record]) -> None:
        for incident in incidents:
            # In Slack, <!channel> or <url|text> in a key would be a mention or a link.
            self.connect().post_json("", incident | {"text": html.escape(sentence(incident), quote=False)})


class Alertmanager(Pager):
    name = "output.alertmanager"
    batch = 64
    repeat_seconds = 30

    def send(self, incidents: Sequence[Record]) -> None:
        now = time.time_ns() // 1000
        self.connect().post_json("/api/v2/alerts", [self._alert(incident, now) for incident in incidents])

    def _alert(self, incident: Record, now: int) -> Record:
        """Alertmanager goes by its own clock, so an alert never starts in the future and resolves now."""
        sent, lasts = str(iso_time(now)), _FIRING_SECONDS * 10**6 * (incident["status"] == "open")
        return {
            "labels": self._labels(incident),
            "annotations": {"summary": sentence(incident), "incident": incident["id"]},
            "startsAt": min(incident["start"] or sent, sent),
            "endsAt": iso_time(now + lasts),
        }

    def _labels(self, incident: Record) -> dict[str, str]:
        """They tell alerts apart, so they are the same in both of an incident's records."""
        spec, key = self._spec, incident["key"]
        kept = [name for name in spec.keep if name not in spec.key_columns]
        columns = dict(zip(kept, map(incident.get, spec.incident_fields), strict=True))
        if spec.key_fields:
            columns |= zip(spec.key_columns, map(incident.get, spec.key_fields), strict=True)
        elif spec.key_columns:
            columns |= (spec.key == SERIES and labels_of(key)) or {spec.key_columns[0]: key}
        labels = {"alertname": f"Isoline{incident.get('kind', 'anomaly').title()}"}
        for column, value in sorted(columns.items()):
            name = re.sub(r"\W|^(?=\d)", "_", "metric" if column == "__name__" else column, flags=re.ASCII)
            while name in labels or name.startswith("__"):
                name = f"input_{name}"
            if value not in (None, ""):
                labels[name] = _bounded(str(value))
        return labels


def _bounded(value: str) -> str:
    if len(value) <= _MAX_LABEL_CHARACTERS:
        return value
    return f"{value[: _MAX_LABEL_CHARACTERS - 11]}...{zlib.crc32(value.encode()):08x}"


def pagers(output: OutputSection, spec: EventSpec) -> list[Pager]:
    wanted = (Alertmanager, output.alertmanager), (Webhook, output.webhook)
    return [kind(endpoint, spec) for kind, endpoint in wanted if endpoint is not None]
