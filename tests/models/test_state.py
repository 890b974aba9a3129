import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from isoline import L2Drift, LevelSetDetector
from isoline.models.state import FORMAT_VERSION, StateError, pack, unpack
from tests.streams import normal

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def saved():
    detector = LevelSetDetector()
    detector.learn_many(normal(200, 2))
    return detector.to_bytes()


@quick
@given(
    arrays.arrays(st.sampled_from(["f8", "f4", "i8", "i1", "?"]), arrays.array_shapes(min_side=0)),
    st.binary(),
    st.floats(allow_nan=False, allow_infinity=False),
)
def test_state_comes_back_bit_for_bit(array, blob, number):
    state = unpack("kind", pack("kind", {"inner": {"array": array.T, "blob": blob}, "number": number}))
    assert state["inner"]["array"].tobytes() == np.ascontiguousarray(array.T).tobytes()
    assert (state["inner"]["array"].shape, state["inner"]["blob"], state["number"]) == (
        array.T.shape,
        blob,
        number,
    )


@quick
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_any_damage_is_refused(saved, where, flip):
    damaged, place = bytearray(saved), int(where**3 * len(saved))
    damaged[place] ^= flip
    for data in (bytes(damaged), saved[:place]):
        with pytest.raises(StateError):
            LevelSetDetector.from_bytes(data)


def test_newer_bytes_ask_for_an_upgrade(saved):
    with pytest.raises(StateError, match="upgrade Isoline"):
        LevelSetDetector.from_bytes(saved[:4] + struct.pack("<H", FORMAT_VERSION + 1) + saved[6:])


def test_another_models_bytes_are_named(saved):
    with pytest.raises(StateError, match="LevelSetDetector, not a L2Drift"):
        L2Drift.from_bytes(saved)
