"""Delay and cost of L2Drift beside ADWIN, KSWIN and frouros's streaming MMD, at equal false-alarm rates.

frouros pins old NumPy and SciPy but runs on the new: `pip install --no-deps frouros==0.9.0 tqdm`.

Every detector gets the most sensitive setting that raises at most one false alarm in 10,000 events of the
same unchanged stream. Alarms less than 512 events after another count as one.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from numpy.random import default_rng
from river import drift
from scipy.spatial.distance import pdist

from benchmarks.drift_streams import CHANGES, FEATURES, autoregressive, usual
from benchmarks.harness import Row
from isoline import L2Drift

REFERENCE = 512
HORIZON = 1024
_KSWIN_TRIALS = 5  # It takes over a millisecond an event.

# Given a setting and the rows before the test, returns a function from a row to its "surprise".
Start = Callable[[float, np.ndarray], Callable[[np.ndarray], float]]


class Detector(NamedTuple):
    """With `settings` (least sensitive first), surprise is 0 or 1; without, it is held to a threshold."""

    start: Start
    settings: np.ndarray | None = None


def _isoline(rate: float, before: np.ndarray) -> Callable[[np.ndarray], float]:
    detector = L2Drift(false_alarm_rate=rate)
    detector.update_many(before)

    def step(row: np.ndarray) -> float:
        detector.update(dict(enumerate(row.tolist())))
        return detector.drift_detected

    return step


def _adwin(delta: float, before: np.ndarray) -> Callable[[np.ndarray], float]:
    detectors = [drift.ADWIN(delta) for _ in range(FEATURES)]

    def step(row: np.ndarray) -> float:
        found = False
        for detector, value in zip(detectors, row.tolist(), strict=True):
            detector.update(value)
            found |= detector.drift_detected
        return found

    for row in before:
        step(row)
    return step


def _kswin(_: float, before: np.ndarray) -> Callable[[np.ndarray], float]:
    detectors = [drift.KSWIN(alpha=0, seed=0, window=column[-100:].tolist()) for column in before.T]

    def step(row: np.ndarray) -> float:
        for detector, value in zip(detectors, row.tolist(), strict=True):
            detector.update(value)
        return -min(detector.p_value for detector in detectors)

    return step


def _mmd(window: int, _: float, before: np.ndarray) -> Callable[[np.ndarray], float]:
    from frouros.detectors.data_drift import MMDStreaming
    from frouros.utils.kernels import rbf_kernel

    reference = before[:REFERENCE]
    detector = MMDStreaming(window, partial(rbf_kernel, sigma=np.median(pdist(reference)) / np.sqrt(2)))
    detector.fit(X=reference)
    for row in before[-window:]:
        detector.update(value=row)
    return lambda row: detector.update(value=row)[0].distance


def _surprises(detector: Detector, setting: float, rows: np.ndarray) -> np.ndarray:
    step = detector.start(setting, rows[: 2 * REFERENCE])
    return np.array([step(row) for row in rows[2 * REFERENCE :]], float)


def _count(alarms: np.ndarray) -> int:
    count, last = 0, -REFERENCE
    for at in np.flatnonzero(alarms):
        if at - last >= REFERENCE:
            count, last = count + 1, at
    return count


def _calibrate(detector: Detector, rows: np.ndarray, allowed: int) -> tuple[float, float, int, float]:
    """The setting, the threshold, the false alarms that they raise, and the seconds per event."""
    chosen = None
    for setting in [0.0] if detector.settings is None else detector.settings:
        start = time.perf_counter()
        surprises = _surprises(detector, setting, rows)
        seconds = (time.perf_counter() - start) / len(rows)
        for threshold in np.unique(surprises)[::-1] if detector.settings is None else [0.5]:
            count = _count(surprises > threshold)
            if count > allowed and chosen is not None:
                return chosen
            chosen = (setting, threshold, count, seconds)
    assert chosen is not None
    return chosen


def _delay(
    detector: Detector, setting: float, threshold: float, before: np.ndarray, after: np.ndarray
) -> float:
    step = detector.start(setting, before)
    return next((n for n, row in enumerate(after, 1) if step(row) > threshold), np.inf)


def _median_delay(delay: Callable[..., float], streams: list[tuple[np.ndarray, np.ndarray]]) -> float:
    delays = []
    for stream in streams:
        delays.append(delay(*stream))
        if delays.count(np.inf) > len(streams) // 2:
            return np.inf
    return sorted(delays)[len(delays) // 2]


def compare_with_peers(quick: bool) -> Iterator[Row]:
    events, trials = (10_000, 3) if quick else (40_000, 31)
    detectors = {
        "L2Drift": Detector(_isoline, np.geomspace(0.005, 0.5, 21)),
        "ADWIN": Detector(_adwin, np.geomspace(1e-6, 0.99, 31)),
        "KSWIN": Detector(_kswin),
    }
    if find_spec("frouros"):
        detectors |= {f"MMD({window})": Detector(partial(_mmd, window)) for window in (32, 128)}
    else:
        yield Row("streaming MMD", "not run: pip install --no-deps frouros==0.9.0 tqdm")
    quiet = usual(default_rng(0), 2 * REFERENCE + events)
    dependent = autoregressive(default_rng(0), 2 * REFERENCE + 10 * REFERENCE, 0.9)
    tuned, costs = {}, {}
    for name, detector in detectors.items():
        setting, threshold, count, costs[name] = _calibrate(detector, quiet, events // 10_000)
        tuned[name] = partial(_delay, detector, setting, threshold)
        misled = _count(_surprises(detector, setting, dependent) > threshold)
        result = (
            f"{count} in {events:,} events; on AR(1) 0.9, {misled} in 10 windows; {costs[name] * 1e6:.1f} µs"
        )
        yield Row(f"false alarms and cost per event, {name}", result)
    if "MMD(32)" in costs:
        ratio = costs["L2Drift"] / costs["MMD(32)"]
        yield Row("cost of update over that of the cheaper MMD", f"{ratio:.3f}", "0.1", ratio <= 0.1)

    wins = []
    for change, (draw, _) in CHANGES.items():
        streams = []
        for rng in map(default_rng, range(1, trials + 1)):
            # MMD's threshold holds only for the reference that it was measured with.
            before = np.concatenate([quiet[:REFERENCE], usual(rng, rng.integers(REFERENCE, 4 * REFERENCE))])
            streams.append((before, draw(rng, HORIZON)))
        delays = {
            name: _median_delay(delay, streams[:_KSWIN_TRIALS] if name == "KSWIN" else streams)
            for name, delay in tuned.items()
        }
        result = ", ".join(f"{name} {n if n <= HORIZON else 'missed'}" for name, n in delays.items())
        ours, best = delays.pop("L2Drift"), min(delays.values())
        if min(ours, best) <= HORIZON:
            wins.append(ours <= best)
        yield Row(f"median delay: {change}", result + ("; we lose" if ours > best else ""))
    case = "changes that anyone finds, on which no peer is quicker"
    yield Row(case, f"{sum(wins)} of {len(wins)}", "6 of 7", wins.count(False) <= 1)
