"""The arrays that make up a detector, and those of one call."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.handle import HandleKind
from isoline.kernels.detector.cycles import ALL_SLOTS, CLOCK, SLOT
from isoline.kernels.detector.feature import FEATURE, SIGHT
from isoline.kernels.detector.intake import INTAKE
from isoline.kernels.detector.level_set import NO_LEVEL_SET, Scorer
from isoline.kernels.sampling.inbox import INBOX

LOOK, LEARN, FOLLOW = range(3)  # Score and change nothing; also learn; or only keep up with the course.
READY, ALARM, ACCEPTED = 1, 2, 4  # The bits of an event's flags.
SCORE, URGENCY = range(2)
LOW, EXPECTED, HIGH = range(3)
KEY, ROW, NOTED = range(3)  # The cursor.

# The options, as compiled code needs them. They are never saved.
RULES = np.dtype(
    [
        ("seed", "i8"),
        ("gate", "f8"),  # Scores above this are always exact.
        ("deepest", "f8"),  # Scores above this are all sampled alike.
        ("alarm_score", "f8"),
        ("by_level", "i8"),  # Whether the option `level` decides the alarms.
        ("has_min_change", "i8"),
        ("has_lags", "i8"),
        ("accept_events", "f8"),
        ("accept_seconds", "f8"),
        ("warp_gain", "f8"),
        ("forecasters", "i8"),  # A bit for each one in use.
        ("first_cycle", "f8"),  # Seconds of warm-up, if a cycle is forced.
    ]
)
# What the last event scored, which learning it can use again.
VERDICT = np.dtype(
    [
        ("is_current", "i8"),
        ("time", "f8"),
        ("level_set", "f8"),
        ("stage", "i8"),
        ("flags", "i8"),
        ("answers", "f8", 2),
    ]
)
STREAM = np.dtype(
    [
        ("inbox", INBOX),
        ("scored", "i8"),
        ("settled", "i8"),  # By the Fourier stage.
        ("crowd", "f8"),  # The features that have begun.
        ("is_following", "i8"),
        ("clock", CLOCK),
        ("intake", INTAKE),
        ("verdict", VERDICT),
    ]
)
CYCLES = np.dtype([("slots", SLOT, ALL_SLOTS)])
NO_CYCLES = np.zeros(1, CYCLES)


class Model(NamedTuple):
    """`stream` and `rules` are one record each. Without time, `cycles` is a stand-in that is never used.

    `columns` is the level set's row. Each feature has a pair of columns, then a pair for each lag.
    """

    stream: Any
    rules: Any
    features: Any
    sights: Any
    cycles: Any
    timed: bool
    last: Floats
    columns: Floats
    entries: Singles
    merged_at: int
    fit: Scorer


class Task(NamedTuple):
    """Rows `starts[k]` to `starts[k + 1]` are for the model at address `models[k]`.

    `times` are local seconds. They, `bands`, `shapes` and `notes` may have no rows. So may `least_changes`,
    which are `min_change` for each value, where its units differ from row to row. A note describes an
    alarm: its row, the features' expected values and surprises, the level set's columns, and the values.
    """

    models: Integers
    starts: Integers
    cursor: Integers
    values: Floats
    least_changes: Floats
    times: Floats
    answers: Floats
    flags: NDArray[np.int8]
    bands: Floats
    shapes: Floats
    notes: Floats
    scratch: Singles
    vectors: Singles
    spare: Floats


_ROW, _TABLE, _PLACES = np.zeros(0), np.zeros((0, 0)), np.zeros(0, np.int64)
_RECORDS = (np.zeros(1, kind) for kind in (STREAM, RULES, FEATURE, SIGHT, CYCLES))
MODEL = HandleKind(Model._make([*_RECORDS, False, _ROW, _ROW, _TABLE.astype(np.float32), 0, NO_LEVEL_SET]))
TASK = HandleKind(
    Task(
        *(_PLACES, _PLACES, _PLACES, _TABLE, _TABLE, _ROW, _TABLE, np.zeros(0, np.int8), np.zeros((0, 0, 0))),
        *(_TABLE, _TABLE, _ROW.astype(np.float32), _TABLE.astype(np.float32), _ROW),
    )
)
