"""Logs against JSON Lines with as many fields, and JSON Lines with bad lines among them."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.commands import clustering
from benchmarks.common import per_second, row, table

AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0"
LINES = {
    "access": '{client} - - [{time}] "{method} {path} HTTP/1.1" {status} {bytes} '
    '"{referrer}" "{agent}"',
    "syslog": "{time} {host} {program}[{pid}]: {message}",
    "logfmt": "time={time} level={level} host={host} path={path} status={status} "
    'bytes={bytes} ms={ms} msg="{msg}"',
    "text": "{time} {message}",
}
TIMES = {
    "access": "%d/%b/%Y:%H:%M:%S +0000",
    "syslog": "%b %e %H:%M:%S",
    "logfmt": "%Y-%m-%dT%H:%M:%SZ",
    "text": "%Y-%m-%d %H:%M:%S,%3f",
}
FEATURES = {"access": "bytes", "syslog": "message", "logfmt": "bytes,ms", "text": "message"}


def requests(events):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "moment": (1_700_000_000_000 + 50 * np.arange(events)).astype("datetime64[ms]"),
            "pid": random.integers(100, 250, events),
            "status": random.choice([200, 200, 304, 404], events),
            "bytes": random.lognormal(8, 1, events).astype(int),
            "ms": random.lognormal(3, 1, events).round(1),
            "method": random.choice(["GET", "POST"], events),
            "msg": random.choice(["request served", "cache miss for", "upstream closed"], events),
        }
    )
    return frame.with_columns(
        client=pl.format("10.0.0.{}", "pid"),
        host=pl.format("web-{}", pl.col("pid") % 8),
        path=pl.format("/shop/items/{}", "bytes"),
        message=pl.format("{} /shop/items/{} in {} ms", "msg", "bytes", "ms"),
        program=pl.lit("shop"),
        level=pl.lit("info"),
        referrer=pl.lit("-"),
        agent=pl.lit(AGENT),
    )


def write_pair(frame, name, folder):
    """A log, and JSON Lines with the same fields."""
    frame = frame.with_columns(time=pl.col("moment").dt.to_string(TIMES[name]))
    fields = [piece.partition("}")[0] for piece in LINES[name].split("{")[1:]]
    lines = frame.select(pl.format(LINES[name].format(**dict.fromkeys(fields, "{}")), *fields))
    lines.write_csv(folder / f"{name}.log", include_header=False, quote_style="never")
    frame.select(fields).write_ndjson(folder / f"{name}.jsonl")
    return folder / f"{name}.log", folder / f"{name}.jsonl"


def with_bad_lines(path):
    """One line in a hundred looks whole, and is not JSON."""
    lines = path.read_bytes().splitlines()
    lines[50::100] = [line.replace(b":", b";", 1) for line in lines[50::100]]
    path.with_name("bad.jsonl").write_bytes(b"\n".join([*lines, b""]))
    return path.with_name("bad.jsonl")


def run(options):
    events = 20_000 if options.quick else 1_000_000
    frame = requests(events)
    table(f"`kmeans -k 16` on {events:,} lines", "input", "events/s", "against JSON Lines")
    with tempfile.TemporaryDirectory() as folder:
        for name in LINES:
            log, twin = write_pair(frame, name, Path(folder))
            arguments = ("--features", FEATURES[name], "--time", "time")
            inputs = {name: log}
            if name == "logfmt":
                inputs["JSON Lines, 1% not valid"] = with_bad_lines(twin)
            plain = clustering(twin, *arguments, repeats=1)
            for title, path in inputs.items():
                taken = clustering(path, *arguments, repeats=1)
                row(title, per_second(events / taken), f"{plain / taken:.2f}")
