"""The user's own function from a message's value to a record."""

from collections.abc import Callable, Iterator
from gzip import BadGzipFile
from http import HTTPStatus
from typing import Any

import orjson

from stream_cluster.errors import RunError
from stream_cluster.kafka.messages import NO_SCHEMA, TEXT, UNREADABLE

# From a message's value to a record: a dict, or a list of numbers. Or to a list of dicts.
ValueDecoder = Callable[[bytes], Any]

_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_NAIVE_UTC
# The packages whose errors are about a connection, but are no OSError.
_HTTP_PACKAGES = ("http", "urllib3", "aiohttp")  # the first also stands for httpx and httpcore


def decoded(value: bytes, decoder: ValueDecoder) -> tuple[int, bytes]:
    """The kind and the value of what the decoder makes of a message."""
    try:
        return TEXT, orjson.dumps(decoder(value), default=str, option=_JSON_OPTIONS)
    except Exception as error:
        for cause in filter(_is_outside, _with_causes(error)):
            if (status := _status(cause)) == HTTPStatus.NOT_FOUND:
                return NO_SCHEMA, f"the registry has no schema for 0x{value[:5].hex()}".encode()
            # Its text may hold a URL with a password.
            what = type(cause).__name__ + (f", status {status}" if status else "")
            raise RunError(
                f"the decoder failed for a reason outside the message ({what}). Nothing was "
                "skipped: with --state, the same run carries on"
            ) from error
        reason = f"the decoder raised {type(error).__name__}: {error}"
        return UNREADABLE, reason.encode(errors="replace")


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _is_outside(error: BaseException) -> bool:
    is_http = type(error).__module__.startswith(_HTTP_PACKAGES)
    is_system = isinstance(error, OSError) and not isinstance(error, BadGzipFile)
    return is_http or is_system or _status(error) is not None


def _status(error: BaseException) -> int | None:
    """The HTTP status, wherever the usual clients keep it."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("http_status_code", "status_code", "status"):
            if isinstance(status := getattr(holder, name, None), int) and 100 <= status < 600:
                return status
    return None
