"""A record as a broker's message, which has a limit on its size."""

from typing import Any

import orjson

from isoline.models.monitor.records import Record

MAX_MESSAGE_BYTES = 500_000  # half of what Kafka takes by default, and a twentieth of what Pub/Sub does


def message_body(record: Record, limit: int = MAX_MESSAGE_BYTES) -> bytes:
    """The record as JSON. One over `limit` bytes has its longest parts cut short, and `truncated: true`."""
    body, most = orjson.dumps(record), limit
    while len(body) > limit and most > 1:
        most //= 2
        body = orjson.dumps(_cut(record, most) | {"truncated": True})
    return body


def _cut(value: Any, most: int) -> Any:
    if isinstance(value, dict):
        return {name[:most]: _cut(value[name], most) for name in list(value)[:most]}
    if isinstance(value, list):
        return [_cut(item, most) for item in value[: most // 64 + 1]]
    return value[:most] if isinstance(value, str) else value
