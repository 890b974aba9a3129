"""The classifier's settings, and what counts as a label. Imports neither river nor Numba."""

from typing import Any, Literal

from pydantic import Field

from isoline.models.events.cells import is_missing
from isoline.models.options import ContextOptions, KernelOptions

Loss = Literal["hinge", "squared_hinge", "least_squares", "logistic"]

_SYNONYMS = {"true": "1", "yes": "1", "+1": "1", "false": "0", "no": "0"}
_SIGNS = {"1": 1, "0": -1, "-1": -1}


class ClassifierOptions(KernelOptions, ContextOptions):
    """The arguments of `KernelClassifier`."""

    loss: Loss = Field("hinge", description="The loss that the fit minimises.")
    positive: bool | int | str | None = Field(
        None, description="The label to predict; all others are negative. Default: true, yes or 1."
    )


def label_sign(label: Any, positive: bool | int | str | None = None) -> int:
    """+1 for the positive class, -1 for the negative, and 0 for no label (a missing value).

    >>> label_sign(True), label_sign("0"), label_sign(None), label_sign("Fraud", positive="fraud")
    (1, -1, 0, 1)
    """
    text = _spelling(label)
    if positive is not None and label is not None and text == _spelling(positive):
        return 1
    if is_missing(text) and (text, positive) != ("-", "+"):
        return 0
    if positive is not None:
        return -1
    if text not in _SIGNS:
        raise ValueError(
            f"the label {label!r:.80} is not true/false, yes/no, 1/0 or ±1: "
            "set `positive` to the label to predict"
        )
    return _SIGNS[text]


def _spelling(label: Any) -> str:
    text = str(label).strip().lower().removesuffix(".0")
    return _SYNONYMS.get(text, text)
