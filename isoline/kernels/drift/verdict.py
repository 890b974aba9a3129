"""The verdict on a window, written as one row of numbers: the model's REPORT."""

import math
from typing import Any

import numpy as np

from isoline.kernels.compile.jit import subroutine
from isoline.kernels.drift.compare import blame, joint_distance, test_probes
from isoline.kernels.drift.layout import (
    DEVIANCES,
    HEAD,
    L2,
    LEAST_L2,
    P_VALUE,
    REPORT,
    THRESHOLD,
    Model,
    doubles,
    singles,
)
from isoline.kernels.drift.tails import deviance_of

NO_PROBE: Any = np.int64(-1)

# Shares of the false-alarm rate. With the early looks' they pass 1, since the tests overlap.
_JOINT_SHARE, _PROBES_SHARE = 1 / 3, 0.25


@subroutine
def judge(model: Model, tally: int, p_value: float, probe: int) -> None:
    """Test a tally. If a look has found that `probe` changed, with this `p_value`, only measure it.

    Otherwise `probe` is NO_PROBE.
    """
    report = doubles(model, REPORT)[0]
    report[L2], report[LEAST_L2], joint, report[THRESHOLD] = joint_distance(
        model, tally, model.rate * _JOINT_SHARE
    )
    # How many windows like this one chance gives for each window tested.
    expected = min(joint / _JOINT_SHARE, test_probes(model, tally) / _PROBES_SHARE)
    report[P_VALUE] = p_value if probe >= 0 else -math.expm1(-expected) if expected >= 0 else 1.0
    if probe >= 0:  # The run may be longer than the events that are still at hand.
        found = singles(model, DEVIANCES)
        found[0, probe] = max(found[0, probe], deviance_of(p_value / model.usual))
    blame(model, report[HEAD:])
    model.judged = True
