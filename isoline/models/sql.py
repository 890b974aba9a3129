"""An in-memory DuckDB, for what Arrow cannot do: sniffing CSV, lenient times and writing JSON."""

import threading
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_local = threading.local()


def connection() -> "DuckDBPyConnection":
    """This thread's connection. It never downloads an extension: those it needs are in the wheel."""
    if not hasattr(_local, "connection"):
        import duckdb

        _local.connection = duckdb.connect(
            config={"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
        )
        _local.connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return _local.connection


def evaluate(expression: str, **columns: pa.Array) -> pa.Array:
    """The SQL `expression` for each row of the columns. Raises `ValueError` if DuckDB refuses it."""
    import duckdb

    try:
        result = connection().from_arrow(pa.table(columns)).project(expression).to_arrow_table()
    except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
        raise ValueError(str(error).splitlines()[0]) from None
    return result.column(0).combine_chunks()


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
