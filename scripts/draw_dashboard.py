"""Take docs/dashboard.png: the report of k-means on generated customers. It needs Chromium."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.dashboard.page import render_report
from stream_cluster.engine import read_state

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
FEATURES = ["age", "visits", "basket", "discount", "returns"]
SPREADS = [3.5, 1.2, 9, 2.5, 1.3]
# The share of each kind of customer, its mean in each feature, and its usual channel.
KINDS = [
    (0.26, [27, 17, 45, 12, 6], "app"),
    (0.21, [44, 11, 120, 11, 6], "web"),
    (0.17, [66, 6, 60, 10, 5], "shop"),
    (0.13, [36, 8, 55, 34, 9], "web"),
    (0.10, [52, 5, 200, 9, 8], "shop"),
    (0.08, [30, 14, 130, 26, 22], "app"),
    (0.05, [58, 19, 170, 24, 12], "web"),
]


def customers(count):
    random = np.random.default_rng(0)
    shares, means, channels = map(np.array, zip(*KINDS, strict=True))
    kinds = random.choice(len(KINDS), count, p=shares)
    values = random.normal(means[kinds], SPREADS).clip(0).round(1)
    channel = np.where(random.random(count) < 0.75, channels[kinds], random.choice(channels, count))
    return pl.DataFrame(values, schema=FEATURES).with_columns(channel=channel)


with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
    folder = Path(name)
    customers(20_000).write_csv(folder / "customers.csv")
    options = {"features": FEATURES, "scale": "standard", "profile": "channel"}
    Engine(OnlineKMeans("auto"), state=folder / "state", **options).run(folder / "customers.csv")
    (folder / "page.html").write_text(render_report(read_state(folder / "state")), "utf-8")
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
    page = browser.new_page(viewport={"width": 1280, "height": 1200})
    page.goto((folder / "page.html").as_uri())
    box = page.locator("#profiles-card").bounding_box()
    clip = {"x": 0, "y": 0, "width": 1280, "height": box["y"] + box["height"] + 10}
    page.screenshot(path=Path(__file__).parents[1] / "docs/dashboard.png", clip=clip)
