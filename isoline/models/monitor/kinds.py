"""Which processor a spec asks for."""

from isoline.models.monitor.key_classifier import KeyClassifier
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.monitor.spec import ClassifierSpec, EventSpec


def class_for(spec: EventSpec) -> type[KeyProcessor]:
    return KeyClassifier if isinstance(spec, ClassifierSpec) else KeyMonitor
