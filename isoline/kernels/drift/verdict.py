"""The verdict on a window, written as one row of numbers: a *report*."""

import math

from isoline.kernels.arrays import Floats
from isoline.kernels.compile.jit import per_event, subroutine
from isoline.kernels.drift.categories import NAMED, compare_shares, describe_shares
from isoline.kernels.drift.compare import blame, joint_distance, test_probes
from isoline.kernels.drift.describe import GAPS, describe
from isoline.kernels.drift.layout import (
    COLUMNS,
    DEVIANCES,
    Model,
    integers,
    singles,
)
from isoline.kernels.drift.tails import deviance_of

# A report starts with these. Then comes the evidence of each column and each categorical field, and after
# a verdict their descriptions. END_SECOND is where a full window of time ends, or NaN.
START, END, SEEN, END_SECOND, L2, THRESHOLD, P_VALUE, ONSET, EARLY = range(HEAD := 9)
PER_COLUMN, PER_FIELD = 6, 3 * (1 + 2 * NAMED)

# Shares of the false-alarm rate. With the early looks' they pass 1, since the tests overlap.
_JOINT_SHARE, _PROBES_SHARE, _CATEGORIES_SHARE = 1 / 3, 0.2, 0.3


@per_event
def report_size(width: int, fields: int) -> int:
    return HEAD + (1 + PER_COLUMN) * width + (1 + PER_FIELD) * fields


@subroutine
def judge(model: Model, tally: int, p_value: float, probe: int, report: Floats) -> None:
    """Test a tally. If a look has found that `probe` changed, with this `p_value`, only describe it.

    Otherwise `probe` is -1.
    """
    l2, least_l2, joint, report[THRESHOLD] = joint_distance(model, tally, model.rate * _JOINT_SHARE)
    expected = min(joint / _JOINT_SHARE, test_probes(model, tally) / _PROBES_SHARE)
    evidence = report[HEAD:]
    for column in range(model.width):
        evidence[column] = 0
    if probe >= 0:  # The run may be longer than the events that are still at hand.
        found = singles(model, DEVIANCES)[0]
        found[probe] = max(found[probe], deviance_of(p_value / model.usual))
    blame(model, evidence)
    for field in range(model.fields):
        shares_p, shares_l2 = compare_shares(model, tally, field)
        expected = min(expected, shares_p * model.fields / _CATEGORIES_SHARE)
        evidence[model.width + field] = max(deviance_of(shares_p) - 6, 0.0)
        least_l2 = max(least_l2, shares_l2 if evidence[model.width + field] else 0.0)
    # `expected` is how many windows like this one chance gives for each window tested.
    report[P_VALUE] = p_value if probe >= 0 else -math.expm1(-expected) if expected >= 0 else 1.0
    report[L2] = max(l2, least_l2, _explain(model, tally, evidence)) if report[P_VALUE] < model.rate else l2


@subroutine
def _explain(model: Model, tally: int, evidence: Floats) -> float:
    """Describe what has evidence. Returns the largest change in a share of missing values.

    That is also about the `l2` of such a change, which the Fourier features do not see.
    """
    columns, out, largest = integers(model, COLUMNS)[0], evidence[model.width + model.fields :], 0.0
    for j in range(len(columns)):
        if evidence[columns[j]] > 0:
            description = out[PER_COLUMN * columns[j] :]
            describe(model, tally, j, description)
            change = abs(description[GAPS + 1] - description[GAPS])
            largest = change if change > largest else largest
    for field in range(model.fields):
        describe_shares(model, tally, field, out[PER_COLUMN * model.width + PER_FIELD * field :])
    return largest
