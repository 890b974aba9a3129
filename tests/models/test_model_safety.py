"""No use of the detector or the classifier may reach unchecked memory, or leave them unusable."""

import inspect
import itertools
import struct
import sys
import threading
import zlib
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import zstandard

from isoline import KernelClassifier, LevelSetDetector
from isoline.models.state import StateError, pack, unpack
from tests.streams import normal

CONTEXT = {"time": "t", "seasonality": "day", "lags": 1, "categorical": ["c"]}
MODELS = [(kind, options) for kind in (LevelSetDetector, KernelClassifier) for options in ({}, CONTEXT)]


def events(rows, seed=0, features=3):
    table = pd.DataFrame(normal(rows, features, seed)).add_prefix("x")
    return table.assign(t=1_700_000_000 + 3600 * (np.arange(rows) + 1000 * seed), c=list("ab") * (rows // 2))


def use(model, table):
    """Returns the block's answers, after one event by itself."""
    table = table if model.time else table.drop(columns=["t", "c"])
    x = table.iloc[0].to_dict()
    if isinstance(model, KernelClassifier):
        model.predict_one(x), model.learn_one(x, True)
        return model.process_many(table, table["x0"] > 0).decision
    model.score_one(x), model.learn_one(x)
    return model.process_many(table, explain=True, bands=True).score


def leaves(tree):
    for name, value in tree.items():
        yield from leaves(value) if isinstance(value, dict) else [(tree, name)]


def alterations(value, rng):
    if not isinstance(value, np.ndarray):
        return [None, -(2**40), 2**40, "text", [1, 2]]
    noise = rng.integers(256, size=value.nbytes, dtype=np.uint8).view(value.dtype).reshape(value.shape)
    resized = [value[:-1], value[..., :-1], np.concatenate([value, value], axis=-1), value[None], value[:0]]
    return [*resized, noise, np.ones(value.shape, np.int8)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "options"), MODELS)
def test_altered_bytes_are_refused_or_safe_to_use(kind, options):
    """`make test-bounds` turns any index out of bounds into the IndexError that this does not allow."""
    model, rng, later, refused = (
        kind(reservoir_size=64, **options),
        np.random.default_rng(0),
        events(100, 1),
        0,
    )
    use(model, events(300))
    state = unpack(kind.__name__, model.to_bytes())
    for tree, name in list(leaves(state)):
        original = tree[name]
        for tree[name] in alterations(original, rng):
            try:
                altered = kind.from_bytes(pack(kind.__name__, state))
            except StateError:
                refused += 1
                continue
            try:
                use(altered, later)
            except IndexError as error:
                assert str(error) != "index is out of bounds", name
            except (ValueError, TypeError, ArithmeticError):
                pass  # Nonsense in, nonsense out, but no crash.
        tree[name] = original
    assert refused > 100


def test_an_array_of_objects_is_refused():
    data = pack("LevelSetDetector", {"a": np.zeros(2)})
    body = zstandard.compress(zstandard.decompress(data[10:]).replace(b'"<f8"', b'"|O8"'))
    with pytest.raises(StateError, match="objects"):
        LevelSetDetector.from_bytes(data[:6] + struct.pack("<I", zlib.crc32(body)) + body)


@pytest.mark.parametrize(("kind", "options"), MODELS)
def test_an_interrupt_at_any_call_leaves_a_usable_model(kind, options):
    model, block = kind(reservoir_size=64, refit_every=20, **options), events(60)
    use(model, events(200))
    for stop in itertools.count(1, 37):
        calls = itertools.count()

        def interrupt(frame, event, _, stop=stop, calls=calls):
            if frame.f_code.co_flags & inspect.CO_GENERATOR:  # One that is being closed would swallow it.
                return
            if "isoline" in frame.f_globals.get("__name__", "") and event == "call" and next(calls) == stop:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            use(model, block.assign(**{f"new{min(stop // 100, 5)}": 1.0}))
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert np.isfinite(use(model, block)).all()
    assert stop > 100
    assert np.array_equal(use(kind.from_bytes(model.to_bytes()), block), use(model, block))


@pytest.mark.parametrize("kind", [LevelSetDetector, KernelClassifier])
def test_threads_share_a_model_and_lose_no_event(kind):
    model, table = kind(refit_every=101), events(100)
    threads = [threading.Thread(target=lambda: [use(model, table) for _ in range(20)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert model._engine.inbox["seen"] == 4 * 20 * 101


@pytest.mark.parametrize(("kind", "options"), MODELS)
def test_a_clone_can_keep_what_was_learned(kind, options):
    model = kind(**options)
    use(model, events(300))
    assert model.clone().last_fit is None
    assert np.array_equal(use(model.clone(include_attributes=True), events(50, 1)), use(model, events(50, 1)))


def test_a_masked_value_is_a_gap():
    detector = LevelSetDetector()
    detector.learn_many(normal(2000, 2))
    assert detector.score_many(np.ma.masked_equal([[0.0, -9999.0]], -9999.0))[0] < 1


def test_an_option_is_retuned_or_refused_but_never_ignored():
    detector, X = LevelSetDetector(), normal(30_000, 2, seed=1)
    detector.learn_many(normal(5000, 2))
    scores = detector.score_many(X)
    detector.alarm_rate = 0.01
    assert np.array_equal(detector.score_many(X), scores)
    assert 0.007 < detector.process_many(X).alarm.mean() < 0.013
    detector.direction = {0: "up"}
    assert [detector.explain_one({0: x, 1: 0.0}).alarm for x in (9.0, -9.0)] == [True, False]
    assert LevelSetDetector.from_bytes(detector.to_bytes()).alarm_rate == 0.01
    for model in detector, KernelClassifier():
        with pytest.raises(ValueError, match="reservoir_size cannot change"):
            model.reservoir_size = 128
    with suppress(ValueError):
        detector.alarm_rate = 7
    assert detector.alarm_rate == 0.01
