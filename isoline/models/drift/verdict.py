"""Read the window that the compiled loop has just judged: add the categories' test, and say what changed."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.drift import layout
from isoline.kernels.drift.layout import HEAD, LATEST_ROWS, NO_CATEGORY, SLOT_COUNT
from isoline.kernels.drift.probes import STEADY_LIMIT
from isoline.models.drift import quantiles
from isoline.models.drift.categories import SharesTest, compare_shares, tally_of
from isoline.models.drift.inputs import Inputs
from isoline.models.drift.memory import DriftMemory
from isoline.models.drift.quiet import QuietWindows
from isoline.models.drift.window import CategoryShare, FeatureChange, Window

_CATEGORIES_SHARE = 0.3  # Of the false-alarm rate.
_NAMED = 3  # Categories that a verdict names as having gained, and as having lost.
_CLEAR_SHIFT = 5.0  # Standard errors.
_CHANCE = 0.01  # A field with a higher p-value gets no blame.


def read_window(memory: DriftMemory, inputs: Inputs) -> Window:
    """The p-value goes back into the model's report, for the loop to act on."""
    report, sources = memory["report"][0].tolist(), inputs.names if inputs.is_plain else inputs.sources
    p_value, least_l2, run = report[layout.P_VALUE], report[layout.LEAST_L2], int(report[layout.RUN_ROWS])
    evidence: dict[Hashable, float] = {}
    for source, amount in zip(sources, report[HEAD:], strict=False):
        # A field's columns tell of the same change.
        evidence[source] = max(amount, evidence.get(source, 0.0))

    tests = _test_fields(memory, inputs, run) if memory.shape.fields else {}
    for name, (_, test) in tests.items():
        if not run:
            p_value = min(p_value, -math.expm1(-test.p_value * len(tests) / _CATEGORIES_SHARE))
            memory["report"][0, layout.P_VALUE] = report[layout.P_VALUE] = p_value
        if test.p_value < _CHANCE:
            evidence[name] = max(evidence.get(name, 0.0), 2 * math.log(_CHANCE / max(test.p_value, 1e-300)))
            least_l2 = max(least_l2, test.l2)

    header, changes = memory.header, []
    entry = [0, 0, header["start"], header["taken"], *report[:HEAD], *evidence.values()]
    window = QuietWindows(np.array([entry], float), [*evidence]).window(0)
    if not p_value < memory.shape.rate:
        return window
    for name in window.contributions:
        if name in tests:
            changes.append(_change_of_shares(memory, inputs, name, *tests[name]))
        elif name in inputs.categorical:  # A reference of saved format 1 has no counts.
            changes.append(FeatureChange(name))
        else:
            changes.append(_change_of_values(memory, name, sources.index(name), run))
    # The Fourier features do not see gaps. Their `l2` is about the change in their share.
    gaps = [
        abs((each.missing_after or 0) - each.missing_before)
        for each in changes
        if each.missing_before is not None
    ]
    l2 = max(window.l2, least_l2, *gaps)
    return replace(window, l2=l2, drift=True, onset=not header["flagged"], changes=tuple(changes))


def _test_fields(memory: DriftMemory, inputs: Inputs, run: int) -> dict[Hashable, tuple[Floats, SharesTest]]:
    """Each categorical field's counts and test, for the last `run` rows or else the open window."""
    tests: dict[Hashable, tuple[Floats, SharesTest]] = {}
    header = memory.header
    for field, name in enumerate(inputs.categorical):
        counts = (
            tally_of(memory.latest(run)[:, memory.shape.width + field])
            if run
            else memory["open_slots"][field]
        )
        test = compare_shares(counts, memory["history_slots"][field], header["caution"], header["disordered"])
        if test is not None:
            tests[name] = counts, test
            counts[layout.DISPERSIONS :] = (
                test.dispersion,
                1,
            )  # If the window joins the reference, so do these.
    return tests


def _change_of_shares(
    memory: DriftMemory, inputs: Inputs, name: Hashable, counts: Floats, test: SharesTest
) -> FeatureChange:
    field = inputs.categorical.index(str(name))
    both = memory["history_slots"][field, :SLOT_COUNT].astype(float), counts[:SLOT_COUNT]
    before, after = ((each / each.sum()).tolist() for each in both)

    def named(surprises: Floats) -> tuple[CategoryShare, ...]:
        slots = [
            slot
            for slot in np.argsort(-surprises, kind="stable")[: _NAMED + 1].tolist()
            if slot != NO_CATEGORY
        ]
        sure = [slot for slot in slots[:_NAMED] if surprises[slot] > 2]
        return tuple(CategoryShare(inputs.category(field, slot), before[slot], after[slot]) for slot in sure)

    gaps = before[NO_CATEGORY], after[NO_CATEGORY]
    return FeatureChange(name, None, None, None, None, *gaps, named(test.surprises), named(-test.surprises))


def _change_of_values(memory: DriftMemory, name: Hashable, column: int, run: int) -> FeatureChange:
    j = int(np.argmax(memory["columns"][0] == column))
    centre, inverse, _ = memory["scaling"][:, j].tolist()
    scale, latest = 1 / max(inverse, 1e-300), memory.latest(LATEST_ROWS)[:, column]
    before = quantiles.of_histogram(memory["history_bins"][j], centre, scale, latest)
    if run:
        after = quantiles.of_values(_since_shift(latest[-run:], centre, scale))
    else:
        own = latest[-int(min(memory["open_counts"][0, layout.WEIGHT], LATEST_ROWS)) :]
        after = quantiles.of_histogram(memory["open_bins"][j], centre, scale, own)
    return FeatureChange(
        name, before.median, after.median, before.spread, after.spread, before.missing, after.missing
    )


def _since_shift(values: Floats, centre: float, scale: float) -> Floats:
    """A run may begin well before its change. Where a shift clearly begins later, keep what follows that."""
    z = np.nan_to_num((values[::-1] - centre) / scale).clip(-STEADY_LIMIT, STEADY_LIMIT)
    strengths = np.abs(z.cumsum()) / np.sqrt(np.arange(1, len(z) + 1))
    return values[-1 - strengths.argmax() :] if (strengths > _CLEAR_SHIFT).any() else values
