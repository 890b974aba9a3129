"""Where a drift model keeps its numbers: one buffer, with a header and then the arrays listed here.

Every array's size follows from a few counts that are fixed when the buffer is made. So compiled code finds
a whole model from one address, and nothing that the model learns can make two of its arrays disagree.
"""

from typing import Any, NamedTuple

import numpy as np

from isoline.kernels.compile.jit import internal
from isoline.kernels.compile.pointer import array_getter, record_getter
from isoline.kernels.time.clock import CLOCK

Model = Any  # A record of HEADER, which compiled code gets by reference.

FEW_FEATURES = 16  # Up to here every pair is watched, and 64 frequencies can be spread evenly.
STRIDE = 4  # Events are summed, and looked at, this many at a time.
BLOCK = 16  # The middle one of the time scales on which dependence is measured.
FIT_ROWS = 200  # Events that fix a learned reference's scaling. Fewer say too little about their dependence.
LATEST_ROWS = 96  # Events that describe an early verdict.
# Row number n is at n % len(ring), which is inside the ring whatever n is. The long ring holds a sample.
LONG_RING, SHORT_RING = 256, LATEST_ROWS + 1
BIN_COUNT = 47  # In a feature's histogram. The count of missing values follows them.
SLOT_COUNT = 1024  # Categories that a field's counts tell apart.
LARGEST = 1e150  # Values stop here, since squares of larger ones would overflow.
NEVER = np.iinfo(np.int64).min  # No time.

# Set from the options when the buffer is made, or by each call, and never read from saved state.
FIXED: list[tuple[str, type]] = [
    (name, np.int64) for name in ("places", "width", "fields", "count", "duration")
]
FIXED += [("rate", np.float64), ("frozen", np.int64)]
LEARNED = [
    ("start", np.int64),  # events before the open window
    ("taken", np.int64),  # events in all
    ("boundary", np.int64),  # where the open window of time ends
    ("stored", np.int64),  # rows put in the ring since the reference was begun
    ("waiting", np.int64),  # the last of them, which are not yet in the open window's tally
    ("unlearned", np.int64),  # windows that must still end before tests begin
    ("learn_until", np.int64),  # and the time that must come, which is NEVER without cycles
    ("age", np.int64),  # windows since the last verdict
    ("revision", np.int64),
    ("usual", np.float64),  # events in a window
    ("caution", np.float64),  # a factor on the null's variances
    ("sigma", np.float64),  # the smoothing, in standard deviations
    ("norm2", np.float64),  # Schatten 2- and 3-norms of the Fourier features' covariance, over its trace
    ("norm3", np.float64),
    ("block_rows", np.float64),  # events in the block being summed, and in the one before
    ("previous_rows", np.float64),
    ("pinned", np.bool_),
    ("flagged", np.bool_),  # the last window differed from the pinned reference
    ("fitted", np.bool_),  # the reference has a basis; until then its events wait in the ring
    ("judged", np.bool_),  # REPORT holds a verdict that has not been acted on
    ("full", np.bool_),  # the open window has its count of events
    ("clocked", np.bool_),  # the clock has seen the next event's time
    ("untimed", np.bool_),  # the pinned reference had no times, so its order may mean nothing
    ("disordered", np.bool_),  # and the stream shows that it does
]
HEADER = np.dtype([*FIXED, *LEARNED], align=True)

_numbers: Any = np.arange  # Numba would compile a function anew for each Python constant passed to it.

# A *tally* sums up a run of events in five arrays. Add one of these to a tally's name to get that array.
MOMENTS, WAVES, BINS, SLOTS, COUNTS = _numbers(SECTIONS := 5)
OPEN, HELD, HISTORY, LATEST = SECTIONS * _numbers(4)
RING, CLOCK_WORDS, CYCLIC, COLUMNS, SCALING, PAIRS, PAIR_TERMS, CARRY, DIRECTION, RUNS, NULL = _numbers(
    20, 31
)
STEADY, REPORT, FREQUENCIES, PROBE_RULES, Z, PHASES, PROBES, STRIDE_SUMS, DEVIANCES = _numbers(31, 40)

# The rows of MOMENTS, which has a column for each probe. Only the history has the last.
SUMS, SQUARES, CUBES, STEPS, BLOCK_SQUARES, BLOCK_STEPS, WINDOW_STEPS = range(7)
# The columns of COUNTS. A stranger is an event with a feature that is not watched. FULL_WEIGHT leaves out
# the events that a model of saved format 1 summed, for which there are fewer probes and no histograms.
WEIGHT, FULL_WEIGHT, BLOCKS, STRANGERS, WINDOWS, WAVE_STEPS = range(6)
# The columns of SLOTS: one for each category, then the events whose category differs from the last event's,
# the sum of windows' χ² statistics over their expected values, and the number of those windows.
NO_CATEGORY, OTHER_CATEGORIES, FIRST_CATEGORY = range(3)
SWITCHES, DISPERSIONS, DISPERSED_WINDOWS = range(SLOT_COUNT, SLOT_COUNT + 3)
# REPORT starts with these, and then has each column's evidence of change. END_SECOND is where a window of
# time ends, or NaN. RUN_ROWS are the latest rows that were judged in place of the window, or 0.
SEEN, END_SECOND, EARLY, RUN_ROWS, L2, LEAST_L2, THRESHOLD, P_VALUE = range(HEAD := 8)
# A row of the *log* of quiet windows has these, and then the window's REPORT.
TASK, NEXT_ROW, START, END = range(LOG_HEAD := 4)


class BufferPart(NamedTuple):
    """An array. `kept` is where it goes in saved state; "shared" ones serve all models of one shape."""

    name: str
    dtype: type
    shape: tuple[int, int]
    kept: str


def frequency_count(d: int) -> int:
    return 32 if d <= 1 else 64 if d <= FEW_FEATURES else 128


def pair_count(d: int) -> int:
    return d * (d - 1) // 2 if d <= FEW_FEATURES else 2 * d


def parts(width: int, d: int, fields: int, probes: int, m: int, ring: int) -> list[BufferPart]:
    """The arrays in the order of their numbers above, for `width` columns of which `d` are watched.

    `m` is the number of frequencies, and `ring` that of the ring's rows.
    """
    pairs, padded = pair_count(d), -(-d // 4) * 4

    def tally(name: str, dtype: type, kept: str, moments: int = 6) -> list[BufferPart]:
        shapes = {"moments": (moments, probes), "waves": (2, m), "bins": (d, BIN_COUNT + 1)}
        shapes |= {"slots": (fields, SLOT_COUNT + 3), "counts": (1, 6)}
        return [BufferPart(f"{name}_{section}", dtype, shape, kept) for section, shape in shapes.items()]

    return [
        *tally("open", np.float64, "open"),
        *tally("held", np.float32, "fitted"),
        *tally("history", np.float32, "fitted", moments=7),
        *tally("latest", np.float64, "shared"),
        BufferPart("ring", np.float64, (ring, width + fields), "open"),
        BufferPart("clock", np.int64, (1, CLOCK.itemsize // 8), "open"),
        BufferPart("cyclic", np.int64, (1, width), "open"),
        BufferPart("columns", np.int64, (1, d), "fitted"),
        BufferPart("scaling", np.float64, (3, d), "fitted"),
        BufferPart("pairs", np.int64, (pairs, 2), "fitted"),
        BufferPart("pair_terms", np.float32, (pairs, 3), "fitted"),
        BufferPart("carry", np.float32, (3, probes), "open"),
        BufferPart("direction", np.float32, (1, d), "open"),
        BufferPart("runs", np.float32, (12, probes), "open"),
        BufferPart("null", np.float32, (10, probes), "fitted"),
        BufferPart("steady", np.float32, (1, d), "open"),
        BufferPart("report", np.float64, (1, HEAD + width), "open"),
        BufferPart("frequencies", np.float32, (padded, m), "shared"),
        BufferPart("probe_rules", np.float32, (3, probes), "shared"),
        BufferPart("z", np.float32, (STRIDE, padded), "shared"),
        BufferPart("phases", np.float32, (STRIDE, m), "shared"),
        BufferPart("probes", np.float32, (STRIDE, probes), "shared"),
        BufferPart("stride_sums", np.float32, (2, probes), "shared"),
        BufferPart("deviances", np.float32, (1, probes), "shared"),
    ]


model_at, clocks = record_getter(HEADER), array_getter(CLOCK)
singles, doubles, integers = map(array_getter, (np.float32, np.float64, np.int64))


@internal
def clear(array: Any) -> None:
    for row in range(array.shape[0]):
        for k in range(array.shape[1]):
            array[row, k] = 0
