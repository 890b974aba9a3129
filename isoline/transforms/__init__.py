"""Apache Beam transforms. They move blocks and state; the models do the mathematics."""

from isoline.transforms.keyed import Monitor

__all__ = ["Monitor"]
