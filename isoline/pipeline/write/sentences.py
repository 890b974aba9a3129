"""An incident in words, for a person who has just been paged."""

from isoline.models.monitor.records import Record
from isoline.models.monitor.roll_call import EVERY_KEY
from isoline.pipeline.errors import shortened

_ENDINGS = {
    "accepted": "It has lasted, and is now taken as normal.",
    "worsened": "It has worsened into a new incident.",
    "ended": "Its input has ended.",
}


def sentence(incident: Record) -> str:
    """
    >>> cause = {"feature": "temp", "observed": 91.4, "expected": 62.0, "category": None}
    >>> sentence({"key": "pump-7", "status": "open", "start": None, "start_n": 902, "causes": [cause]})
    'Anomaly in pump-7 since event 902: temp is 91.4, expected 62.'
    """
    is_open, is_silence = incident["status"] == "open", incident.get("kind") == "silence"
    key = shortened(incident["key"], 300)
    if is_silence and key == EVERY_KEY and incident["count"]:
        key = f"{incident['count']:,} keys at once"
    subject = f"No data from {key or 'the input'}" if is_silence else "Anomaly" + (key and f" in {key}")
    start = moment(incident, "start")
    span = f"since {start}" if is_open else f"from {start} to {moment(incident, 'end')}"
    causes = "; ".join(_cause(cause, "is" if is_open else "was") for cause in incident["causes"][:3])
    text = f"{subject} {span}{causes and ': '}{causes}."
    return text if is_open else f"Resolved: {text} {_ENDINGS.get(incident.get('outcome', ''), '')}".strip()


def moment(incident: Record, field: str) -> str:
    """The incident's `start` or `end`."""
    time = incident[field]
    return f"{time[:19].replace('T', ' ')} UTC" if time else f"event {incident[field + '_n']:,}"


def _cause(cause: Record, verb: str) -> str:
    subject = f"{shortened(cause['feature'])} {verb}"
    observed, expected = cause["observed"], cause["expected"]
    if observed is None:
        return f"{subject} {shortened(cause['category'] or 'unusual')}"
    if expected is None:
        return f"{subject} {observed:.6g}"
    # A large counter needs more digits for the two to differ.
    digits = next((n for n in range(4, 16) if f"{observed:.{n - 1}g}" != f"{expected:.{n - 1}g}"), 4)
    return f"{subject} {_number(observed, digits)}, expected {_number(expected, digits)}"


def _number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:,.{digits}g}"
