"""`--serve`: a read-only web server on a thread of its own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import contextmanager
from itertools import count
from threading import Thread

import uvicorn
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from stream_cluster.dashboard.access import Guard, is_loopback, listen
from stream_cluster.dashboard.backlog import message
from stream_cluster.dashboard.board import Board, Viewer
from stream_cluster.dashboard.page import render, to_json
from stream_cluster.dashboard.view import Wanted
from stream_cluster.errors import OutputClosedError, RunError, UsageError

log = logging.getLogger("stream_cluster")

_MOST_FEEDS = 32
_SECONDS_BETWEEN_LOOKS = 0.1
_LOOKS_BETWEEN_HEARTBEATS = 100
_LOOKS_BETWEEN_STATUSES = 10
_LOOKS_FOR_A_REPORT = 20
_SECONDS_TO_FINISH = 3.0  # for clients to take the last messages
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "SAMEORIGIN"),
]


class Site:
    """The endpoints. They read the board and never a model."""

    def __init__(self, board: Board) -> None:
        self.closing = False
        self._board = board
        self.html = render("dashboard", None)
        self._feeds = 0

    def routes(self) -> list[Route]:
        named = (self.events, self.report, self.metrics, self.healthz)
        return [Route("/", self.page), *(Route(f"/{end.__name__}", end) for end in named)]

    async def page(self, request: Request) -> Response:
        return HTMLResponse(self.html)

    async def healthz(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def metrics(self, request: Request) -> Response:
        await self._ask_for_report()
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._board.metrics.registry), media_type=media_type)

    async def report(self, request: Request) -> Response:
        await self._ask_for_report()
        reports, key = self._board.reports, request.query_params.get("key")
        if reports is None:
            return PlainTextResponse("There is no report yet.\n", 503, {"Retry-After": "1"})
        report = reports.overall() if key is None else reports.by_key.get(key)
        if report is None:
            return PlainTextResponse("There is no such key.\n", 404)
        line = reports.line(key, report)
        return Response(to_json(line), media_type="application/json")

    async def events(self, request: Request) -> Response:
        if self._feeds >= _MOST_FEEDS:
            limit = {"X-Most-Clients": str(_MOST_FEEDS)}  # which a proxy's 503 does not have
            return PlainTextResponse(
                f"{_MOST_FEEDS} clients are connected: the limit.\n", 503, limit
            )
        if "view" in (query := request.query_params):
            axes = (axis for axis in query["view"].split(",")[:2] if axis.isdecimal())
            indices = {int(axis[:9]) for axis in axes}
            wanted = Wanted(indices, query.getlist("chart")[:1], search=query.get("find", ""))
            chunks = self._frames(Viewer(query.get("key"), query.get("search", ""), wanted))
        else:
            last_id = request.headers.get("last-event-id", "")
            chunks = self._lines(self._board.backlog.cursor_after(last_id))
        return StreamingResponse(
            self._feed(chunks), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"}
        )

    async def _ask_for_report(self) -> None:
        self._board.is_asked = True
        for _ in range(_LOOKS_FOR_A_REPORT):
            if self.closing or not self._board.owes_report:
                return
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    async def _feed(self, chunks: Generator[bytes]) -> AsyncIterator[bytes]:
        """A stalled client stops this at a `yield`, where it holds one chunk and no more."""
        self._feeds += 1
        try:
            yield b"retry: 1000\n\n"
            for chunk in chunks:
                if chunk:
                    yield chunk
                else:
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            self._feeds -= 1
            chunks.close()

    def _lines(self, cursor: int) -> Generator[bytes]:
        """For programs. An empty chunk asks for a wait."""
        quiet = 0
        while True:
            is_last, self._board.is_asked = self.closing, True
            chunk, cursor = self._board.backlog.read(cursor)
            if is_last and not chunk:
                return
            quiet = 0 if chunk else quiet + 1
            yield b": idle\n\n" if quiet and quiet % _LOOKS_BETWEEN_HEARTBEATS == 0 else chunk

    def _frames(self, viewer: Viewer) -> Generator[bytes]:
        """For the page. The status comes from this thread, so it tells of an engine that hangs."""
        board = self._board
        board.viewers.add(viewer)
        try:
            for look in count():
                is_last = self.closing
                if look % _LOOKS_BETWEEN_STATUSES == 0:
                    yield message("status", board.status())
                while frame := viewer.frame:
                    viewer.frame = None
                    yield frame
                if is_last:
                    break
                yield b""
            yield message("end", {"failure": board.failure})
        finally:
            board.viewers.discard(viewer)


@contextmanager
def serving(board: Board, host: str, port: int, token: str | None) -> Iterator[str]:
    """Serve until the block ends. Gives the page's address."""
    with listen(host, port, token) as listener:
        site = Site(board)
        config = uvicorn.Config(
            Guard(Starlette(routes=site.routes()), site.html, local=is_loopback(host), token=token),
            headers=_HEADERS,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,  # an address may hold the token
            server_header=False,
        )
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=([listener],), name="dashboard", daemon=True)
        thread.start()
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        log.info(f"Dashboard at {url}" + (" (add ?token=TOKEN)" if token else ""))
        try:
            yield url
        except OutputClosedError:  # Its reader has seen enough.
            raise
        except Exception as error:
            # Only these are worded for the user. The words of any other could hold a secret.
            is_worded = isinstance(error, RunError | UsageError | OSError)
            board.failure = str(error) if is_worded else type(error).__name__
            raise
        finally:
            site.closing = server.should_exit = True
            thread.join(_SECONDS_TO_FINISH)
            if thread.is_alive():
                server.servers[0].get_loop().call_soon_threadsafe(_drop_clients, server)
                thread.join()


def _drop_clients(server: uvicorn.Server) -> None:
    for connection in tuple(server.server_state.connections):
        connection.transport.abort()
