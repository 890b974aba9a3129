"""The key of a Prometheus series: its label set, written as Prometheus writes it."""

import re
from collections.abc import Mapping

import orjson

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_NAME = r"[A-Za-z_:][A-Za-z0-9_:]*"
_LABEL = re.compile(rf"({_NAME}|{_QUOTED})=({_QUOTED})")
_SERIES = re.compile(rf"({_NAME})?\{{((?:{_LABEL.pattern},?)*)\}}")


def name_of(labels: Mapping[str, str]) -> str:
    """
    >>> name_of({"job": "api", "__name__": "up"})
    'up{job="api"}'
    """
    others = dict(sorted(labels.items()))
    metric = others.pop("__name__") if re.fullmatch(_NAME, labels.get("__name__", "")) else ""
    pairs = (
        f"{name if re.fullmatch(_NAME, name) else _quoted(name)}={_quoted(value)}"
        for name, value in others.items()
    )
    return f"{metric}{{{','.join(pairs)}}}"


def labels_of(name: str) -> dict[str, str]:
    """The inverse of `name_of`. Any other text has no labels."""
    found = _SERIES.fullmatch(name)
    if found is None:
        return {}
    try:
        labels = {
            orjson.loads(label) if label[0] == '"' else label: orjson.loads(value)
            for label, value in _LABEL.findall(found[2])
        }
    except orjson.JSONDecodeError:
        return {}
    return labels | ({"__name__": found[1]} if found[1] else {})


def _quoted(text: str) -> str:
    return orjson.dumps(text).decode()
