"""What watching costs a stream: `--serve`, with Chromium on the page.

A shared machine's speed wavers by more than that cost, so the dashboard's calls are also timed.
"""

import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

from benchmarks.common import per_second, row, table
from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.dashboard.board import Board
from stream_cluster.dashboard.history import History
from stream_cluster.engine import Observer

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
FILE_EVENTS = 1_000_000
ROUNDS = 5
DASHBOARD_CALLS = (History, "process"), (Board, "judged"), (Board, "progressed")
BROWSER_START = 1.0  # seconds in which a new tab keeps a core busy, whatever it shows
# The model, the number of keys, and how many times over the file is read.
CASES = {
    "k-means": (OnlineKMeans(10), 0, 40),
    "DBSCAN": (IncrementalDBSCAN(0.3, window=100_000), 0, 3),
    "k-means, 1,000 keys": (OnlineKMeans(3), 1000, 3),
    "k-means, 100,000 keys": (OnlineKMeans(3), 100_000, 2),
}


class Stopwatch(Observer):
    """From when the page is open to the last batch, so without start-up and shutdown."""

    reads_labels = False

    def __init__(self, open_page):
        self._open_page, self._in_dashboard = open_page, 0.0

    def timed(self, call):
        def timed_call(*arguments):
            began = time.perf_counter()
            result = call(*arguments)
            self._in_dashboard += time.perf_counter() - began
            return result

        return timed_call

    def started(self, state):
        self._open_page()
        self._began = time.perf_counter()

    def progressed(self, status):
        spent = time.perf_counter() - self._began
        self.rate, self.share = status.tally.events / spent, self._in_dashboard / spent


def run(options) -> None:
    if not (chromium := shutil.which("chromium")):
        print("Serving: not measured, because chromium is not on PATH.")
        return
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        table("Serving, events/s", "model", "alone", "served", "change", "time in the dashboard")
        for name, (model, keys, repeats) in CASES.items():
            path = Path(folder, "events.parquet")
            events = 20_000 if options.quick else FILE_EVENTS
            _events(events, keys // 100 if options.quick else keys).write_parquet(path)
            source = [path] * (1 if options.quick else repeats)
            settings = {"features": ["x", "y"], "key": "key" if keys else None}
            _rate(model, [path], settings | {"limit": 5000}, browser, True)  # compiles
            runs = [
                [_rate(model, source, settings, browser, served) for served in (False, True)]
                for _ in range(1 if options.quick else ROUNDS)
            ]
            alone, served = (max(run[index].rate for run in runs) for index in (0, 1))
            share = statistics.median(run[1].share for run in runs)
            rates = per_second(alone), per_second(served), f"{served / alone - 1:+.0%}"
            row(name, *rates, f"{share:.1%}")


def _events(count, keys):
    random = np.random.default_rng(0)
    X = random.normal(size=(count, 2)) + random.uniform(0, 100, (10, 2))[np.arange(count) % 10]
    return pl.DataFrame({"x": X[:, 0], "y": X[:, 1], "key": random.integers(0, keys or 1, count)})


def _rate(model, source, settings, browser, served):
    with closing(browser.new_page()) as page, ExitStack() as patches:
        stopwatch = Stopwatch(lambda: engine.url and page.goto(engine.url))
        for owner, name in DASHBOARD_CALLS:
            patches.enter_context(patch.object(owner, name, stopwatch.timed(getattr(owner, name))))
        time.sleep(BROWSER_START)
        engine = Engine(
            model.clone(), observers=[stopwatch], serve=0 if served else None, **settings
        )
        engine.run(source)
        if served:
            page.wait_for_selector("#figures dd")  # it really was drawing
    return stopwatch
