"""Where records go: into the totals, the files and topics, the report's history, and the outbox of pages."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing

from isoline.models.history.live import LiveHistory
from isoline.models.history.worst import HISTORY_FOLDER
from isoline.models.monitor.records import Output, Record
from isoline.models.monitor.totals import add_totals
from isoline.models.state import State
from isoline.pipeline.job.job import Job
from isoline.pipeline.watch.open_incidents import OpenIncidents
from isoline.pipeline.watch.outbox import Outbox
from isoline.pipeline.watch.outputs import RecordWriter
from isoline.pipeline.watch.settings import Settings
from isoline.pipeline.write.summary import Summary
from isoline.pipeline.write.tally import Tally

log = logging.getLogger(__name__)


class Dispatcher:
    """`saved` is the checkpoint's progress. Nothing is written before `open`."""

    def __init__(
        self, job: Job, settings: Settings, saved: State, outbox: Outbox, should_stop: Callable[[], bool]
    ) -> None:
        self._job, self._spec, self._settings, self._should_stop = job, job.spec(), settings, should_stop
        self.tally = Tally.from_json(saved["tally"]) if saved else Tally()
        self.open_incidents, self.outbox = OpenIncidents(saved), outbox
        self.is_history = False  # whether the events now being scored are a source's past
        self._places = saved.get("places", {}) if settings.output_name in (None, saved.get("output")) else {}
        self._closing = ExitStack()
        self._history: LiveHistory | None = None

    def open(self) -> None:
        job, folder = self._job, self._settings.output
        writer = RecordWriter(folder, job.kinds, self._places, job.output.kafka, self._should_stop)
        self._writer = self._closing.enter_context(closing(writer))
        if folder is not None:
            (folder / HISTORY_FOLDER).mkdir(exist_ok=True)
            self._history = LiveHistory(self._spec, folder / HISTORY_FOLDER)
        self.outbox.add([*self.open_incidents.paged.values()])  # for a receiver that is new to the job

    def add(self, output: Output) -> None:
        records = output.records
        if output.table is None and not any(records.values()):
            return
        add_totals(self.tally.counts, output, self._spec)
        for record in records.get("rejected", ()):
            kinds = len(self.tally.reasons)
            self.tally.add("rejected", record)
            if len(self.tally.reasons) > kinds:  # Or a stream that is all rejected would look quiet.
                log.warning("%s, row %s was rejected: %s", record["source"], record["row"], record["reason"])
        for record in (incidents := records.get("incidents", [])):
            self.tally.add("incidents", record)
        for kind in filter(records.get, records):
            self._writer.write(kind, records[kind])
        if output.table is not None and self._writer.wants(self._job.per_event):
            self._writer.write(self._job.per_event, output.table.to_arrow())
        self.outbox.add(self.open_incidents.update(incidents, records.get("alarms", ()), self.is_history))
        if self._history is not None:
            self._history.add(output)

    def add_incidents(self, incidents: list[Record]) -> None:
        self.add(Output(records={"incidents": incidents}))

    def drop_rest(self) -> None:
        self._writer.drop_rest()

    def secure(self) -> None:
        """Before a checkpoint."""
        self._places = self._writer.secure()

    def committed(self, summary: Summary) -> None:
        self.outbox.prune(self.open_incidents.paged)
        self._writer.write_summary(summary)
        if self._history is not None:
            self._history.is_due = True

    def save_history(self, seconds: float, force: bool = False) -> None:
        if self._history is not None:
            self._history.save(seconds, force)

    def get_state(self) -> State:
        own = {"output": self._settings.output_name, "places": self._places, "tally": self.tally.to_json()}
        return own | self.open_incidents.get_state()

    def close(self) -> None:
        self._closing.close()
