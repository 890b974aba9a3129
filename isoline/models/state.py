"""Saved state: nested dicts of JSON values, bytes and arrays, versioned and checksummed. No pickle.

Layout: b"ISOL", format version (uint16), CRC-32 of the rest (uint32), then one Zstandard frame holding
the length of a JSON header (uint32), the header, and the arrays' bytes. Integers are little-endian.
"""

import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Self

import numpy as np
import orjson
import zstandard

FORMAT_VERSION = 3
State = dict[str, Any]

_MAGIC = b"ISOL"
_PREFIX = struct.Struct("<4sHI")
_LENGTH = struct.Struct("<I")
_SCALARS = frozenset({int, float, bool, str, type(None)})
_SIGNS_OF_DAMAGE = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
    *(MemoryError, struct.error, zstandard.ZstdError),
)


class _Codecs(threading.local):
    """Setting one up takes longer than using it on a small model."""

    def __init__(self) -> None:
        # Learned numbers are close to noise: level 1 takes twice as long, and saves only 2% more.
        self.compressor, self.decompressor = zstandard.ZstdCompressor(-1), zstandard.ZstdDecompressor()


_CODECS = _Codecs()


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
    body = _CODECS.compressor.compress(b"".join([_LENGTH.pack(len(header)), header, *blobs]))
    return _PREFIX.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body)) + body


def _without_arrays(tree: State, path: list[str], arrays: list[Any], blobs: list[bytes]) -> State:
    plain = {}
    for name, value in tree.items():
        if type(value) in _SCALARS:
            plain[name] = value
        elif isinstance(value, np.ndarray):
            arrays.append(([*path, name], value.dtype.str, value.shape))
            blobs.append(_by_item(value.ravel()).tobytes("F"))
        elif isinstance(value, bytes):
            arrays.append(([*path, name], "bytes", (len(value),)))
            blobs.append(value)
        elif isinstance(value, dict):
            plain[name] = _without_arrays(value, [*path, name], arrays, blobs)
        else:
            plain[name] = value
    return plain


def _by_item(array: np.ndarray) -> np.ndarray:
    """A view with a row of bytes for each item. Saved by column, exponents and high bytes compress."""
    return np.ndarray((array.size, array.itemsize), np.uint8, array)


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
            tree[name] = array = np.empty(shape, _plain_type(dtype))
            if array.size:
                items = _by_item(array)
                items[:] = np.ndarray(items.shape, np.uint8, body, offset, None, "F")
            offset += array.nbytes
    return state


@lru_cache(maxsize=64)
def _plain_type(name: str) -> np.dtype:
    if not isinstance(name, str) or np.dtype(name).hasobject:
        raise ValueError("an array holds objects")
    return np.dtype(name)


def saved_array(saved: np.ndarray, like: np.ndarray) -> np.ndarray:
    """A copy that compiled code can take in place of `like`. Raises `ValueError` if its shape is another."""
    if np.shape(saved) != like.shape:
        raise ValueError(f"an array has the shape {np.shape(saved)}, not {like.shape}")
    return np.array(saved, like.dtype, order="C")


def records_to_save(records: np.ndarray) -> np.ndarray:
    """A copy of a structured array, as plain bytes for each record. Those also copy far faster."""
    return records.view(f"V{records.itemsize}").copy()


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
    return _CODECS.decompressor.decompress(body)


class Saveable:
    """Gives `to_bytes` and `from_bytes` to a class that has `get_state` and `from_state`.

    A model keeps what changes only at a refit under the key "fitted", so that a stream can write that
    large part less often than the rest.
    """

    __slots__ = ()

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
