"""What a feature should read now: a blend of simple forecasters, weighted by their recent errors.

The slow forecast blends the level and the two cycles. The quick one adds those that follow the last few
values, and one that carries on their slope. A stream with no cycle or no memory loses nothing, since their
weights fall to zero.
"""

import math
from typing import Any

import numpy as np

from isoline.kernels.compile.jit import internal
from isoline.kernels.detector import tuning

LEVEL, FAR_DAY, FAR_WEEK, NEAR_DAY, NEAR_WEEK, CALM, FAST, AHEAD, FORECASTERS = range(9)
SLOW_FORECASTERS = 3

FORECAST = np.dtype(
    [
        ("age", "f8"),  # Values that the errors rest on.
        ("state", "f8", FORECASTERS),  # Each one's level; for a cycle, its offset from the shape.
        ("errors", "f8", FORECASTERS),
        ("squares", "f8", 2),  # The mean squared errors of the level and of the quick forecast.
        ("quick_weights", "f4", FORECASTERS),
        ("slow_weights", "f4", 4),
    ]
)


@internal
def start(forecast: Any, level: float) -> None:
    forecast.age = forecast.squares[0] = forecast.squares[1] = 0.0
    for k in range(FORECASTERS):
        forecast.state[k], forecast.errors[k] = level, 0.0


@internal
def guess(forecast: Any, day: float, week: float, guesses: Any) -> None:
    """Fill each forecaster's guess, as a distance from the level. A cycle's shape is NaN if unknown."""
    state, level = forecast.state, forecast.state[LEVEL]
    guesses[LEVEL] = 0.0
    for k in range(CALM, FORECASTERS):
        guesses[k] = state[k] - level
    guesses[FAR_DAY] = state[FAR_DAY] + day - level if day == day else 0.0
    guesses[NEAR_DAY] = state[NEAR_DAY] + day - level if day == day else guesses[FAST]
    guesses[FAR_WEEK] = state[FAR_WEEK] + week - level if week == week else guesses[FAR_DAY]
    guesses[NEAR_WEEK] = state[NEAR_WEEK] + week - level if week == week else guesses[NEAR_DAY]


@internal
def blend(forecast: Any, guesses: Any) -> tuple[float, float]:
    """The quick and the slow forecast."""
    quick = slow = 0.0
    for k in range(1, FORECASTERS):
        quick += forecast.quick_weights[k] * guesses[k]
    for k in range(1, SLOW_FORECASTERS):
        slow += forecast.slow_weights[k] * guesses[k]
    return forecast.state[LEVEL] + quick, forecast.state[LEVEL] + slow


@internal
def span(weights: Any, guesses: Any, count: int) -> tuple[float, float]:
    """The lowest and the highest guess of the forecasters that have much weight."""
    low, high = math.inf, -math.inf
    for k in range(count):
        is_credible = weights[k] > tuning.CREDIBLE_WEIGHT
        low, high = (
            min(low, guesses[k] if is_credible else low),
            max(high, guesses[k] if is_credible else high),
        )
    return low, high


@internal
def learn(forecast: Any, value: float, quick: float, day: float, week: float, guesses: Any) -> None:
    """Charge each forecaster with its error, and move it toward the value."""
    state, errors, above = forecast.state, forecast.errors, value - forecast.state[LEVEL]
    forecast.age += 1
    gain = max(1 / forecast.age, tuning.SLOW_GAIN)
    worst = tuning.WORST_ERROR * (errors[LEVEL] + abs(above))
    for k in range(FORECASTERS):
        errors[k] += gain * (min(abs(above - guesses[k]), worst) - errors[k])
    forecast.squares[0] += gain * (above**2 - forecast.squares[0])
    forecast.squares[1] += gain * ((value - quick) ** 2 - forecast.squares[1])
    state[LEVEL] += gain * above
    state[CALM] += max(gain, tuning.CALM_GAIN) * (value - state[CALM])
    state[AHEAD] = value + tuning.MOMENTUM * (value - state[FAST])
    state[FAST] += tuning.FAST_GAIN * (value - state[FAST])
    if day == day:
        state[FAR_DAY] += tuning.SLOW_GAIN * (value - day - state[FAR_DAY])
        state[NEAR_DAY] += tuning.NEAR_GAIN * (value - day - state[NEAR_DAY])
    if week == week:
        state[FAR_WEEK] += tuning.SLOW_GAIN * (value - week - state[FAR_WEEK])
        state[NEAR_WEEK] += tuning.NEAR_GAIN * (value - week - state[NEAR_WEEK])


@internal
def weigh(forecast: Any, allowed: int) -> None:
    """Weights fall as the eighth power of the error. `allowed` has a bit for each forecaster in use."""
    _weigh(forecast.errors, forecast.quick_weights, FORECASTERS, allowed)
    _weigh(forecast.errors, forecast.slow_weights, SLOW_FORECASTERS, allowed)


@internal
def _weigh(errors: Any, weights: Any, count: int, allowed: int) -> None:
    least, total = math.inf, 0.0
    for k in range(count):
        least = min(least, errors[k] + 1e-300) if allowed >> k & 1 else least
    for k in range(count):
        ratio = least / (errors[k] + 1e-300) if allowed >> k & 1 else 0.0
        weights[k] = ((ratio * ratio) ** 2) ** 2 if ratio > 0.4 else 0.0
        total += weights[k]
    for k in range(count):
        weights[k] *= 1 / total


@internal
def move(forecast: Any, level: float) -> None:
    """Put the forecasters with no cycle at a new level, and let all compete afresh."""
    state = forecast.state
    state[LEVEL] = state[CALM] = state[FAST] = state[AHEAD] = level
    forecast.age = min(forecast.age, 16.0)


@internal
def resume(forecast: Any, value: float) -> None:
    """Let the quick forecasters go on from this value, whatever came before it."""
    for k in range(CALM, FORECASTERS):
        forecast.state[k] = value
    for cycle in range(2):
        forecast.state[NEAR_DAY + cycle] = forecast.state[FAR_DAY + cycle]


@internal
def move_cycle(forecast: Any, cycle: int, shift: float) -> None:
    forecast.state[FAR_DAY + cycle] = forecast.state[NEAR_DAY + cycle] = (
        forecast.state[FAR_DAY + cycle] + shift
    )


@internal
def is_useful(forecast: Any, was_useful: int) -> bool:
    """Whether the quick forecast beats the plain level by more than chance.

    This is by squared errors, since only by those is the level the best guess for all independent values.
    """
    chance = 2 / math.sqrt(min(forecast.age, 1 / tuning.SLOW_GAIN) + 1)
    return forecast.squares[1] < (1 - chance / (1 + was_useful)) * forecast.squares[0]
