"""`Monitor` and `Classify` for Beam YAML, whose transforms and sinks need rows with a schema."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam import typehints
from apache_beam.portability.api import schema_pb2
from apache_beam.typehints.schemas import (
    named_fields_from_element_type,
    named_fields_to_schema,
    named_tuple_from_schema,
    typing_to_runner_api,
)

from isoline.models.monitor.records import SCHEMAS, Record, carried_name
from isoline.transforms import keyed

_PYTHON_TYPES = {pa.int64(): int, pa.float64(): float, pa.bool_(): bool}
_ATOMIC_TYPES = {"INT16": int, "INT32": int, "INT64": int, "FLOAT": float, "DOUBLE": float, "BOOLEAN": bool}


class _WithRows(keyed.KeyedTransform):
    def expand(self, events: beam.PCollection) -> keyed.Collections:
        records, label = super().expand(events), self.label
        try:
            inputs = dict(named_fields_from_element_type(events.element_type or object))
        except TypeError:
            inputs = {}
        names = {carried_name(name): name for name in self.spec.keep}
        names |= {"label": self.spec.label} if self.spec.label else {}
        carried = {name: _carried_type(inputs.get(source, str)) for name, source in names.items()}
        per_event = self.per_event[0]

        def rows(kind: str, name: str) -> beam.PCollection:
            row_type, convert = _row(SCHEMAS[kind], keyed.own_fields(self.spec, kind, carried, str))
            return records[kind] | name >> beam.Map(convert).with_output_types(row_type)

        outputs = keyed.Collections(
            {kind: rows(kind, f"{kind.title()}Rows") for kind in (*self.spec.outputs, "rejected")}
        )
        outputs.on_demand[per_event] = partial(rows, per_event, f"{label}.{per_event}_rows")
        return outputs


class Monitor(_WithRows, keyed.Monitor):
    """Alarms, incidents and drift for each key. The outputs are named as in `isoline.transforms.Monitor`."""


class Classify(_WithRows, keyed.Classify):
    """A prediction for every event. The outputs are named as in `isoline.transforms.Classify`."""


def _carried_type(hint: Any) -> type:
    """Numbers and flags keep their type. Whatever else is kept becomes text."""
    atomic = schema_pb2.AtomicType.Name(typing_to_runner_api(hint).atomic_type)
    return _ATOMIC_TYPES.get(atomic, str)


def _row(fields: Iterable[pa.Field], carried: dict[str, type]) -> tuple[Any, Callable[[Record], Any]]:
    """A row type for records with these fields, and the function that makes such a row. Times are text."""
    hints: dict[str, Any] = {}
    converters: dict[str, Callable[[Any], Any]] = {}
    for field in fields:
        if pa.types.is_list(field.type):
            item_type, convert = _row(field.type.value_type, {})
            hints[field.name], converters[field.name] = typehints.Sequence[item_type], partial(_each, convert)
        else:
            converters[field.name] = _PYTHON_TYPES.get(field.type, str)
    converters |= carried
    hints = {field: hints.get(field) or typehints.Optional[kind] for field, kind in converters.items()}
    # Named tuples, since Beam's Parquet sink cannot write a `beam.Row` that is nested in another.
    row_type = named_tuple_from_schema(named_fields_to_schema(hints))
    return row_type, partial(_to_row, row_type, converters)


def _to_row(row_type: type, converters: dict[str, Callable[[Any], Any]], record: Record) -> Any:
    return row_type(*(None if record[name] is None else to(record[name]) for name, to in converters.items()))


def _each(convert: Callable[[Record], Any], records: list[Record]) -> list[Any]:
    return [*map(convert, records)]
