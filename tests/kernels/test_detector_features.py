"""The parts of the detector that work on a whole feature or table, each against a plain twin."""

import math

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from isoline import LevelSetDetector
from isoline.kernels.detector import cycles, forecast, judging, leeway, rest, tuning, visits
from isoline.kernels.detector.feature import FEATURE, SIGHT
from isoline.kernels.detector.layout import CYCLES
from isoline.kernels.detector.views import LIVELY, LONG, QUICK, SHORT, VALUE
from isoline.kernels.detector.warp import DOWN, UP
from isoline.models.detector.categories import Categories
from tests.kernels.test_detector_parts import SEEDS, blank, seeded


def learned(values):
    detector = LevelSetDetector()
    detector.learn_many(values[:, None])
    return detector._engine.model.features.copy()


@numba.njit
def _quiet(features, sights, probes):
    rest.begin(features[0])
    return [rest.is_quiet(features[0], probe, sights[0]) for probe in probes]


def twin_quiet(feature, probes):
    last, warps, distance = feature["smoothers"], feature["warps"], probes - feature["rest"]["level"]
    views = {
        VALUE: probes - feature["normal"]["origin"],
        SHORT: last["short"] + tuning.SHORT_GAIN * (distance - last["short"]),
        LONG: last["long"] + tuning.LONG_GAIN * (distance - last["long"]),
        LIVELY: last["lively"] + tuning.LIVELY_GAIN * (abs(distance) - last["lively"]),
    }
    surprises = []
    for view, values in views.items():
        off = values - warps[view]["centre"]
        sides = warps[view]["sides"][np.where(off < 0, DOWN, UP)]
        surprises.append(feature["blocks"]["at_edge"] + (abs(off) - sides["edge"]) / sides["scale"])
    return np.max(surprises, axis=0) <= tuning.REST_GATE


@seeded
@given(SEEDS, st.sampled_from(["normal", "exponential", "uniform"]))
def test_a_resting_feature_lets_by_only_what_surprises_no_view(seed, law):
    features, probes = learned(getattr(np.random.default_rng(seed), law)(size=2000)), np.linspace(-9, 19, 400)
    quiet = _quiet(features, blank(SIGHT), probes)
    assert quiet == twin_quiet(features[0], probes).tolist()
    assert not (quiet[0] or quiet[-1])


@numba.njit
def _day(features, sights, slots, values, each):
    own, sight = features[0], sights[0]
    own.normal.forecast.errors[forecast.FAR_DAY] = 1e9  # Every visit agrees.
    for i in range(len(values)):
        sight.reading = values[i]
        visits.note(own, sight, 0.0)
        if i % each == each - 1:
            visits.close(own, slots[0], cycles.DAY, i // each, i // each, 0.0, False)


@seeded
@given(SEEDS, st.integers(1, 5), st.integers(1, 7))
def test_a_days_shape_is_the_fading_mean_of_each_slots_visits(seed, each, days):
    values, slots = np.random.default_rng(seed).normal(size=(days, 288, each)), blank(CYCLES)
    _day(blank(FEATURE), blank(SIGHT), slots, values.ravel(), each)
    twin = np.zeros(288)
    for day, means in enumerate(values.mean(axis=2)):
        twin += max(1 / (day + 1), tuning.CYCLE_GAIN) * (means - twin)
    assert slots[0]["slots"]["shape"][:288] == pytest.approx(twin, abs=1e-5)


@numba.njit
def _left(features, sights, slots, distances):
    leeway.fill(features[0], slots[0], (math.nan, math.nan), 0.0, sights[0])
    return [leeway.beyond(features[0].warps, sights[0], QUICK, distance) for distance in distances]


@seeded
@given(SEEDS, st.floats(0.01, 30))
def test_leeway_reaches_to_the_credible_guesses_that_disagree_much(seed, spread):
    rng, features, sights = np.random.default_rng(seed), blank(FEATURE), blank(SIGHT)
    weights, guesses, distances = rng.dirichlet(np.ones(8)), rng.normal(0, spread, 8), rng.normal(0, 30, 50)
    features["warps"]["width"], features["normal"]["forecast"]["quick_weights"] = 1, weights
    sights["guesses"], sights["quick"] = guesses, weights @ guesses
    others = guesses[weights > tuning.CREDIBLE_WEIGHT] - weights @ guesses
    doubt = np.where(distances < 0, -others.min(), others.max())
    room = np.maximum(np.minimum(2 * (doubt - tuning.SMALL_DISAGREEMENT), doubt), 0)
    twin = np.sign(distances) * np.maximum(abs(distances) - room, abs(distances) / (1 + room))
    assert _left(features, sights, blank(CYCLES), distances) == pytest.approx(twin)


@numba.njit
def _judged(features, sights, reading):
    own, sight = features[0], sights[0]
    sight.reading, sight.views[VALUE] = reading, reading - own.normal.origin
    judging.judge(own, sight)
    return sight.surprises[VALUE], sight.suspect


def test_a_fall_to_zero_is_suspect_by_its_ratio_to_the_usual_low():
    features = learned(np.exp(5 + np.sin(np.arange(3000) / 100)))
    values, usual = features[0]["warps"][VALUE], features[0]["warps"][QUICK]["width"]
    centre = features[0]["normal"]["origin"] + values["centre"]
    low = min(
        centre - values["sides"][DOWN]["edge"], features[0]["normal"]["forecast"]["state"][forecast.CALM]
    )
    twin = tuning.COLLAPSE * np.log1p(low / (usual**2 / centre + tuning.NEXT_TO_NOTHING * low))
    assert _judged(features, blank(SIGHT), 0.0) == (pytest.approx(twin), True)
    assert _judged(features, blank(SIGHT), 0.7 * low)[0] < tuning.RELEASE_BELOW


def twin_categories(table):
    """Each value's level and spread, where the noise is one amount. It clips no far value."""
    own, sizes, found = {}, [], []
    for tag, value in table.itertuples(index=False):
        count, level, spread = own.get(tag, (0, value, 0.0))
        blend = np.average([np.mean(sizes or 0), spread], weights=[tuning.POOLED_WEIGHT, max(count - 1, 0)])
        found.append((level, blend * math.sqrt(1 + 1 / min(count or 1, tuning.CATEGORY_MEMORY))))
        if count:
            sizes.append(abs(value - level) / math.sqrt(1 + 1 / count))
            spread += (sizes[-1] - spread) / min(count, tuning.CATEGORY_MEMORY)
        own[tag] = count + 1, level + (value - level) / min(count + 1, tuning.CATEGORY_MEMORY), spread
    return np.array(found)


@seeded
@given(SEEDS)
def test_a_category_has_its_own_running_level_and_spread(seed):
    rng = np.random.default_rng(seed)
    tags = rng.integers(1, 13, 600)
    table = pd.DataFrame({"tag": tags, "value": 3.0**tags + rng.uniform(-1, 1, 600)})
    _, levels, spreads = Categories(("tag",)).measure(table[["value"]].to_numpy(), tags[:, None], True)[
        ..., -1
    ]
    assert np.c_[levels, spreads][300:] == pytest.approx(twin_categories(table)[300:], rel=0.01)
