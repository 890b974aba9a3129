"""Moved to `isoline.models.sql`."""

from isoline.models.sql import connection, evaluate, literal

__all__ = ["connection", "evaluate", "literal"]
