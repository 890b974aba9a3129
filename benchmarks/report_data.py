"""Generated pump readings with known faults, for the report's benchmark and tests."""

import numpy as np
import pyarrow as pa

START = np.datetime64("2026-03-02T00:00:00", "s")
STEP = np.timedelta64(30, "s")
# The share of the way through, the length in events, and how far each feature moves.
FAULTS = (
    (0.62, 70, {"vibration": 2.6, "pressure": -1.2}),
    (0.64, 40, {"temperature": 9.0}),
    (0.35, 25, {"current": 7.0}),
    (0.85, 12, {"pressure": 1.5}),
)


def pumps(keys: int, events: int, seed: int = 0) -> pa.Table:
    """`events` rows for each pump. Pump 3 has the first of `FAULTS`, pump 4 the second, and so on."""
    rng = np.random.default_rng(seed)
    days = np.arange(events)[:, None] / 2880 + rng.uniform(size=keys)
    load = 0.25 * np.sin(2 * np.pi * days) + rng.normal(size=(events, keys))
    columns = {
        "temperature": 61 + 1.2 * load + rng.normal(0, 0.7, load.shape),
        "vibration": 2.2 + 0.08 * load**2 + rng.normal(0, 0.15, load.shape),
        "pressure": 5.4 + rng.normal(0, 0.15, load.shape),
        "current": 18 + 1.5 * load + rng.normal(0, 0.4, load.shape),
    }
    faulty = np.zeros(load.shape, np.int8)
    for number, (share, length, moves) in enumerate(FAULTS):
        rows = slice(int(share * events), int(share * events) + length), (number + 2) % keys
        faulty[rows] = 1
        for name, move in moves.items():
            columns[name][rows] += move
    names = pa.array([f"pump-{number + 1}" for number in range(keys)])
    return pa.table(
        {"time": np.repeat(START + STEP * np.arange(events), keys)}
        | {"pump": names.take(np.tile(np.arange(keys), events))}
        | {name: values.ravel().round(3) for name, values in columns.items()}
        | {"fault": faulty.ravel()}
    )
