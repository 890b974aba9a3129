"""Open a detector of format 1, which had a moving average in place of forecasts and tails.

Those are learned from a stream made up from the old sample, in its own order. Then the sample itself, with
its weights, becomes the level set's.
"""

import numpy as np

from isoline.kernels import context
from isoline.kernels.arrays import Floats
from isoline.kernels.detector import tuning
from isoline.kernels.detector.intake import COLUMNS, IMPORTANCE, SCORE
from isoline.kernels.detector.layout import LEARN
from isoline.kernels.sampling.inbox import INDEX, WEIGHT
from isoline.kernels.sampling.reservoir import representatives
from isoline.models.detector.blocks import NO_TIMES, BlockRun
from isoline.models.detector.categories import DISTANCE, Categories, tag_of
from isoline.models.detector.engine import DetectorEngine
from isoline.models.events.rows import Rows
from isoline.models.state import State

_OLD_EXPONENT = 0.85
_MOST_REPLAYED = 4096
_CYCLES_REPLAYED = 4
_OLD_SCORE, _OLD_VALUES = (
    2,
    3,
)  # In an entry of the old inbox, which ended with the values' gaps to their averages.


def migrate(state: State, engine: DetectorEngine, categories: Categories | None) -> None:
    """Teach a new engine, with the same options, what the old one knew."""
    fields, (_, revision, born, *_) = engine.fields, state["marks"]
    fields.set_state(state["features"])
    first = context.CATEGORY_COLUMNS * len(fields.categorical)
    index, weights, importance, values, gaps = _old_rows(state, first + len(fields.names) * (fields.lags + 1))
    numbers = values[:, first:].reshape(len(values), len(fields.names), fields.lags + 1)
    gaps = gaps[:, first:].reshape(numbers.shape)
    if len(values):
        order = np.unique(representatives(weights, min(_MOST_REPLAYED, round(weights.sum()) or 1)))
        times, shapes = _season(state["features"]["context"]) if fields.seasonal else (NO_TIMES, 0.0)
        order = np.resize(order, len(times) or len(order))
        stream = numbers[order, :, 0] + shapes
        for column in () if fields.seasonal else stream.T:
            _even_out_total(column, index[order])
        if categories:
            tags = _tags(values[:, :first])
            stream = categories.measure(stream, tags[order], True)[DISTANCE]
        engine.prepare(len(times) > 0)
        replay = BlockRun(
            [engine], np.array([0, len(stream)]), Rows((), stream), np.ascontiguousarray(stream), None
        )
        replay.run(times, LEARN, explain=False, bands=False, shapes=False)
    # With a season, categories or a total, the old rows are in other terms: the replayed ones stand for them.
    entries = None
    if len(values) and not (
        fields.seasonal or categories or engine.model.features["total"]["is_total"].any()
    ):
        pairs = np.stack([numbers - engine.model.features["normal"]["origin"][:, None], gaps], axis=-1)
        entries = np.zeros((len(values), COLUMNS + pairs[0].size))
        entries[:, INDEX], entries[:, WEIGHT], entries[:, IMPORTANCE] = index, weights, importance
        entries[:, SCORE], entries[:, COLUMNS:] = 0.0, pairs.reshape(len(values), -1)
    engine.resume(int(state["counters"]["seen"]), int(born), int(revision), entries)


def _old_rows(state: State, width: int) -> tuple[Floats, ...]:
    """The sample and the inbox in time order: each row's number, weight, importance, values and gaps."""
    inbox = state["inbox"].T
    own = (inbox.shape[1] - _OLD_VALUES) // 2
    importance = 10 ** (_OLD_EXPONENT * np.clip(inbox[:, _OLD_SCORE] - 1, 0, tuning.DEEPEST_SCORE - 1))
    parts = [
        (
            inbox[:, INDEX],
            inbox[:, WEIGHT],
            importance,
            inbox[:, _OLD_VALUES:][:, :own],
            inbox[:, _OLD_VALUES + own :],
        )
    ]
    if (fit := state["fitted"]) and (fade := state["marks"][-1]):
        sample = fit["sample"]
        values = fit["origin"] + sample["values"]
        parts.append((sample["index"], sample["weight"] * fade, sample["importance"], values, sample["gaps"]))
    columns = [
        np.concatenate([part if part.ndim == 1 else _padded(part, width) for part in same], dtype=float)
        for same in zip(*parts, strict=True)
    ]
    order = np.argsort(columns[0], kind="stable")
    return tuple(column[order] for column in columns)


def _even_out_total(values: Floats, index: Floats) -> None:
    """If the values are a running total's, make them rise as they would from one event to the next."""
    present = np.flatnonzero(values == values)
    rises, steps = np.diff(values[present]), np.diff(index[present])
    if len(rises) and (rises >= 0).mean() > 0.99 and rises.any():
        rates = np.maximum(rises / steps, 0.0)
        # An average over more steps varies less.
        rates = np.maximum(rates.mean() + (rates - rates.mean()) * np.sqrt(steps), 0.0)
        values[present[:-1]] = values[present[-1]] - rates[::-1].cumsum()[::-1]


def _padded(table: Floats, width: int) -> Floats:
    return np.pad(table, [(0, 0), (0, width - table.shape[1])], constant_values=np.nan)


def _season(old: State) -> tuple[Floats, Floats]:
    """The local seconds of the visited half hours, over the last few cycles, and their usual values."""
    visits, profile = old["visits"], np.ma.masked_where(old["profile"][:, :, 1] == 0, old["profile"][:, :, 0])
    periods = visits.max() + 1 + np.arange(-_CYCLES_REPLAYED * max(len(visits), 144), 0)
    periods = periods[(visits > context.NEVER).any(axis=1)[periods % len(visits)]]
    usual = np.ma.median(profile, axis=1).filled(np.nan)
    return periods * (context.SLOT_MICROSECONDS / 1e6), usual[periods % len(visits)]


def _tags(columns: Floats) -> np.ndarray:
    """Each categorical field had a rarity and three hashed coordinates."""
    first, second = (columns[:, k :: context.CATEGORY_COLUMNS] for k in (1, 2))
    return tag_of(np.nan_to_num(first), np.nan_to_num(second)) * (first == first)
