"""Each part of the detector that stands alone, against a plain NumPy twin, or a closed form."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from isoline.kernels.detector import cycles, forecast, paging, regime, totals, tuning, views, warp

seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)
SEEDS = st.integers(0, 10**6)


def blank(kind):
    return np.zeros(1, kind)


@numba.njit
def _forecasts(record, values, shapes, out):
    own, guesses = record[0], np.zeros(forecast.FORECASTERS)
    forecast.start(own, values[0])
    for i in range(len(values)):
        forecast.weigh(own, 255)
        forecast.guess(own, shapes[i], math.nan, guesses)
        out[i, 0], out[i, 1] = forecast.blend(own, guesses)
        forecast.learn(own, values[i], out[i, 0], shapes[i], math.nan, guesses)
    return forecast.is_useful(own, 0)


def forecasts(values, shapes=None):
    out, shapes = np.zeros((len(values), 2)), np.full(len(values), np.nan) if shapes is None else shapes
    return out, _forecasts(blank(forecast.FORECAST), values, shapes, out)


def twin_forecasts(values, shapes):
    level = far = near = calm = fast = ahead = values[0]
    errors, out = np.zeros(8), []
    for i, (x, shape) in enumerate(zip(values, shapes, strict=True)):
        guesses = np.array([level, far + shape, far + shape, near + shape, near + shape, calm, fast, ahead])
        ratios = [(errors[:n].min() + 1e-300) / (errors[:n] + 1e-300) for n in (8, 3)]
        out.append([np.average(guesses[: len(r)], weights=r**8 * (r > 0.4)) for r in ratios])
        gain, worst = max(1 / (i + 1), tuning.SLOW_GAIN), tuning.WORST_ERROR * (errors[0] + abs(x - level))
        errors += gain * (np.minimum(abs(x - guesses), worst) - errors)
        level, calm = level + gain * (x - level), calm + max(gain, tuning.CALM_GAIN) * (x - calm)
        far, near = far + tuning.SLOW_GAIN * (x - shape - far), near + tuning.NEAR_GAIN * (x - shape - near)
        fast, ahead = fast + tuning.FAST_GAIN * (x - fast), x + tuning.MOMENTUM * (x - fast)
    return np.array(out)


@seeded
@given(SEEDS, st.floats(0, 0.99), st.floats(0, 10))
def test_the_forecast_equals_its_twin(seed, phi, swing):
    shapes = swing * np.sin(np.arange(300) / 5)
    values = 50 + shapes + lfilter([1], [1, -phi], np.random.default_rng(seed).normal(size=300))
    assert forecasts(values, shapes)[0] == pytest.approx(twin_forecasts(values, shapes), abs=1e-4)


def test_a_forecast_is_useful_only_for_values_that_depend_on_the_past():
    rng = np.random.default_rng(0)
    independent = rng.normal(size=3000), rng.lognormal(0, 1, 3000), 1.0 * (rng.random(3000) < 0.03)
    assert [forecasts(values)[1] for values in independent] == [False] * 3
    assert forecasts(lfilter([1], [1, -0.8], independent[0]))[1]


@numba.njit
def _views(record, values, quick, slow, out):
    for i in range(len(values)):
        views.fill(record[0], values[i], quick[i], slow[i], 1e9, out[i])
        views.keep(record[0], out[i])


@seeded
@given(SEEDS)
def test_the_views_are_exponential_averages(seed):
    (values, quick, slow), out = (
        np.random.default_rng(seed).normal(size=(3, 200)),
        np.zeros((200, views.VIEWS)),
    )
    _views(blank(views.SMOOTHERS), values, quick, slow, out)
    inputs = (slow, tuning.SHORT_GAIN), (slow, tuning.LONG_GAIN), (abs(quick), tuning.LIVELY_GAIN)
    smoothed = [lfilter([gain], [1, gain - 1], series) for series, gain in inputs]
    assert out == pytest.approx(np.column_stack([values, quick, *smoothed]))


@numba.njit
def _tails(record, blocks, values, probes):
    own, shared = record[0], blocks[0]
    warp.clear(own)
    for i in range(len(values)):
        warp.note_peak(own, values[i])
        warp.note_spread(own, values[i], 1 / (i + 1))
        if i % tuning.PEAK_BLOCK == tuning.PEAK_BLOCK - 1:
            shared.count += 1
            warp.close_block(own, shared.count)
    warp.fit_blocks(shared)
    warp.fit(own, shared.count, 1e-9, 0.0, False)
    return np.array([warp.surprise(own, shared, probe - own.centre) for probe in probes])


def surprises(values, probes):
    return _tails(blank(warp.WARP), blank(warp.BLOCKS), values, np.asarray(probes, float))


def twin_surprises(values, probes):
    """For the upper side, with every peak kept."""
    peaks = -np.sort(-values.reshape(-1, tuning.PEAK_BLOCK).max(axis=1))
    size = min(max(tuning.FEWEST_PEAKS, tuning.TAIL_SHARE * len(peaks)), 0.75 * len(peaks))
    edge, half, quarter = np.interp([size, size / 2, size / 4], np.arange(len(peaks)), peaks)
    robust = ((half - edge) / np.log(2) + (quarter - edge) / np.log(4)) / 2
    scale = robust + tuning.MEAN_EXCESS * (np.maximum(peaks - edge, 0).sum() / size - robust)
    power = tuning.CERTAINTY * size
    return np.log((len(peaks) + 1) / (size + 1)) + power * np.log1p((probes - edge) / (power * scale))


@seeded
@given(SEEDS, st.sampled_from([200, 2000, 16_000]), st.sampled_from(["normal", "exponential", "logistic"]))
def test_the_warp_agrees_with_a_twin_that_keeps_every_peak(seed, count, law):
    values = getattr(np.random.default_rng(seed), law)(size=count)
    probes = values.max() + np.array([0.0, 2.0, 10.0])
    assert surprises(values, probes) == pytest.approx(twin_surprises(values, probes), rel=0.15)


def test_a_surprise_is_minus_the_log_of_the_chance_that_a_block_gets_so_far():
    values, probes = np.random.default_rng(0).exponential(size=200_000), np.array([6.0, 9.0, 12.0])
    assert surprises(values, probes) == pytest.approx(probes - np.log(tuning.PEAK_BLOCK), rel=0.1)


def test_a_few_past_incidents_barely_move_a_tail():
    values = np.random.default_rng(0).normal(size=20_000)
    clean = surprises(values, [8])
    values[::4000] = 20
    assert surprises(values, [8]) > 0.7 * clean


@numba.njit
def _visit(slots, visits, values, doubted):
    for i in range(len(values)):
        visits[0].sum, visits[0].count, visits[0].doubted = values[i], 1.0, doubted[i]
        cycles.record(slots[0], visits[0], 0.0, 1.0)
    return slots[0].shape


def shape_after(*values, doubted=()):
    flags = np.isin(np.arange(len(values)), doubted).astype(float)
    return _visit(blank(cycles.SLOT), blank(cycles.VISIT), np.array(values, float), flags)


@seeded
@given(SEEDS, st.integers(1, 20))
def test_a_slot_averages_the_visits_that_agree(seed, count):
    values, twin = np.random.default_rng(seed).uniform(9, 11, count), 0.0
    for i, value in enumerate(values):
        twin += max(1 / (i + 1), tuning.CYCLE_GAIN) * (value - twin)
    assert shape_after(*values) == pytest.approx(twin, abs=1e-4)


def test_a_slot_outlasts_an_outage_but_takes_up_a_change():
    assert shape_after(*[100] * 8, 0, 0) > 98
    assert shape_after(*[100] * 8, 0, 0, 0) == 0


def test_a_doubted_first_visit_counts_only_if_it_recurs():
    assert [shape_after(80, *later, doubted=[0]) for later in ([], [0], [82])] == [0, 0, 80]


@numba.njit
def _totals(record, values):
    rates = np.full(len(values), np.nan)
    for i in range(len(values)):
        if record[0].is_total:
            rates[i] = totals.rate(record[0], values[i], 1.0, -1.0)
        totals.learn(record[0], values[i], 1.0)
    return rates


@seeded
@given(SEEDS, st.integers(100, 290))
def test_a_total_is_read_as_its_rises(seed, restart):
    rises = np.random.default_rng(seed).poisson(50, 300).astype(float)
    rates = _totals(blank(totals.TOTAL), np.r_[rises[:restart].cumsum(), rises[restart:].cumsum()])
    rises[restart] = -1  # The restart hides this one.
    assert rates[16:].tolist() == rises[16:].tolist()


def test_a_gauge_is_no_total():
    rng = np.random.default_rng(0)
    for gauge in rng.normal(size=500).cumsum(), np.arange(500) + rng.normal(0, 2, 500), np.ones(500):
        assert np.isnan(_totals(blank(totals.TOTAL), gauge)).all()


@numba.njit
def _changes(record, suspect, fits_former, patience):
    return [
        regime.step(record[0], suspect[i], fits_former[i], patience, np.inf, 0.0) for i in range(len(suspect))
    ]


def twin_changes(suspect, patience):
    changes, run, calm = [], 0, 0
    for flag in suspect:
        run, calm = (run + 1, max(calm - 1, 0) if run else 0) if flag else (run, calm + 1)
        is_over, is_accepted = not flag and run and calm >= tuning.CALM_EVENTS, flag and run >= patience
        changes.append(regime.RECOVER if is_over else regime.ACCEPT if is_accepted else regime.STAY)
        run *= not (is_over or is_accepted)
    return changes


@seeded
@given(SEEDS, st.floats(0.05, 0.95), st.integers(16, 60))
def test_the_regime_equals_its_twin(seed, share, patience):
    suspect = np.random.default_rng(seed).random(400) < share
    assert _changes(blank(regime.REGIME), suspect, suspect & False, patience) == twin_changes(
        suspect, patience
    )


def test_a_regime_returns_to_its_former_normal_and_then_learns_that_both_are_normal():
    stays = [(20, False), (8, True), (20, True), (1, True), (1, True)]
    fits_former = np.repeat([fits for _, fits in stays], [length for length, _ in stays])
    changes = _changes(blank(regime.REGIME), fits_former | True, fits_former, 20)
    accept, back = regime.ACCEPT, regime.RETURN
    assert [(i, c) for i, c in enumerate(changes) if c] == [
        (19, accept),
        (27, back),
        (47, accept),
        (48, back),
        (49, back),
    ]


@numba.njit
def _allowed(record, urgencies, probe):
    for urgency in urgencies:
        paging.learn(record[0], urgency)
    return paging.unless_routine(record[0], probe, 1.0)


@pytest.mark.parametrize(("every", "length"), [(5000, 1), (100, 1), (100, 20), (400, 3)])
def test_urgency_falls_to_the_rate_of_like_episodes_once_they_are_routine(every, length):
    events = 20_000
    urgencies = 5.0 * (np.arange(events) % every < length)
    count = events / every - tuning.FORGIVEN_EPISODES / (1 + events / tuning.FORGIVENESS_SPAN)
    twin = -np.log10(count / events) if count > 0 else 5.0
    assert _allowed(blank(paging.ROUTINE), urgencies, 5.0) == pytest.approx(twin, abs=0.03)
    assert _allowed(blank(paging.ROUTINE), urgencies, 6.0) == 6.0
