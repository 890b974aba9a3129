"""How well scores and alarms agree with a label column."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.models.monitor.records import Record


@dataclass(frozen=True, eq=False)
class Accuracy:
    """A figure is None where it has no meaning. The curves run from the highest score to the lowest."""

    normal: int
    anomalous: int
    unscored: int  # anomalous events in warm-up, which only the recall tile counts
    true_alarms: int
    false_alarms: int
    roc_auc: float | None
    average_precision: float | None
    false_rates: Floats
    recalls: Floats
    precisions: Floats

    @property
    def share_right(self) -> float:
        return (self.true_alarms + self.normal - self.false_alarms) / (self.normal + self.anomalous)

    @property
    def precision(self) -> float | None:
        alarms = self.true_alarms + self.false_alarms
        return self.true_alarms / alarms if alarms else None

    @property
    def recall(self) -> float | None:
        return self.true_alarms / self.anomalous if self.anomalous else None


class LabelCounts:
    """Adds up the score histograms in `keys` records. Scores in one bin count as tied."""

    def __init__(self) -> None:
        self._normal: Counter[float] = Counter()
        self._anomalous: Counter[float] = Counter()
        self._true_alarms = self._false_alarms = self._positives = 0

    def add(self, totals: Record) -> None:
        self._positives += totals.get("positives", 0)
        if not (labels := totals["labels"]):
            return
        self._normal.update(dict(zip(labels["score"], labels["normal"], strict=True)))
        self._anomalous.update(dict(zip(labels["score"], labels["anomalous"], strict=True)))
        self._true_alarms += labels["true_alarms"]
        self._false_alarms += labels["false_alarms"]

    def accuracy(self) -> Accuracy | None:
        """None if no scored event had a label."""
        scores = sorted(self._normal, reverse=True)
        if not scores:
            return None
        false, true = (np.cumsum([counts[s] for s in scores]) for counts in (self._normal, self._anomalous))
        normal, anomalous = int(false[-1]), int(true[-1])
        false_rates, recalls = np.append(0, false / max(normal, 1)), np.append(0, true / max(anomalous, 1))
        precisions = true / (true + false)
        both = normal > 0 and anomalous > 0
        return Accuracy(
            normal,
            anomalous,
            max(self._positives - anomalous, 0),
            self._true_alarms,
            self._false_alarms,
            float(np.trapezoid(recalls, false_rates)) if both else None,
            float(np.diff(recalls) @ precisions) if both else None,
            false_rates,
            recalls,
            np.append(precisions[0], precisions),
        )
