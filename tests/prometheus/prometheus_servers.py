"""Two servers on loopback: a small stand-in for the range query API, and Prometheus itself."""

import json
import random
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import urlopen

NOON = 1_700_049_600


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def level(host, at):
    return 100 + random.Random(f"{host}{at}").gauss(0, 1)


class StandIn(ThreadingHTTPServer):
    """Its clock stands at `now`. `value` gives a host's sample at a time, or None.

    `fault` may answer a request in its place, with a status and a body.
    """

    def __init__(self, hosts="abc"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.hosts, self.now, self.value = list(hosts), NOON + 30, level
        self.fault = lambda first, last: None
        self.requests = []
        self.place = f"127.0.0.1:{self.server_port}"
        self.address = f"prometheus://{self.place}?query=load"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A reader that has ended leaves a broken request."""

    def answer(self, first, last, step):
        if (last - first) / step > 11_000:
            return failure(400, "exceeded maximum resolution of 11,000 points per timeseries")
        result = []
        for host in random.Random(first).sample(self.hosts, len(self.hosts)):
            pairs = ((at, self.value(host, at)) for at in range(first, last + 1, step))
            if values := [[at, str(value)] for at, value in pairs if value is not None]:
                result.append({"metric": {"host": host, "__name__": "load"}, "values": values})
        return 200, {"status": "success", "data": {"resultType": "matrix", "result": result}}


def failure(status, error, kind="execution"):
    return status, {"status": "error", "errorType": kind, "error": error}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        asked = dict(parse_qsl(url.query))
        server.requests.append(asked | {"path": url.path, "login": self.headers["Authorization"]})
        first, last, step = (int(asked[name]) for name in ("start", "end", "step"))
        status, body = server.fault(first, last) or server.answer(first, last, step)
        if status:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def date_time_string(self, timestamp=None):
        return super().date_time_string(self.server.now)

    def log_message(self, *_):
        pass


class Prometheus:
    def __init__(self, folder, *options, config=""):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.place = f"127.0.0.1:{free.getsockname()[1]}"
        self._folder, self._options, self._process = folder, options, None
        (folder / "prometheus.yml").write_text(config)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def backfill(self, lines):
        (self._folder / "past.txt").write_text("\n".join([*lines, "# EOF", ""]))
        command = "promtool tsdb create-blocks-from openmetrics past.txt data"
        subprocess.run(command.split(), cwd=self._folder, check=True, capture_output=True)

    def start(self):
        options = [f"--web.listen-address={self.place}", "--config.file=prometheus.yml"]
        options += ["--storage.tsdb.path=data", *self._options]
        log = self._folder / "prometheus.log"
        with log.open("w") as errors:
            command = ["prometheus", *options]
            self._process = subprocess.Popen(command, cwd=self._folder, stderr=errors)
        wait_for(lambda: "ready to receive" in log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, log.read_text()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def instant(self, query, at):
        """Each host's value by the other API, which we do not use."""
        asked = urlencode({"query": query, "time": at})
        with suppress(OSError), urlopen(f"http://{self.place}/api/v1/query?{asked}") as answer:
            result = json.load(answer)["data"]["result"]
            return {one["metric"]["host"]: float(one["value"][1]) for one in result}
