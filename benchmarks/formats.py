"""Logs and metrics against JSON Lines with as many values, and JSON Lines with bad lines."""

import re
import tempfile
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from benchmarks.commands import COMMAND, clustering, timed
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

SERIES, KEY = 200, ("name", "cpu", "host")
VALUES = ("value", "user", "system", "idle", "iowait", "irq", "nice", "steal")
NANO = "000000000"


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


def samples(events):
    """Of 200 series, which all report every ten seconds."""
    series = np.arange(events) % SERIES
    frame = pl.DataFrame({"time": 1_700_000_000 + 10 * (np.arange(events) // SERIES)})
    return frame.with_columns(
        name=pl.lit("cpu_usage"),
        host=pl.format("web-{}", pl.Series(series // 4)),
        cpu=pl.format("cpu{}", pl.Series(series % 4)),
        **{
            name: np.random.default_rng(seed).normal(50, 5, events).round(3)
            for seed, name in enumerate(VALUES)
        },
    )


def filled(frame, template):
    """A line for each row, with its fields in place of <name>."""
    pieces = re.split("<(\\w+)>", template)
    parts = (pl.col(piece) if at % 2 else pl.lit(piece) for at, piece in enumerate(pieces))
    return frame.select(pl.concat_str(parts)).to_series()


def in_rounds(lines, before, after):
    rounds = (lines[start : start + SERIES] for start in range(0, len(lines), SERIES))
    return [before + ",".join(own) + after for own in rounds]


def range_query(frame):
    points = frame.group_by("host", "cpu", maintain_order=True).agg("time", "value")
    result = [
        {
            "metric": {"__name__": "cpu_usage", "cpu": cpu, "host": host},
            "values": list(zip(times, map(str, values), strict=True)),
        }
        for host, cpu, times, values in points.iter_rows()
    ]
    data = {"resultType": "matrix", "result": result}
    return [orjson.dumps({"status": "success", "data": data}).decode()]


def metric_lines(frame):
    """For each format, the values that a sample has, and the lines."""
    for values in (VALUES[:1], VALUES):
        fields = ",".join(f"{name}=<{name}>" for name in values)
        yield "influx", values, filled(frame, f"<name>,cpu=<cpu>,host=<host> {fields} <time>{NANO}")
        fields = ",".join(f'"{name}":<{name}>' for name in values)
        tags = '"tags":{"cpu":"<cpu>","host":"<host>"}'
        lines = filled(
            frame, f'{{"fields":{{{fields}}},"name":"<name>",{tags},"timestamp":<time>}}'
        )
        yield "Telegraf's JSON", values, lines
        yield "Telegraf's JSON in batches", values, in_rounds(lines, '{"metrics":[', "]}")
    exposition = filled(frame, '<name>{cpu="<cpu>",host="<host>"} <value> <time>000')
    yield "prometheus", VALUES[:1], exposition
    yield "a saved range query", VALUES[:1], range_query(frame)
    attribute = '{{"key":"{0}","value":{{"stringValue":"<{0}>"}}}}'.format
    point = f'"attributes":[{attribute("cpu")},{attribute("host")}],"timeUnixNano":"<time>{NANO}"'
    before = '{"resourceMetrics":[{"resource":{},"scopeMetrics":[{"scope":{},"metrics":[{'
    before += '"name":"cpu_usage","gauge":{"dataPoints":['
    points = filled(frame, f'{{{point},"asDouble":<value>}}')
    yield "otlp", VALUES[:1], in_rounds(points, before, "]}}]}]}]}")


def run_metrics(events):
    frame = samples(events)
    title = f"`watch` on {events:,} samples of {SERIES} series"
    table(title, "input", "values in each", "samples/s", "against JSON Lines")
    with tempfile.TemporaryDirectory() as folder:
        path, plain = Path(folder, "metrics"), {}
        for values in (VALUES[:1], VALUES):
            frame.select("time", *KEY, *values).write_ndjson(path)
            plain[values] = timed([*COMMAND, "watch", path, "--key", ",".join(KEY)], repeats=2)
        for name, values, lines in metric_lines(frame):
            path.write_text("\n".join([*lines, ""]))
            taken = timed([*COMMAND, "watch", path], repeats=2)
            row(name, len(values), per_second(events / taken), f"{plain[values] / taken:.2f}")


def run(options):
    events = 20_000 if options.quick else 1_000_000
    run_logs(events)
    run_metrics(events)


def run_logs(events):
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
