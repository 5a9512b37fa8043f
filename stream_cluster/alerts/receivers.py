"""The services that messages are sent to. An address is a secret, so no error or log shows it."""

import base64
import logging
import re
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, Protocol
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from stream_cluster.common.extras import needed
from stream_cluster.errors import UsageError
from stream_cluster.sinks import to_json

Message = dict[str, Any]  # an incident line, or a digest of them

_TIMEOUT_SECONDS = 30
_LONGEST_TEXT = 2000
_TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)
_BAD_MESSAGE = (400, 413, 422)
_TO_FULL_WIDTH = ord("\N{FULLWIDTH COMMERCIAL AT}") - ord("@")
_MARKUP = re.compile(
    r"""
      [<>@*`~|#$\\]
    | & (?=\#?\w+;)                      # an entity
    | (?<![^\W_]) _ | _ (?![^\W_])       # emphasis, unlike the _ inside a name
    | \] (?=[(\[:]) | : (?=//) | (?<=www) \.   # a link
    | (?<!\w) : (?=[\w+-]+:)             # an emoji
    | ^ [-+] (?=\s) | (?<=^\d) [.)] (?=\s)     # a list
    """,
    re.VERBOSE | re.IGNORECASE,
)


class DeliveryError(Exception):
    """`refused` means that trying again will not help until someone acts."""

    def __init__(
        self, cause: str, *, refused: bool = False, bad_message: bool = False, wait: float = 0
    ) -> None:
        super().__init__(cause)
        self.refused = refused
        self.bad_message = bad_message  # Another message may be taken.
        self.wait = wait  # the seconds that the receiver asked for


class Receiver(Protocol):
    def send(self, message: Message) -> None:
        """Return once the message is taken, or raise DeliveryError."""


def make_receiver(address: str, name: str) -> Receiver:
    """`name` stands for the address in errors."""
    is_webhook = address.lower().startswith(("http://", "https://"))
    try:
        return Webhook(address) if is_webhook else AppriseService(address)
    except UsageError:
        raise
    except ValueError:
        raise UsageError(
            f"{name} is neither a valid http(s):// address nor one that Apprise knows"
        ) from None


def inert(text: str) -> str:
    """One line that no chat service reads as markup or a mention.

    Slack and Mattermost share no way to escape, so such characters become their full-width twins.
    """
    line = "".join(c if c.isprintable() else " " for c in text[:_LONGEST_TEXT]).strip()
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + _TO_FULL_WIDTH), line)


class Webhook:
    def __init__(self, address: str) -> None:
        parts = urlsplit(address)
        if not parts.hostname or parts.port == 0 or not re.fullmatch("[!-~]+", address):
            raise ValueError
        login, _, host = parts.netloc.rpartition("@")
        self._url = parts._replace(netloc=host).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "stream-cluster"}
        if login:
            credentials = base64.b64encode(unquote(login).encode()).decode()
            self._headers["Authorization"] = f"Basic {credentials}"
        self._opener = urllib.request.build_opener(_NoRedirects)

    def send(self, message: Message) -> None:
        body = to_json(message | {"text": inert(message["text"])})
        request = urllib.request.Request(self._url, body, self._headers)
        try:
            self._opener.open(request, timeout=_TIMEOUT_SECONDS).close()
        except HTTPError as answer:
            answer.close()
            wait = answer.headers.get("Retry-After", "")
            raise DeliveryError(
                f"it answers HTTP {answer.code}",
                refused=answer.code < 500 and answer.code not in _TRANSIENT,
                bad_message=answer.code in _BAD_MESSAGE,
                wait=float(wait) if wait.isdecimal() else 0,
            ) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = error.__context__ if isinstance(error, urllib.error.URLError) else error
            # The error's own words may name the host.
            raise DeliveryError(f"it cannot be reached ({type(cause or error).__name__})") from None


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        """Following one would turn the POST into a GET, and lose the message in silence."""


class AppriseService:
    def __init__(self, address: str) -> None:
        with needed("notify", UsageError):
            import apprise

        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        with _libraries_silenced():
            if not self._apprise.add([address]):
                raise ValueError

    def send(self, message: Message) -> None:
        with _libraries_silenced():
            taken = self._apprise.notify(
                inert(message["text"]),
                title=f"stream-cluster: {message['status']}",
                notify_type="success" if message["status"] == "resolved" else "warning",
                body_format="text",
            )
        if not taken:
            raise DeliveryError("Apprise could not deliver to it")


_handling_secrets = ContextVar("handling_secrets", default=False)


def _may_be_logged(record: logging.LogRecord) -> bool:
    return not _handling_secrets.get()


@contextmanager
def _libraries_silenced() -> Iterator[None]:
    """They log addresses. Other uses of them in the same program are left alone."""
    for name in ("apprise", "urllib3.connectionpool", "urllib3.connection"):
        logging.getLogger(name).addFilter(_may_be_logged)
    token = _handling_secrets.set(True)
    try:
        yield
    finally:
        _handling_secrets.reset(token)
