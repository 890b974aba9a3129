"""Apache Beam transforms. They move blocks and state; the models do the mathematics."""

from isoline.transforms.keyed import Classify, Monitor

__all__ = ["Classify", "Monitor"]
