"""Where the server listens, and whom it answers."""

import ipaddress
import secrets
import socket

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_cluster.errors import UsageError
from stream_cluster.options.running import TOKEN_VARIABLE


def is_loopback(host: str | None) -> bool:
    """By its spelling alone: whoever owns a name decides what it resolves to."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if not token and not is_loopback(host):
        raise UsageError(
            f"serving on {host} needs a token, because the feed carries your records. Set "
            f"{TOKEN_VARIABLE} or --serve-token, or give --serve only a port to stay on loopback"
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise UsageError(
            f"cannot serve on port {port} of {host}: {cause}. Give --serve another"
        ) from None


class Guard:
    """On loopback, a foreign Host header is a web site that has pointed its name at us."""

    def __init__(self, app: ASGIApp, *, local: bool, token: str | None) -> None:
        self._app, self._local, self._token = app, local, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(Request(scope)) or self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> Response | None:
        if self._local and not is_loopback(_host_name(request.headers.get("host", ""))):
            return PlainTextResponse("This server answers only as localhost.\n", 403)
        if self._token and request.scope["path"] != "/healthz":
            bearer = request.headers.get("authorization", "").partition(" ")[2]
            given = request.query_params.get("token", bearer)
            if not secrets.compare_digest(given.encode(), self._token.encode()):
                advice = "Add ?token=TOKEN to the address, or send it as a bearer token.\n"
                return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
        return None


def _host_name(header: str) -> str:
    name, _, port = header.rpartition(":")
    return (name if port.isdecimal() else header).strip("[]").lower()
