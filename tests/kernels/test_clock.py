import numpy as np
import pytest

from isoline.kernels.time.clock import CLOCK, MINUTE, trusted_times

YEARS = 10 * 365 * 1440


def trusted(minutes):
    return trusted_times(np.zeros(1, CLOCK), np.asarray(minutes) * MINUTE) // MINUTE


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_disorder_gives_the_latest_time_so_far(seed):
    minutes = np.arange(2000) * 5
    minutes[10:] += np.random.default_rng(seed).integers(-12, 12, 1990)
    assert (trusted(minutes) == np.maximum.accumulate(minutes))[2:].all()


@pytest.mark.parametrize("at", [0, 1, 2, 50])
@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("ahead", [600, YEARS])
def test_the_clock_recovers_from_times_in_the_future(at, count, ahead):
    minutes = np.arange(100) * 5
    minutes[at : at + count] += ahead
    found = trusted(minutes)
    assert (minutes < found).sum() <= (0 if count == 1 and at else count)
    assert (found == minutes)[at + 2 * count + 3 :].all()


def test_a_real_gap_counts_from_its_second_event():
    assert trusted([0, 1, 2, 3, 900, 901, 902]).tolist() == [0, 1, 2, 3, 3, 901, 902]


def test_a_backlog_does_not_turn_the_clock_back():
    assert (trusted([*range(1000, 1500), *range(300)])[500:] == 1499).all()
    assert (trusted(range(5000, 0, -10)) == 5000).all()
