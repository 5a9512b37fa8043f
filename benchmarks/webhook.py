"""From a flagged event on an idle pipe to its POST at a webhook on loopback."""

import json
import queue
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from benchmarks.commands import COMMAND
from benchmarks.common import row, table

CALM_READINGS = 2000  # between two spikes, as frequent ones become normal
PATIENCE = 60  # seconds, which allows for compiling


@contextmanager
def receiver(answer=lambda: 200):
    """Gives its address, and a queue of the messages that it took, each with the time."""
    taken = queue.SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            with suppress(ValueError, TypeError, OSError):  # from a sender that was killed
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if (status := answer()) == 200:
                    taken.put((time.perf_counter(), message))
                self.send_response(status)
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", taken
        server.shutdown()


def run(options):
    random, delays = np.random.default_rng(0), []
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with receiver() as (address, taken):
        command = [*COMMAND, "watch", "-", "--features", "ms", "--notify", address]
        with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, **quiet) as process:

            def write(readings):
                process.stdin.write("".join(f'{{"ms": {ms:.2f}}}\n' for ms in readings).encode())

            for spike in range(6 if options.quick else 151):
                write(random.normal(100, 5, CALM_READINGS))
                time.sleep(0.15)  # so that the pipe is idle
                start, position = time.perf_counter(), (CALM_READINGS + 1) * (spike + 1) - 1
                write([1000])
                arrival, message = taken.get(timeout=PATIENCE)
                while message["position"] < position:
                    arrival, message = taken.get(timeout=PATIENCE)
                delays.append(1000 * (arrival - start))
    table("A flagged event on an idle pipe, to a local webhook", "pages", "median", "p99")
    # The first also waits for the process to start.
    row(len(delays) - 1, *(f"{ms:.1f} ms" for ms in np.percentile(delays[1:], [50, 99])))
