"""The incidents that are open now, and which incident records are worth a page."""

from collections.abc import Sequence

from isoline.models.monitor.records import Record
from isoline.models.state import State


class OpenIncidents:
    """What opens in a source's history pages only if its key is still alarming once the job is live."""

    def __init__(self, progress: State) -> None:
        self.paged: dict[str, Record] = {each["id"]: each for each in progress.get("paged", ())}
        self._unpaged: dict[str, Record] = {each["id"]: each for each in progress.get("unpaged", ())}
        self._keys_of_format_1: set[str] = set(progress.get("open_incidents", ()))

    def __len__(self) -> int:
        return len(self.paged) + len(self._unpaged) + len(self._keys_of_format_1)

    def update(self, incidents: Sequence[Record], alarms: Sequence[Record], is_history: bool) -> list[Record]:
        """Returns the records to send."""
        pages = []
        if self._unpaged and alarms and not is_history:
            first_alarms = {alarm["key"]: alarm["n"] for alarm in reversed(alarms)}
            ends = {each["id"]: each["end_n"] for each in incidents}
            for name, past in list(self._unpaged.items()):
                first = first_alarms.get(past["key"])
                if past.get("kind") != "silence" and first is not None and first <= ends.get(name, first):
                    self.paged[name] = self._unpaged.pop(name)
                    pages.append(past)
        for incident in incidents:
            is_past = self._unpaged.pop(incident["id"], None) is not None
            if incident["status"] == "open":
                (self._unpaged if is_history else self.paged)[incident["id"]] = incident
                is_past = is_history
            else:
                self.paged.pop(incident["id"], None)
                self._keys_of_format_1.discard(incident["key"])
            if not is_past:
                pages.append(incident)
        return pages

    def get_state(self) -> State:
        return {
            "paged": [*self.paged.values()],
            "unpaged": [*self._unpaged.values()],
            "open_incidents": sorted(self._keys_of_format_1),
        }
