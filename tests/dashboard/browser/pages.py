"""Streams to show, and ways to read a page."""

import subprocess
import sys

import numpy as np
import polars as pl
from served import blobs, eventually

COMMAND = [sys.executable, "-m", "stream_cluster"]
MARKUP = "</script><img src=x onerror=alert(1)>"
MIDNIGHT = 1_700_006_400  # 2023-11-15

# How many pixels of a chart have each of these colours.
_PIXELS = """([chart, colours]) => {
  const canvas = document.querySelector(`${chart} canvas`);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const isAt = (rgb, at) => rgb.every((value, i) => Math.abs(data[at + i] - value) < 6);
  return colours.map((rgb) => data.filter((_, at) => at % 4 === 0 && isAt(rgb, at)).length);
}"""
CLUSTER_COLOURS = [[59, 130, 246], [245, 158, 11], [16, 185, 129]]


def pixels(page, colours=CLUSTER_COLOURS, chart="#scatter"):
    return page.evaluate(_PIXELS, [chart, colours])


def until(page, expression):
    """The page's policy forbids the script that `wait_for_function` would use."""
    return eventually(lambda: page.evaluate(expression))


def tile(page, name):
    return (
        page.locator("#figures > div", has=page.get_by_text(name, exact=True)).locator("dd").first
    )


def go(page, fragment):
    page.evaluate("(fragment) => void (location.hash = fragment)", fragment)


def point_at(page, chart, place):
    """Where on the screen a place in a chart is, once it is in sight."""
    plot = page.locator(f"{chart} .u-over")
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    return box["x"] + place[0], box["y"] + place[1]


def command(folder, *arguments):
    done = subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def latencies(count, outage=slice(0), seed=0):
    """One a second from midnight: about 50, but about 900 in the outage."""
    values = np.random.default_rng(seed).normal(50, 2, count)
    values[outage] += 850
    return pl.DataFrame({"time": MIDNIGHT + np.arange(count), "latency": values})


def hosts(count, events=700, outages=None):
    """They report in turn. `outages` has a slice of events for some of their numbers."""
    frames = [
        latencies(events, (outages or {}).get(n, slice(0)), n).with_columns(host=pl.lit(f"web-{n}"))
        for n in range(count)
    ]
    return pl.concat(frames).sort("time", maintain_order=True)


def marked_up():
    frame = blobs(2000, names=("x", "y", MARKUP))
    keyed = [
        frame.with_columns(site=pl.lit("plain")),
        frame[:1600].with_columns(site=pl.lit(MARKUP)),
    ]
    return pl.concat(keyed).with_columns(note=pl.lit(f"<b>{MARKUP}"))
