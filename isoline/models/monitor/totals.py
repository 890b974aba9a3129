"""What a job counts: the totals behind a key's record in `keys`, the summary and the metrics."""

import numpy as np

from isoline.models.events.cells import label_signs
from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.records import Output
from isoline.models.monitor.spec import EventSpec

TOTALS = ("events", "ready", "late", "alarms", "incidents", "drifts", "fits")
LABEL_TOTALS = ("positives", "negatives", "true_alarms", "false_alarms")


def add_totals(totals: dict[str, int], output: Output, spec: EventSpec) -> None:
    """For a classifier, an alarm is a positive prediction. Labelled rows count in warm-up too."""
    records, table = output.records, output.table
    totals["incidents"] += sum(incident["status"] == "open" for incident in records.get("incidents", ()))
    totals["drifts"] += sum(window["drift"] for window in records.get("drift", ()))
    totals["fits"] += len(records.get("fits", ()))
    if table is None:
        return
    alarms = table.answers[class_for(spec).headline[0]]
    flags = {"ready": table.answers["ready"], "late": table.answers["late"], "alarms": alarms}
    if spec.label:
        signs = label_signs(table.block.carried["label"], spec, {})
        flags |= zip(LABEL_TOTALS, (signs > 0, signs < 0, alarms[signs > 0], alarms[signs < 0]), strict=True)
    totals["events"] += len(table)
    for name, column in flags.items():
        totals[name] = totals.get(name, 0) + int(np.count_nonzero(column))
