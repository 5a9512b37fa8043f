"""What watching costs a stream: the history alone, and `--serve` with Chromium on the page."""

import shutil
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.engine import Observer

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
FILE_EVENTS = 1_000_000
BROWSER_START = 1.5  # seconds in which a new tab keeps a core busy, whatever it shows
# The model, the number of keys, and how many times over the file is read.
CASES = {
    "k-means": (OnlineKMeans(10), 0, 60),
    "DBSCAN": (IncrementalDBSCAN(0.3, window=100_000), 0, 5),
    "k-means, 1,000 keys": (OnlineKMeans(3), 1000, 5),
    "k-means, 100,000 keys": (OnlineKMeans(3), 100_000, 4),
}


class Stopwatch(Observer):
    """From when the page is open to the last batch, so without start-up and shutdown."""

    reads_labels = False

    def __init__(self, open_page):
        self._open_page = open_page

    def started(self, state):
        self._open_page()
        self._began = time.perf_counter()

    def progressed(self, status):
        self.rate = status.tally.events / (time.perf_counter() - self._began)


def run(options) -> None:
    if not (chromium := shutil.which("chromium")):
        print("Serving: not measured, because chromium is not on PATH.")
        return
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        for name, (model, keys, repeats) in CASES.items():
            path = Path(folder, "events.parquet")
            events = 20_000 if options.quick else FILE_EVENTS
            _events(events, keys // 100 if options.quick else keys).write_parquet(path)
            source = [path] * (1 if options.quick else repeats)
            settings = {"features": ["x", "y"], "key": "key" if keys else None}
            _rate(model, [path], settings | {"limit": 5000}, browser, "browser")  # compiles
            rates = {"alone": [], "history": [], "browser": []}
            for _ in range(1 if options.quick else 3):
                for watcher, found in rates.items():
                    found.append(_rate(model, source, settings, browser, watcher))
            alone, history, served = map(statistics.median, rates.values())
            print(
                f"{name}: {alone:,.0f} events/s alone; with the history {history:,.0f} "
                f"({history / alone - 1:+.1%}); served to a browser {served:,.0f} "
                f"({served / alone - 1:+.1%})"
            )


def _events(count, keys):
    random = np.random.default_rng(0)
    X = random.normal(size=(count, 2)) + random.uniform(0, 100, (10, 2))[np.arange(count) % 10]
    return pl.DataFrame({"x": X[:, 0], "y": X[:, 1], "key": random.integers(0, keys or 1, count)})


def _rate(model, source, settings, browser, watcher):
    with closing(browser.new_page()) as page, tempfile.TemporaryDirectory() as folder:
        stopwatch = Stopwatch(lambda: engine.url and page.goto(engine.url))
        time.sleep(BROWSER_START)
        state = folder if watcher == "history" else None  # A state keeps the history.
        serve = 0 if watcher == "browser" else None
        engine = Engine(model.clone(), observers=[stopwatch], state=state, serve=serve, **settings)
        engine.run(source)
        if watcher == "browser":
            page.wait_for_selector("#figures dd")  # it really was drawing
    return stopwatch.rate
