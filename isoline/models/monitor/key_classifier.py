"""One key's classifier: predict every event, then learn from those that have a label."""

from isoline.models.classifier.estimator import KernelClassifier
from isoline.models.events.blocks import Block
from isoline.models.monitor.processor import KeyProcessor, add_model_state, model_state
from isoline.models.monitor.records import Output
from isoline.models.monitor.spec import ClassifierSpec
from isoline.models.state import State

_ANSWERS = ("prediction", "probability", "decision", "ready")


class KeyClassifier(KeyProcessor):
    """Gives predictions and fits."""

    spec_class = ClassifierSpec
    model_sections = ("classifier",)
    headline = ("prediction", "probability")

    def __init__(
        self, spec: ClassifierSpec, key: str = "", shard: int | None = None, state: State | None = None
    ) -> None:
        super().__init__(spec, key, shard, state)
        if state:
            self.classifier = KernelClassifier.from_state(model_state(state, "classifier"))
        else:
            self.classifier = KernelClassifier(**self._arguments(spec.classifier))

    @property
    def revision(self) -> int:
        return self.classifier.revision

    def get_state(self) -> State:
        state = super().get_state()
        add_model_state(state, "classifier", self.classifier)
        return state

    def _answer(self, block: Block) -> Output:
        predictions = self.classifier.process_many(block.rows, block.carried["label"])
        fits = [self._fit_record(fit, row, block.rows) | {"level": None} for row, fit in predictions.fits]
        table = self._count(block, {name: getattr(predictions, name) for name in _ANSWERS})
        return Output(table, {"fits": fits})
