"""Windows with no drift, by column. A whole fleet's may close on one tick, too many to make objects of."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers
from isoline.kernels.drift import layout
from isoline.kernels.drift.layout import END, HEAD, LOG_HEAD, NEXT_ROW, START, TASK
from isoline.models.drift.window import Window


class QuietWindows(NamedTuple):
    """`log` is the compiled loop's, with models in place of tasks. `names` are those of the evidence."""

    log: Floats
    names: Sequence[Hashable]

    def whole(self, column: int) -> Integers:
        return self.log[:, column].astype(np.int64)

    @property
    def models(self) -> Integers:
        return self.whole(TASK)

    @property
    def rows(self) -> Integers:
        """The row that closed each."""
        return self.whole(NEXT_ROW) - 1 + self.whole(LOG_HEAD + layout.SEEN) - self.whole(END)

    def spans(self) -> Iterator[tuple[int, int, int | None]]:
        """Each one's `start`, `end` and `time`."""
        seconds = self.log[:, LOG_HEAD + layout.END_SECOND].tolist()
        times = [int(second) * 1_000_000 if second == second else None for second in seconds]
        return zip(self.whole(START).tolist(), self.whole(END).tolist(), times, strict=True)

    def findings(self) -> list[dict[str, Any]]:
        """What `Window.findings` gives for each."""
        reports, texts = self.log[:, LOG_HEAD:], [*map(str, self.names)]
        blamed: list[list[Any]] = [[] for _ in range(len(reports))]
        for window, column, share in _shares(reports[:, HEAD:], self.names):
            blamed[window].append({"feature": texts[column], "share": share})
        numbers = reports[:, [layout.L2, layout.THRESHOLD, layout.P_VALUE, layout.EARLY]].T.tolist()
        return [
            {
                "l2": l2,
                "threshold": threshold,
                "p_value": p_value,
                "drift": False,
                "onset": False,
                "early": early > 0,
                "contributions": contributions,
                "changes": [],
            }
            for l2, threshold, p_value, early, contributions in zip(*numbers, blamed, strict=True)
        ]

    def window(self, index: int) -> Window:
        own = self._replace(log=self.log[index : index + 1])
        [(start, end, time)], report = own.spans(), own.log[0, LOG_HEAD:].tolist()
        shares = _shares(own.log[:, LOG_HEAD + HEAD :], self.names)
        return Window(
            start=start,
            end=end,
            l2=report[layout.L2],
            p_value=report[layout.P_VALUE],
            drift=False,
            onset=False,
            early=report[layout.EARLY] > 0,
            contributions={self.names[column]: share for _, column, share in shares},
            time=time,
            seen=int(report[layout.SEEN]),
            threshold=report[layout.THRESHOLD],
        )


def _shares(evidence: Floats, names: Sequence[Hashable]) -> Iterator[tuple[int, int, float]]:
    """The row, the column and its share of the row's evidence, the largest first, where there is any."""
    evidence = np.where(evidence > 0, evidence, 0.0)
    # Ties go by name, since the order of the columns may depend on how blocks were cut.
    by_name = np.array(sorted(range(evidence.shape[1]), key=lambda column: str(names[column])), np.int64)
    order = by_name[np.argsort(-evidence[:, by_name], kind="stable")]
    ranked = evidence[np.arange(len(order))[:, None], order]
    rows, ranks = ranked.nonzero()
    # Summed in this order, a total does not depend on the order of the features.
    shares = ranked[rows, ranks] / ranked.cumsum(axis=1)[rows, -1]
    return zip(rows.tolist(), order[rows, ranks].tolist(), shares.tolist(), strict=True)
