"""A block's labels as signs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from isoline.models.classifier.options import label_sign
from isoline.models.events.cells import unmasked


def label_signs(y: Any, positive: bool | int | str | None = None) -> NDArray[np.int8]:
    """`label_sign` of each cell of a list, an array, or a pandas, polars or Arrow column."""
    cells = np.asarray(unmasked(y), object if isinstance(y, list | tuple) else None)
    if cells.ndim != 1:
        raise ValueError(f"y must hold one label for each row, not have the shape {cells.shape}")
    if cells.dtype.kind == "O":
        listed = cells.tolist()
        known = {cell: label_sign(cell, positive) for cell in set(listed)}
        return np.fromiter(map(known.__getitem__, listed), np.int8, len(listed))
    distinct = np.unique(cells)
    signs = np.array([label_sign(cell, positive) for cell in distinct.tolist()], np.int8)
    return signs[np.searchsorted(distinct, cells)]
