"""Streaming anomaly and drift detection with calibrated alarms."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from isoline.models.classifier.estimator import KernelClassifier
    from isoline.models.detector.estimator import LevelSetDetector
    from isoline.models.drift.estimator import L2Drift
    from isoline.models.monitor.stream_monitor import StreamMonitor

__all__ = ["KernelClassifier", "L2Drift", "LevelSetDetector", "StreamMonitor"]

_MODULES = {
    "KernelClassifier": "classifier.estimator",
    "L2Drift": "drift.estimator",
    "LevelSetDetector": "detector.estimator",
    "StreamMonitor": "monitor.stream_monitor",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `isoline --help` does not wait for river and Numba.
    if name not in _MODULES:
        raise AttributeError(f"module 'isoline' has no attribute {name!r}")
    return getattr(import_module(f"isoline.models.{_MODULES[name]}"), name)
