"""Saved state: nested dicts of JSON values, bytes and arrays, versioned and checksummed. No pickle.

Layout: b"ISOL", format version (uint16), CRC-32 of the rest (uint32), then one Zstandard frame holding
the length of a JSON header (uint32), the header, and the arrays' bytes. Integers are little-endian.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import orjson
import zstandard

FORMAT_VERSION = 2
State = dict[str, Any]

_MAGIC = b"ISOL"
_PREFIX = struct.Struct("<4sHI")
_LENGTH = struct.Struct("<I")
_SIGNS_OF_DAMAGE = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
    *(MemoryError, struct.error, zstandard.ZstdError),
)


class StateError(ValueError):
    """Saved state is damaged, of another kind, or from a newer release."""


@contextmanager
def reading_state() -> Iterator[None]:
    """State with a valid checksum may still have been altered."""
    try:
        yield
    except StateError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise StateError(f"this saved state was altered: {type(error).__name__}: {error!s:.200}") from None


def pack(kind: str, state: State) -> bytes:
    """Serialise `state`. Tuples come back as lists; NaN and infinity survive only inside arrays."""
    arrays: list[tuple[list[str], str, tuple[int, ...]]] = []
    blobs: list[bytes] = []
    content = {"kind": kind, "state": _without_arrays(state, [], arrays, blobs), "arrays": arrays}
    header = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    body = zstandard.compress(b"".join([_LENGTH.pack(len(header)), header, *blobs]), 1)
    return _PREFIX.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body)) + body


def _without_arrays(tree: State, path: list[str], arrays: list[Any], blobs: list[bytes]) -> State:
    plain = {}
    for name, value in tree.items():
        if isinstance(value, np.ndarray):
            arrays.append(([*path, name], value.dtype.str, value.shape))
            # Grouping the n-th bytes of all items lets exponents and high bytes compress.
            blobs.append(value.ravel().view(np.uint8).reshape(-1, value.itemsize).T.tobytes())
        elif isinstance(value, bytes):
            arrays.append(([*path, name], "bytes", (len(value),)))
            blobs.append(value)
        elif isinstance(value, dict):
            plain[name] = _without_arrays(value, [*path, name], arrays, blobs)
        else:
            plain[name] = value
    return plain


@reading_state()
def unpack(kind: str, data: bytes) -> State:
    """Read what `pack` wrote for the same `kind`. The arrays are new and writable."""
    body = _checked_body(data)
    offset = _LENGTH.size + _LENGTH.unpack_from(body)[0]
    content = orjson.loads(body[_LENGTH.size : offset])
    if content["kind"] != kind:
        raise StateError(f"these bytes hold a saved {content['kind']}, not a {kind}")
    state: State = content["state"]
    for (*parents, name), dtype, shape in content["arrays"]:
        tree = state
        for parent in parents:
            tree = tree[parent]
        if dtype == "bytes":
            tree[name] = body[offset : offset + shape[0]]
            offset += shape[0]
        else:
            if np.dtype(dtype).hasobject or not isinstance(dtype, str):
                raise ValueError("an array holds objects")
            tree[name] = array = np.empty(shape, dtype)
            planes = np.frombuffer(body, np.uint8, array.nbytes, offset).reshape(array.itemsize, -1)
            array.reshape(-1).view(np.uint8).reshape(-1, array.itemsize)[:] = planes.T
            offset += array.nbytes
    return state


def saved_array(saved: np.ndarray, like: np.ndarray) -> np.ndarray:
    """A copy that compiled code can take in place of `like`. Raises `ValueError` if its shape is another."""
    if np.shape(saved) != like.shape:
        raise ValueError(f"an array has the shape {np.shape(saved)}, not {like.shape}")
    return np.array(saved, like.dtype, order="C")


def records_to_save(records: np.ndarray) -> np.ndarray:
    """A copy of a structured array, as plain bytes for each record."""
    return records.copy().view(f"V{records.itemsize}")


def saved_records(saved: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The inverse of `records_to_save`."""
    if saved.dtype != f"V{like.itemsize}":
        raise ValueError(f"records are of the type {saved.dtype}, not of {like.itemsize} bytes")
    return saved_array(saved, like.view(saved.dtype)).view(like.dtype)


def _checked_body(data: bytes) -> bytes:
    if len(data) < _PREFIX.size or data[: len(_MAGIC)] != _MAGIC:
        raise StateError("these bytes are not saved Isoline state, or their start is damaged")
    _, version, checksum = _PREFIX.unpack_from(data)
    if version > FORMAT_VERSION:
        raise StateError(
            f"this state has format version {version}, newer than this release reads "
            f"({FORMAT_VERSION}): upgrade Isoline"
        )
    body = data[_PREFIX.size :]
    if version < 1 or zlib.crc32(body) != checksum:
        raise StateError("this saved state is damaged or cut short: its checksum does not match")
    return zstandard.decompress(body)


class Saveable:
    """Gives `to_bytes` and `from_bytes` to a class that has `get_state` and `from_state`.

    A model keeps what changes only at a refit under the key "fitted", so that a stream can write that
    large part less often than the rest.
    """

    def get_state(self) -> State:
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: State) -> Self:
        raise NotImplementedError

    def to_bytes(self) -> bytes:
        """The whole model as versioned, checksummed bytes."""
        return pack(type(self).__name__, self.get_state())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The model that `to_bytes` saved. Raises `StateError` on damaged or newer bytes."""
        with reading_state():
            return cls.from_state(unpack(cls.__name__, data))

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies, and runners that ship objects to workers, go through the same format.
        return type(self).from_bytes, (self.to_bytes(),)
