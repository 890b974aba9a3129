"""Generated streams, and comparing the records made from them."""

import numpy as np
import pytest

START = 1_700_000_000
KINDS = ("scores", "alarms", "incidents", "drift", "fits")
SPEC = {"key": "machine", "time": "t", "detector": {"alarm_rate": 0.01}, "drift": {"window": 128}}


def machine_events(keys=2, rows=900, seed=0):
    """One event a second for each machine, with a burst in the middle and one at the very end."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, keys, 3))
    values[rows // 2 : rows // 2 + 12, :, 1] += 15
    values[-4:, :, 2] -= 25
    return [
        {"machine": f"m{k}", "t": START + i, **dict(zip("abc", values[i, k].tolist(), strict=True))}
        for i in range(rows)
        for k in range(keys)
    ]


def shuffled(events, seed=0):
    return [events[i] for i in np.random.default_rng(seed).permutation(len(events))]


def plain_records(events, **spec):
    """The records of a run without Beam, in one block."""
    from isoline import StreamMonitor

    monitor = StreamMonitor(**spec)
    return records_of(monitor.process(events), monitor.finish())


def records_of(*results):
    return {kind: [record for each in results for record in getattr(each, kind)] for kind in KINDS}


def assert_same_records(actual, expected, kinds=KINDS):
    for kind in kinds:
        in_order = [
            sorted(records[kind], key=lambda r: (r["id"], r.get("status"))) for records in (actual, expected)
        ]
        assert len(in_order[0]) == len(in_order[1]), kind
        for got, wanted in zip(*in_order, strict=True):
            assert got == wanted or got == _roughly(wanted), kind


def _roughly(value):
    if isinstance(value, dict):
        return {name: _roughly(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_roughly(item) for item in value]
    return pytest.approx(value, rel=1e-5, abs=1e-5) if isinstance(value, float) else value
