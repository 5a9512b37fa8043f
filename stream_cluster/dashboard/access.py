"""Where the server listens, and whom it answers."""

import ipaddress
import re
import secrets
import socket
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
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

    def __init__(self, app: ASGIApp, page: str, *, local: bool, token: str | None) -> None:
        self._app, self._page, self._local, self._token = app, page, local, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(Request(scope)) or self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> Response | None:
        if self._local and not is_loopback(_host_name(request.headers.get("host", ""))):
            return PlainTextResponse("This server answers only as localhost.\n", 403)
        path, challenge = request.scope["path"], {"WWW-Authenticate": "Bearer"}
        if not self._token or path == "/healthz" or _presents(request, self._token):
            return None
        if path == "/" and "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(self._page, 401, challenge)  # It holds no data, and asks for one.
        advice = "Add ?token=TOKEN to the address, or send it as a bearer token.\n"
        if "token" in request.query_params or "authorization" in request.headers:
            advice = "The token is wrong.\n"
        return PlainTextResponse(advice, 401, challenge)


def _presents(request: Request, token: str) -> bool:
    """One that was pasted into the address is not escaped: its +, % and & stand for themselves."""
    query = request.scope["query_string"].decode("latin-1")
    rest = "".join(re.split("(?:^|&)token=", query, maxsplit=1)[1:])
    pasted = "&".join(rest.split("&")[: token.count("&") + 1])
    bearer = request.headers.get("authorization", "").partition(" ")[2]
    given = (bearer, request.query_params.get("token", ""), pasted, unquote(pasted))
    return any(secrets.compare_digest(one.encode(), token.encode()) for one in given)


def _host_name(header: str) -> str:
    name, _, port = header.rpartition(":")
    return (name if port.isdecimal() else header).strip("[]").lower()
