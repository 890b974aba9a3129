"""Moved to `isoline.models.events`."""

from isoline.models.events.cells import holds_numbers

__all__ = ["holds_numbers"]
