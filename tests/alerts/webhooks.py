"""A real webhook receiver on loopback, and incident lines to send to it."""

import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "correct-horse"


class Hook(ThreadingHTTPServer):
    """Gives the `answers` in turn, then `status`. An answer of None drops the connection."""

    def __init__(self, *answers, status=200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.status = list(answers), status
        self.taken, self.requests = [], []
        self.awake = threading.Event()
        self.awake.set()
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.awake.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A sender that was killed leaves a broken request."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.requests.append((time.monotonic(), self.headers))
        hook.awake.wait()
        answer = hook.answers.pop(0) if hook.answers else hook.status
        answer = answer(body) if callable(answer) else answer
        if answer is None:
            return
        if answer == 200:
            hook.taken.append(body)
        self.send_response(answer)
        if answer == 429:
            self.send_header("Retry-After", "1")
        if answer == 302:
            self.send_header("Location", hook.url)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def incident(number, status="open", *, key=None, at=None, text=None):
    return {
        "incident": number,
        "status": status,
        "position": number,
        "time": at and datetime.fromtimestamp(at, UTC).isoformat(),
        "key": key,
        "events": 1,
        "score": 9.5,
        "features": [],
        "record": {"ms": 900},
        "text": text or f"{key}: ms is 900, usually about 50",
    }
