"""One key's classifier: predict every event, then learn from those that have a label."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, Self

from isoline.models.classifier.estimator import KernelClassifier
from isoline.models.monitor.processor import KeyProcessor, add_fit, add_model_state, model_bytes, model_state
from isoline.models.monitor.records import EventTable, Output
from isoline.models.monitor.routing import KeyGroup
from isoline.models.monitor.spec import ClassifierSpec
from isoline.models.state import State


class KeyClassifier(KeyProcessor):
    """Gives predictions and fits."""

    spec_class = ClassifierSpec
    headline = ("prediction", "probability")
    blank_answers: ClassVar[dict[str, Any]] = {
        "prediction": False,
        "probability": 0.5,
        "decision": 0.0,
        "ready": False,
    }

    @property
    def revision(self) -> int:
        return self.classifier.revision

    @property
    def nbytes(self) -> int:
        return super().nbytes + model_bytes(self.classifier)

    def get_state(self) -> State:
        state = super().get_state()
        add_model_state(state, "classifier", self.classifier)
        return state

    def _start(self) -> None:
        self.classifier = KernelClassifier(**dict(self.spec.classifier) | {"time": self.spec.time})

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.classifier = KernelClassifier.from_state(model_state(state, "classifier"))

    @classmethod
    def _answer(cls, processors: Sequence[Self], group: KeyGroup, table: EventTable, output: Output) -> None:
        labels = table.block.carried["label"].take(group.places)
        for code, (start, end) in zip(group.codes.tolist(), pairwise(group.starts.tolist()), strict=True):
            predictions = processors[code].classifier.process_many(group.rows[start:end], labels[start:end])
            places = group.places[start:end]
            for name in cls.blank_answers:
                table.answers[name][places] = getattr(predictions, name)
            for row, fit in predictions.fits:
                add_fit(output, table, int(places[row]), fit)
