"""New monitors whose drift tests compare every window with a given table."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from isoline.models.events.blocks import Block, join
from isoline.models.frames import as_events
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.spec import MonitorSpec
from isoline.models.monitor.splitting import split_events

_FORMATS = {".csv": "csv", ".parquet": "parquet", ".jsonl": "json", ".ndjson": "json", ".json": "json"}


def reference_models(spec: MonitorSpec) -> dict[str, KeyMonitor]:
    """A monitor for each key of `spec.drift.reference`, which is a table, dicts, or paths."""
    reference = spec.drift and spec.drift.reference
    if reference is None:
        return {}
    if isinstance(reference, str | os.PathLike):
        reference = [reference]
    try:
        is_paths = isinstance(reference, Sequence) and all(
            isinstance(p, str | os.PathLike) for p in reference
        )
        by_key: dict[str, list[Block]] = {}
        for events in _tables(reference) if is_paths else [reference]:
            for key, block in _split(spec, events).items():
                by_key.setdefault(key, []).append(block)
        if not by_key:
            raise ValueError("it has no rows")
        return pinned_models(spec, by_key)
    except (ValueError, OSError) as error:
        raise ValueError(f"drift.reference: {error}") from None


def pinned_models(spec: MonitorSpec, by_key: Mapping[str, Sequence[Block]]) -> dict[str, KeyMonitor]:
    monitors = {}
    for key, blocks in by_key.items():
        monitors[key] = monitor = KeyMonitor(spec, key)
        assert monitor.drift is not None
        try:
            monitor.drift.pin(join(blocks).in_order(arrival_breaks_ties=True).rows)
        except ValueError as error:
            raise ValueError(f"key {key!r:.80}: {error}" if key else str(error)) from None
    return monitors


def _tables(patterns: Iterable[Any]) -> Iterable[pa.Table]:
    for pattern in map(os.fspath, patterns):
        for path in sorted(glob.glob(pattern)) or [pattern]:
            kind = _FORMATS.get(Path(path.removesuffix(".gz")).suffix.lower())
            if kind is None:
                raise ValueError(f"{path}: name a .csv, .jsonl or .parquet file, or give a table")
            try:
                yield pyarrow.dataset.dataset(path, format=kind).to_table()
            except FileNotFoundError:
                raise ValueError(f"{path}: there is no such file") from None


def _split(spec: MonitorSpec, events: Any) -> dict[str, Block]:
    """A training set needs the features and the key, but no time, label or kept fields."""
    events = as_events(events)
    if isinstance(events, list):
        columns = events[0] if events else ()
    else:
        columns = getattr(events, "column_names", events.columns)
    unused = (*spec.ignore, *spec.keep, *([spec.label] if spec.label else []))
    changes = {
        "keep": (),
        "label": None,
        "ignore": unused,
        "time": spec.time if spec.time in columns else None,
    }
    blocks, rejected = split_events(spec.model_copy(update=changes), events)
    if rejected:
        raise ValueError(f"{rejected[0]['reason']}, in {rejected[0]['record']:.200}")
    return blocks
