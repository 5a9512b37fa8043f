"""Every message's value becomes JSON text, or a mark that says why it cannot."""

from collections.abc import Callable
from typing import Any, Self, cast

import orjson

# From a message's value to a record: a dict, or a list of numbers.
ValueDecoder = Callable[[bytes], Any]

_NO_VALUE = "a tombstone, which has no value. With --entity @key, it would delete a point"
_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_NAIVE_UTC


class Tombstone(bytes):
    """The record that stands in for a message that deletes its key."""


class Unreadable(bytes):
    """It is empty, so that it is rejected as JSON."""

    original: bytes
    reason: str

    @classmethod
    def of(cls, original: bytes, reason: str) -> Self:
        value = cls()
        value.original, value.reason = original, reason
        return value


def as_json(values: list[bytes | None], decoder: ValueDecoder | None, deletes: bool) -> list[bytes]:
    """`deletes` says whether tombstones mean something to this run."""
    if decoder is None and all(values):
        return cast(list[bytes], values)
    absent = Tombstone(b"{}") if deletes else Unreadable.of(b"", _NO_VALUE)
    return [absent if value is None else _decoded(value, decoder) for value in values]


def _decoded(value: bytes, decoder: ValueDecoder | None) -> bytes:
    if decoder is None:
        return value
    try:
        return orjson.dumps(decoder(value), default=str, option=_JSON_OPTIONS)
    except OSError:
        raise  # a schema registry that is down says nothing about this message
    except Exception as error:
        return Unreadable.of(value, f"the decoder raised {type(error).__name__}: {error}")
