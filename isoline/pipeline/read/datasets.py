"""The data sets that come inside river's wheel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from isoline.models.events.fields import Wanted
from isoline.pipeline.errors import JobError, listed, shortened
from isoline.pipeline.read.chunk import Chunk

TARGET = "target"


def read_dataset(name: str, wanted: Wanted) -> Iterator[Chunk]:
    """The features under their own names, and what river gives as y in the column `target`."""
    events = [x | (y if isinstance(y, dict) else {TARGET: y}) for x, y in bundled(name)]
    columns: Any = {field: [event[field] for event in events] for field in events[0] if wanted(field)}
    yield Chunk(name, columns, np.arange(1, len(events) + 1))


def target_is_a_class(name: str) -> bool:
    from river.datasets import base

    return bundled(name).task in (base.BINARY_CLF, base.MULTI_CLF)


def bundled(name: str) -> Any:
    """river's data set of this name, unless river would have to download it."""
    from river import datasets

    kinds: dict[str, Any] = {
        title.casefold(): kind
        for title in datasets.__all__
        if isinstance(kind := getattr(datasets, title), type)
        and issubclass(kind, datasets.base.FileDataset)
        and not issubclass(kind, datasets.base.RemoteDataset)
    }
    if name.casefold() not in kinds:
        choices = listed(kind.__name__ for kind in kinds.values())
        raise JobError(f"source.dataset: '{shortened(name)}' does not come with river; choose from {choices}")
    return kinds[name.casefold()]()
