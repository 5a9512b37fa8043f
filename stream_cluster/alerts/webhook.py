"""A POST of each message as JSON."""

import base64
import re
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from stream_cluster.alerts.outbox import DigestOutbox, Message
from stream_cluster.alerts.receivers import DeliveryError, text_with_link
from stream_cluster.sinks import to_json

_TIMEOUT_SECONDS = 30
_LONGEST_ANSWER = 1 << 24
_TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)
_BAD_MESSAGE = (400, 413, 422)


class Webhook:
    def __init__(self, address: str) -> None:
        self.outbox, self._endpoint = DigestOutbox(), Endpoint(address)

    def send(self, message: Message) -> None:
        self._endpoint.call(message | {"text": text_with_link(message)})


class Endpoint:
    """An HTTP address. A login in it is sent as basic authentication."""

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

    def call(self, content: object = None) -> bytes:
        """POST the content as JSON, or else GET. Returns the start of the answer."""
        body = None if content is None else to_json(content)
        request = urllib.request.Request(self._url, body, self._headers)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
                return bytes(reply.read(_LONGEST_ANSWER if body is None else 0))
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
