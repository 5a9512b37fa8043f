"""`--serve`: a read-only web server on a thread of its own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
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

log = logging.getLogger("stream_cluster")

_MOST_FEEDS = 32
_SECONDS_BETWEEN_LOOKS = 0.1
_LOOKS_BETWEEN_HEARTBEATS = 100
_SECONDS_TO_FINISH = 1.0  # for clients to take the last messages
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
        self._page = render("dashboard", None)
        self._feeds = 0

    def routes(self) -> list[Route]:
        named = (self.events, self.report, self.metrics, self.healthz)
        return [Route("/", self.page), *(Route(f"/{end.__name__}", end) for end in named)]

    async def page(self, request: Request) -> Response:
        return HTMLResponse(self._page)

    async def healthz(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def metrics(self, request: Request) -> Response:
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._board.metrics.registry), media_type=media_type)

    async def report(self, request: Request) -> Response:
        reports, key = self._board.reports, request.query_params.get("key")
        if reports is None:
            return PlainTextResponse("No event has been judged yet.\n", 503, {"Retry-After": "1"})
        report = reports.overall() if key is None else reports.by_key.get(key)
        if report is None:
            return PlainTextResponse("There is no such key.\n", 404)
        line = reports.line(key, report)
        return Response(to_json(line), media_type="application/json")

    async def events(self, request: Request) -> Response:
        if self._feeds >= _MOST_FEEDS:
            return PlainTextResponse(f"{_MOST_FEEDS} clients are connected: the limit.\n", 503)
        query, viewer = request.query_params, None
        if "view" in query:
            axes = (axis for axis in query["view"].split(",")[:2] if axis.isdecimal())
            viewer = Viewer(query.get("key"), frozenset(int(axis[:9]) for axis in axes))
        cursor = self._board.backlog.cursor_after(request.headers.get("last-event-id", ""))
        return StreamingResponse(
            self._feed(cursor, viewer),
            media_type="text/event-stream",
            headers={"X-Accel-Buffering": "no"},
        )

    async def _feed(self, cursor: int, viewer: Viewer | None) -> AsyncIterator[bytes]:
        """A stalled client stops this at a `yield`, where it holds one chunk and no more."""
        self._feeds += 1
        if viewer:
            self._board.viewers.add(viewer)
        try:
            yield b"retry: 1000\n\n"
            quiet = 0
            while True:
                is_last = self.closing
                chunk, cursor = self._board.backlog.read(cursor)
                if viewer and viewer.frame:
                    chunk, viewer.frame = chunk + viewer.frame, None
                quiet = 0 if chunk else quiet + 1
                if chunk:
                    yield chunk
                    continue
                if is_last:
                    break
                if quiet % _LOOKS_BETWEEN_HEARTBEATS == 0:
                    yield b": idle\n\n"
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            if viewer:
                yield message("end", {})
        finally:
            self._feeds -= 1
            if viewer:
                self._board.viewers.discard(viewer)


@contextmanager
def serving(board: Board, host: str, port: int, token: str | None) -> Iterator[str]:
    """Serve until the block ends. Gives the page's address."""
    with listen(host, port, token) as listener:
        site = Site(board)
        config = uvicorn.Config(
            Guard(Starlette(routes=site.routes()), local=is_loopback(host), token=token),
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
        finally:
            site.closing = server.should_exit = True
            thread.join(_SECONDS_TO_FINISH)
            if thread.is_alive():
                server.servers[0].get_loop().call_soon_threadsafe(_drop_clients, server)
                thread.join()


def _drop_clients(server: uvicorn.Server) -> None:
    for connection in tuple(server.server_state.connections):
        connection.transport.abort()
