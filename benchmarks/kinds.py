"""Pages on generated streams of many kinds: `python -m benchmarks.kinds`.

Each kind is drawn many times, with other sizes, places and noise. A fault is found if it pages in time.
Any other page is false, once the stream has had the events that it takes to show its habits.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

from benchmarks.harness import Row, print_table
from isoline import StreamMonitor

DAY = 288  # Events, at the usual step.
_DRAWS = 20


class Stream(NamedTuple):
    """`faults` are the events at which one begins. Each must page within `delay` events."""

    values: np.ndarray
    faults: tuple[int, ...] = ()
    delay: int = 3
    judged_from: int = 100
    step: int = 300  # Seconds.


class Outcome(NamedTuple):
    faults: int
    missed: int
    false_pages: int


KINDS: dict[str, Callable[[Generator], Stream]] = {}


def kind(draw: Callable[[Generator], Stream]) -> Callable[[Generator], Stream]:
    KINDS[draw.__name__.replace("_", " ")] = draw
    return draw


def _noise(rng: Generator, events: int, phi: float = 0.0) -> np.ndarray:
    """With a standard deviation of 1."""
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.normal(size=events))


def _gauge(rng: Generator, events: int) -> np.ndarray:
    return 50 + _noise(rng, events, rng.choice([0, 0, 0.5, 0.8]))


def _wave(rng: Generator, days: int) -> np.ndarray:
    return np.sin(np.arange(days * DAY) * 2 * np.pi / DAY + rng.uniform(0, 7))


def _on_off(rng: Generator, days: int) -> np.ndarray:
    return (np.arange(days * DAY) + rng.integers(DAY)) % DAY < rng.integers(60, 180)


@kind
def steady_noise(rng: Generator) -> Stream:
    return Stream(_gauge(rng, 6000), judged_from=0)


@kind
def skewed_noise(rng: Generator) -> Stream:
    return Stream(rng.lognormal(3, rng.uniform(0.2, 0.6), 6000))


@kind
def small_counts(rng: Generator) -> Stream:
    return Stream(rng.poisson(10 ** rng.uniform(-1.5, 1), 6000) * 1.0, judged_from=1000)


@kind
def noise_on_a_slow_walk(rng: Generator) -> Stream:
    return Stream(_gauge(rng, 4000) + rng.uniform(0.02, 0.1) * _noise(rng, 4000).cumsum())


@kind
def wandering_around_zero(rng: Generator) -> Stream:
    return Stream(rng.uniform(0, 3) + _noise(rng, 6000, rng.choice([0.99, 0.999])))


@kind
def spike_on_a_trend(rng: Generator) -> Stream:
    values = _gauge(rng, 5000) + 10 ** rng.uniform(-3, -1) * np.arange(5000)
    values[4500] += rng.choice([-15, 15])
    return Stream(values, (4500,))


@kind
def jump_in_a_smooth_signal(rng: Generator) -> Stream:
    values = lfilter([1], np.poly([rng.uniform(0.9, 0.98)] * 2), _noise(rng, 4000))
    values[3500:] += rng.choice([-1, 1]) * 5 * np.diff(values).std()
    return Stream(values, (3500,))


@kind
def gross_outlier_in_a_young_stream(rng: Generator) -> Stream:
    values, at = _gauge(rng, 100), rng.integers(20, 60)
    values[at] += rng.choice([-40, 40])
    return Stream(values, (at,), judged_from=0)


@kind
def on_off_day(rng: Generator) -> Stream:
    values = 10 + 50 * _on_off(rng, 16) + rng.choice([0, 0.1, 2]) * _noise(rng, 16 * DAY)
    at = rng.integers(12 * DAY, 15 * DAY)
    values[at : at + 6] += 120
    return Stream(values, (at,), judged_from=3 * DAY)


@kind
def busy_days_and_still_nights(rng: Generator) -> Stream:
    is_busy, still = _on_off(rng, 10).repeat(5), rng.choice([0, 0.02, 0.3])
    values = np.where(is_busy, 100 + 10 * _noise(rng, 50 * DAY), still * (10 + _noise(rng, 50 * DAY)))
    at = np.flatnonzero(is_busy[:-10] & is_busy[10:] & np.roll(is_busy, 30)[:-10])[-20]
    values[at : at + 5] += 200
    return Stream(values, (at,), judged_from=20 * DAY, step=60)


@kind
def hourly_traffic(rng: Generator) -> Stream:
    hours = np.arange(8 * 168) + rng.integers(168)
    usual = (1.3 + np.sin(hours * np.pi / 12)) * np.where(hours // 24 % 7 < 5, 1, rng.uniform(0.5, 1))
    values, at = 1000 * usual * (1 + 0.04 * _noise(rng, len(hours), 0.5)), rng.integers(6 * 168, 8 * 168 - 5)
    values[at : at + 3] *= rng.choice([0, 4])
    return Stream(values, (at,), judged_from=3 * 168, step=3600)


@kind
def quiet_weekends(rng: Generator) -> Stream:
    is_weekday = np.arange(42 * DAY) // DAY % 7 < 5
    values = 30 + 60 * _on_off(rng, 42) * is_weekday + rng.uniform(1, 4) * _noise(rng, 42 * DAY)
    return Stream(values, judged_from=22 * DAY)


@kind
def nightly_job(rng: Generator) -> Stream:
    values, size, length = _gauge(rng, 24 * DAY), rng.uniform(20, 200), rng.integers(2, 10)
    starts = np.arange(24) * DAY + rng.integers(10, 100) + rng.integers(rng.integers(1, 3), size=24)
    for start in (*starts, 22 * DAY + 200):
        values[start : start + length] += size * (1 + 0.05 * _noise(rng, length))
    return Stream(values, (22 * DAY + 200,), judged_from=7 * DAY)


@kind
def outage_of_daily_traffic(rng: Generator) -> Stream:
    values = rng.poisson(10 ** rng.uniform(2, 4) * (1 + rng.uniform(0.2, 0.7) * _wave(rng, 24))) * 1.0
    start, length = rng.integers(8 * DAY, 12 * DAY), rng.choice([20, 300, 800, 1500])
    again = start + length + 3 * DAY
    values[start : start + length] = values[again : again + 10] = 0
    return Stream(values, (start, again), 5, 3 * DAY)


@kind
def collapse_of_uneven_traffic(rng: Generator) -> Stream:
    values = 1e4 * np.exp(0.4 * _wave(rng, 20) + 0.3 * _noise(rng, 20 * DAY, 0.995))
    values, start = values * (1 + 0.05 * _noise(rng, 20 * DAY)), rng.integers(14 * DAY, 18 * DAY)
    values[start : start + 80] *= np.maximum(1 - np.arange(1, 81) / rng.integers(1, 15), 0.02)
    return Stream(values, (start,), 25, 3 * DAY)


@kind
def mild_step(rng: Generator) -> Stream:
    step = rng.choice([-1, 1]) * rng.uniform(2, 4)
    return Stream(_noise(rng, 7000) + step * (np.arange(7000) >= 3000), (3000,), 60)


@kind
def spike_after_a_deploy(rng: Generator) -> Stream:
    values, at = _gauge(rng, 6000), 3000 + rng.choice([100, 400, 1200, 2500])
    values[3000:] += rng.choice([-1, 1]) * rng.uniform(12, 30)
    values[at : at + 5] += 300
    return Stream(values, (3000, at))


@kind
def spike_after_the_noise_has_died_down(rng: Generator) -> Stream:
    values = 50 + _noise(rng, 4000) * np.where(
        np.arange(4000) < rng.integers(200, 1200), rng.uniform(8, 80), 1
    )
    values[3800:3803] += 20
    return Stream(values, (3800,), judged_from=1500)


@kind
def more_noise(rng: Generator) -> Stream:
    return Stream(
        _noise(rng, 7000) * np.where(np.arange(7000) < 3000, 1, 10 ** rng.uniform(0.5, 3)), (3000,), 40
    )


@kind
def stuck_reading(rng: Generator) -> Stream:
    values = _gauge(rng, 4000).round(rng.choice([1, 3]))
    values[3000:3100] = values[2999]
    return Stream(values, (3000,), 60)


@kind
def repeated_fault(rng: Generator) -> Stream:
    values, starts, size = _gauge(rng, 9000), tuple(range(1500, 9000, 1200)), rng.uniform(12, 100)
    for start in starts:
        values[start : start + rng.integers(1, 60)] += size
    return Stream(values, starts)


@kind
def routine_spikes(rng: Generator) -> Stream:
    values = _gauge(rng, 8000) + 30 * (rng.random(8000) < rng.uniform(0.01, 0.03))
    values[7500] += 600
    return Stream(values, (7500,), judged_from=2500)


@kind
def spike_after_a_glitch(rng: Generator) -> Stream:
    start, length = rng.choice([0, 5, 40, 2000]), rng.choice([1, 10, 200, 1500])
    values = _gauge(rng, start + length + 2500)
    values[start : start + length] = rng.choice([-9999, 1e30]) * (
        1 + rng.choice([0, 1]) * _noise(rng, length)
    )
    values[-10] += 20
    return Stream(values, (len(values) - 10,), judged_from=start + length + 300)


@kind
def missed_shift_after_a_glitch(rng: Generator) -> Stream:
    is_on, start = _on_off(rng, 30), rng.choice([0, 100, 2000])
    values, length = 10 + 50 * is_on + _noise(rng, 30 * DAY), rng.choice([10, 200, 1500])
    values[start : start + length] = rng.choice([-9999, 1e30])
    at = np.flatnonzero(is_on[1:] & ~is_on[:-1])[-2] + 1
    values[at : at + 180] = 10 + _noise(rng, 180)
    return Stream(values, (at,), 12, start + length + 7 * DAY)


@kind
def smooth_swing(rng: Generator) -> Stream:
    swing = np.sin(np.arange(4000) / rng.uniform(5, 60) + rng.uniform(0, 7))
    return Stream(50 + 20 * swing + 10 ** rng.uniform(-3, 0) * _noise(rng, 4000), judged_from=500)


@kind
def running_total(rng: Generator) -> Stream:
    rises = pd.Series(rng.poisson(10 ** rng.uniform(2, 4), 8000))
    rises[7000:7010] = 0
    total = rises.groupby(rises.index // rng.choice([1700, 9000])).cumsum()
    return Stream(total.to_numpy(float), (7000,))


@kind
def slow_total(rng: Generator) -> Stream:
    return Stream(np.cumsum(rng.random(10_000) < rng.uniform(0.001, 0.01)) * 1.0, judged_from=5000)


@kind
def constant_that_moves_a_little(rng: Generator) -> Stream:
    values, at = 1e6 + rng.integers(1, 9) * (np.arange(2500) >= 800), rng.integers(900, 2400)
    values[at : at + 2] *= 1 - rng.choice([1e-4, 0.3])
    return Stream(values, (at,), judged_from=802)


@kind
def many_skewed_features(rng: Generator) -> Stream:
    return Stream(rng.lognormal(3, 0.3, (2000, 24)))


@kind
def repeated_odd_combination(rng: Generator) -> Stream:
    values, starts = rng.standard_t(10, (6000, 4)), (3000, 4000, 5000)
    values[:, 1] = values[:, 0] + 0.3 * values[:, 1]
    for start in starts:
        values[start : start + 2, :2] = 5, -5
    return Stream(values, starts)


@kind
def broken_correlation(rng: Generator) -> Stream:
    values, starts = _noise(rng, 7000)[:, None] + 0.05 * rng.normal(size=(7000, 3)), (2000, 4500, 6500)
    for start in starts:
        values[start : start + rng.choice([8, 300]), 0] += 0.8
    return Stream(values, starts, 8)


def judge(stream: Stream) -> Outcome:
    times = 1_772_409_600 + stream.step * np.arange(len(stream.values))
    table = pd.DataFrame(stream.values).add_prefix("v").assign(t=times)
    incidents = StreamMonitor(time="t", drift=None).process(table).incidents
    pages = [i["end_n"] - 1 for i in incidents if i["status"] == "open" and i["end_n"] > stream.judged_from]
    found = sum(any(0 <= page - start < stream.delay for page in pages) for start in stream.faults)
    return Outcome(len(stream.faults), len(stream.faults) - found, len(pages) - found)


def outcomes(draws: int = _DRAWS) -> dict[str, Outcome]:
    return {
        name: Outcome(*np.sum([judge(draw(np.random.default_rng(seed))) for seed in range(draws)], axis=0))
        for name, draw in KINDS.items()
    }


def measure(quick: bool = False) -> Iterator[Row]:
    draws = 2 if quick else _DRAWS
    for name, (faults, missed, false_pages) in outcomes(draws).items():
        yield Row(
            f"{name}, {draws} streams", f"{missed} of {faults} faults missed, {false_pages} false pages"
        )


if __name__ == "__main__":
    print_table(measure())
