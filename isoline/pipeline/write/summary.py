"""What a run did: the content of summary.json, and the few lines shown at the end."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, TypeAlias

from isoline.models.events.fields import ROW, SOURCE
from isoline.models.monitor.records import Record
from isoline.models.options import WARM_UP
from isoline.pipeline.errors import listed, shortened
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.write.sentences import moment
from isoline.pipeline.write.tally import Tally

Summary: TypeAlias = dict[str, Any]

_DOUBTS = {
    "time": "looks like a time, but is a feature: name it as time, or ignore it",
    "counter": "looks like a row counter, but is a feature: ignore it",
    "id": "looks like an id, but is a feature: name it as key, keep it or ignore it",
    "label": "looks like a label, but is a feature: name it as label, or ignore it",
}


def summarise(job: Job, layout: Layout, doubts: dict[str, str], tally: Tally) -> Summary:
    counts, spec = tally.counts, layout.spec
    roles = {*spec.key_columns, spec.time, spec.label, SOURCE, ROW, *spec.keep} - {*(spec.features or ())}
    found = [name for name in [*layout.numeric, *sorted(tally.values)] if tally.values[name]]
    features = [name for name in dict.fromkeys(found) if name not in roles]
    expected = *layout.numeric, *layout.undecided, *(spec.features or ())
    empty = [name for name in expected if not tally.values[name]]
    left_out = {} if job.source.prometheus else layout.left_out  # A series' labels are in its key.
    summary = {
        "version": version("isoline"),
        "rows_in": counts["rows"],
        "rows_scored": counts["events"],
        "rows_rejected": counts["rejected"],
        "rows_in_warm_up": counts["events"] - counts["ready"] if job.detector else 0,
        "rows_late": counts["late"],
        "keys": len(tally.shards) or counts["models"],
        **(_alarm_totals(job, tally) if job.classifier is None else {"predicted_positive": counts["alarms"]}),
        **(_against_labels(counts) if job.detector else {}),
        "fits": counts["fits"],
        "features": features,
        "left_out": left_out | dict.fromkeys(empty, "has no numbers"),
        "missing_cells": {
            name: gaps for name in features if (gaps := counts["readable"] - tally.values[name]) > 0
        },
        "rejections": sorted(tally.reasons.values(), key=lambda reason: (-reason["count"], reason["reason"])),
        "notes": [*column_notes(layout, doubts), *_unscored_notes(job, counts)],
        # Not the other sections, which may hold passwords.
        "job": spec.model_dump(mode="json")
        | {"shards": job.shards, "source": [*(job.source.path or ())] or job.source.dataset or _query(job)},
    }
    if job.classifier is None and counts["positives"] and not counts["negatives"]:
        summary["notes"].append("every label counts as an anomaly: normal is 0, false, no, normal or ok")
    return summary


def _unscored_notes(job: Job, counts: Counter[str]) -> Iterator[str]:
    """Few alarms mean little if most of the input could not have raised one."""
    if 2 * counts["rejected"] > counts["rows"]:
        yield (
            f"{counts['rejected']:,} of {counts['rows']:,} rows were rejected and never scored: "
            "mend them or the job, going by the reasons in rejected-*"
        )
    cold_rows, cold_keys = counts["events"] - counts["ready"], counts["unready_models"]
    found = []
    if 2 * cold_rows > counts["events"]:
        share = f"{cold_rows:,} of {counts['events']:,} rows" if counts["ready"] else "every row"
        found.append(f"{share} fell in warm-up")
    if 2 * cold_keys > counts["models"] > 1:
        found.append(f"{cold_keys:,} of {counts['models']:,} keys never left warm-up")
    if found and job.detector:
        coarser = ", use a key with fewer values or no key" if job.key else ""
        yield (
            f"{', and '.join(found)}, where rows are learned but never scored and cannot alarm. "
            f"A model needs at least {WARM_UP} rows first: give it more history{coarser}, "
            "or start_from saved models"
        )


def _query(job: Job) -> str | None:
    return job.source.prometheus.query if job.source.prometheus else None


def _alarm_totals(job: Job, tally: Tally) -> Summary:
    counts = tally.counts
    return {
        "alarms": counts["alarms"],
        "alarm_rate_asked": job.detector.alarm_rate if job.detector and not job.detector.level else None,
        "alarm_rate_real": _share(counts["alarms"], counts["ready"]),
        "incidents": counts["incidents"],
        "worst_incidents": tally.incidents,
        "drifts": counts["drifts"],
    }


def _against_labels(counts: Counter[str]) -> Summary:
    """Over all labelled rows, if there are any. A fault in warm-up was missed like any other."""
    labelled, hits, false = (
        counts["positives"] + counts["negatives"],
        counts["true_alarms"],
        counts["false_alarms"],
    )
    if not labelled:
        return {}
    return {
        "accuracy": (hits + counts["negatives"] - false) / labelled,
        "precision": _share(hits, hits + false),
        "recall": _share(hits, counts["positives"]),
    }


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def column_notes(layout: Layout, doubts: dict[str, str]) -> Iterator[str]:
    for name, part in doubts.items():
        yield f"{shortened(name)} {_DOUBTS[part]}"
    if mixed := [name for name, reason in layout.left_out.items() if reason.startswith("numbers mixed")]:
        yield f"to use {listed(mixed, 3)} and reject the rows with text there, list all the features by name"
    times = [name for name, reason in layout.left_out.items() if reason == "times"]
    if times and layout.spec.time is None:
        yield f"rows are taken in file order: to order them by {shortened(times[0])}, name it as time"


def summary_lines(summary: Summary, folder: str | None) -> Iterator[str]:
    """The counts, then whatever needs a look."""
    rows = f"{summary['rows_in']:,} in, {summary['rows_scored']:,} scored"
    rows += f" ({summary['rows_in_warm_up']:,} in warm-up), {summary['rows_rejected']:,} rejected"
    yield line("Rows", rows)
    if summary["rows_late"]:
        yield line("Late", f"{summary['rows_late']:,} rows came after a later one of their key")
    if key := summary["job"]["key"]:
        yield line("Keys", f"{summary['keys']:,} of {listed([key] if isinstance(key, str) else key)}")
    yield from column_lines(summary["features"], summary["left_out"])
    if gaps := summary["missing_cells"]:
        yield line("Gaps", listed((f"{name} ({count:,})" for name, count in gaps.items()), 8))
    for reason in summary["rejections"][:3]:
        place = f"{reason['source']}, row {reason['row']}"
        yield line("Rejected", f"{reason['count']:,} like {shortened(place + ': ' + reason['reason'], 200)}")
    if "detector" in summary["job"]:
        yield from _findings(summary)
    else:
        yield line("Predicted", f"{summary['predicted_positive']:,} positive")
    # Where nearly every row is normal, accuracy says nothing.
    measures = (
        ("precision", "recall") if "detector" in summary["job"] else ("accuracy", "precision", "recall")
    )
    if rated := [f"{name} {summary[name]:.3f}" for name in measures if summary.get(name) is not None]:
        yield line("Labels", ", ".join(rated))
    for note in summary["notes"]:
        yield line("Note", note)
    if folder:
        yield line("Output", folder)


def column_lines(features: list[str], left_out: dict[str, str]) -> Iterator[str]:
    yield line("Features", listed(features) or "none")
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    groups = [f"{listed(names, 8)} ({reason})" for reason, names in by_reason.items()]
    if groups:
        yield line("Left out", "; ".join(groups[:8]) + ("; and more" if groups[8:] else ""))


def _findings(summary: Summary) -> Iterator[str]:
    alarms = f"{summary['alarms']:,}"
    if summary["alarm_rate_real"] is not None:
        asked = f"; asked for {100 * summary['alarm_rate_asked']:.3g}%" if summary["alarm_rate_asked"] else ""
        alarms += f" ({100 * summary['alarm_rate_real']:.3g}% of rows{asked})"
    if summary["job"]["detector"]:
        yield line("Alarms", alarms)
    worst = summary["worst_incidents"][:3]
    yield line("Incidents", f"{summary['incidents']:,}" + (", the worst first:" if worst else ""))
    for incident in worst:
        yield line("", _described(incident))
    if summary["job"]["drift"]:
        yield line("Drifts", f"{summary['drifts']:,}")


def _described(incident: Record) -> str:
    start = moment(incident, "start")
    key = f"{shortened(incident['key'])}, " if incident["key"] else ""
    if incident.get("kind") == "silence":
        return f"{key}{start}: no data until {moment(incident, 'end')}"
    causes = listed((cause["feature"] for cause in incident["causes"]), 3)
    count = f"{incident['count']:,} alarm{'s' if incident['count'] > 1 else ''}"
    return f"{key}{start}: {count}, peak score {incident['peak_score']:.1f}" + (
        f", {causes}" if causes else ""
    )


def line(heading: str, text: str) -> str:
    return f"{heading:<11}{text}"
