"""A run with a server on a free loopback port, fed by the test."""

import json
import queue
import re
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import Future
from contextlib import contextmanager

import numpy as np
import polars as pl

from stream_cluster import Engine
from stream_cluster.dashboard.page import render_report
from stream_cluster.engine import read_state

PATIENCE = 90  # seconds, enough to compile the kernels
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def blobs(count, seed=0, names=("x", "y")):
    """Three clusters, and from event 1,000 on, every 500th is far out along the last feature."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, len(names))) + 12 * random.integers(0, 3, (count, 1))
    X[1000::500, -1] += 60 + 9 * np.arange(len(X[1000::500]))
    return pl.DataFrame(X, schema=list(names))


def data_of(state):
    """What the report of a state is drawn from."""
    page = render_report(read_state(state))
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def eventually(find):
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Served:
    def __init__(self, model, **options):
        self.engine = Engine(model, **{"serve": 0} | options)
        self.frames = queue.Queue()

    def source(self):
        while (frame := self.frames.get()) is not None:
            yield frame

    def open(self, path, **headers):
        request = urllib.request.Request(self.engine.url + path, headers=headers)
        try:
            return _DIRECT.open(request, timeout=PATIENCE)
        except urllib.error.HTTPError as refusal:
            return refusal

    def get(self, path, **headers):
        with self.open(path, **headers) as response:
            return response.status, response.read().decode()

    def report_at(self, events, path="report"):
        def report():
            status, text = self.get(path)
            return status == 200 and json.loads(text)["events"] == events and json.loads(text)

        return eventually(report)


@contextmanager
def served(model, **options):
    run = Served(model, **options)
    outcome = Future()

    def work():
        try:
            outcome.set_result(run.engine.run(run.source()))
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    eventually(lambda: run.engine.url)
    try:
        yield run
    finally:
        run.frames.put(None)
        outcome.result(PATIENCE)


def messages(response):
    """The Server-Sent Events of a response, each as a dict of its fields."""
    fields = {}
    for line in response:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name:
            fields[name] = json.loads(value) if name == "data" else value
        else:
            if "data" in fields:
                yield fields
            fields = {}
