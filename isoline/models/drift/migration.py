"""Open a drift model of saved format 1.

Its reference carries over. It had no histograms, no counts of categories and no probes for missing values or
clusters; a learned reference gains those from the windows that follow.
"""

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.drift import layout
from isoline.kernels.drift.basis import Basis
from isoline.kernels.drift.layout import NO_CATEGORY
from isoline.kernels.drift.null import derive_null
from isoline.kernels.drift.probes import MISSING, PER_FEATURE, WIDEST_LIMIT
from isoline.models.drift.feeding import Feeder, as_kernel_takes
from isoline.models.drift.memory import DriftMemory, Shape
from isoline.models.state import State

# The rows of a tally of format 1, whose COUNTS had these columns.
_WAVES, _COUNTS, _MOMENTS = [0, 1], 4, [2, 3, 5, 6, 7, 8, 9]
_OLD_COUNTS = {layout.WEIGHT: 0, layout.BLOCKS: 2, layout.STRANGERS: 3, layout.WINDOWS: 4}


def is_format_1(state: State) -> bool:
    return "position" in state


def migrate(feeder: Feeder, state: State) -> None:
    """Fill the memory of a new feeder, whose inputs have been restored."""
    shape = feeder.memory.shape._replace(width=feeder.inputs.width, is_dense=True)
    # The rows that waited go through a buffer that has no windows, and does not look for changes.
    quiet = shape._replace(watched=shape.width, events=0, duration=0)
    feeder.memory = _reference(quiet, state) if "open" in state else DriftMemory(quiet)
    for rows in state.get("sample", np.empty((0, 0))), state["waiting"]:
        values = np.full((len(rows), shape.width + shape.fields), np.nan)
        values[:, : rows.shape[1]], values[:, shape.width :] = rows, NO_CATEGORY
        feeder.run(as_kernel_takes(values, None, None))

    new, (start, taken, boundary) = feeder.memory.get_state(), state["position"]
    new["open"]["open_slots"][:] = 0  # Their categories are not known.
    new["header"] |= {"start": start, "taken": taken + len(state["waiting"]), "boundary": boundary}
    new["header"] |= {
        name: state[name] for name in ("pinned", "usual", "unlearned", "age", "caution", "flagged")
    }
    new["header"]["revision"] = state["revision"] + 1
    feeder.memory = DriftMemory.from_state(shape, new)


def _reference(shape: Shape, state: State) -> DriftMemory:
    fitted, d = state["fitted"], min(state["fitted"]["columns"].size, shape.width)
    scaling = np.vstack([fitted["scaling"], np.full(d, WIDEST_LIMIT)])
    terms = np.pad(fitted["pair_terms"], [(0, 0), (0, 1)])
    new = DriftMemory(shape._replace(watched=d))
    new.set_basis(
        fitted["columns"],
        Basis(scaling, fitted["pairs"], terms, *(fitted[name] for name in Basis._fields[3:])),
    )
    for name, tally in (
        ("history", fitted["history"]),
        ("held", fitted["held"]),
        ("open", state["open"]["tally"]),
    ):
        if tally is not None:
            _copy_tally(tally, new, name)
    checked = DriftMemory.from_state(shape, new.get_state())
    derive_null(checked.header)
    return checked


def _copy_tally(old: Floats, memory: DriftMemory, name: str) -> None:
    d, pairs = memory.shape.watched, len(memory["pairs"])
    moments, waves, counts = (memory[f"{name}_{section}"] for section in ("moments", "waves", "counts"))
    places = np.r_[: MISSING * d, PER_FEATURE * d : PER_FEATURE * d + pairs + 2]
    moments[:, places] = old[_MOMENTS[: len(moments)], : len(places)]
    waves[:] = old[_WAVES, : waves.shape[1]]
    counts[0, [*_OLD_COUNTS]] = old[_COUNTS, [*_OLD_COUNTS.values()]]
    if name == "history":
        counts[0, layout.WAVE_STEPS] = old[-1, len(places)]
