"""The same readings in each format of metrics, as its usual writer spells them."""

import json
from itertools import groupby

import numpy as np

START, STEP = 1_772_409_600, 60
HOSTS = ("a", "b")
SPIKE = 450  # the step at which host b's load leaps


def readings(steps=600):
    """Each as its time, its labels in a changing order, and its load. The hosts are unlike."""
    random = np.random.default_rng(0)
    for step in range(steps):
        for host, level in zip(HOSTS, (1000, 10), strict=True):
            load = 1000.0 if (host, step) == ("b", SPIKE) else level * random.uniform(0.9, 1.1)
            labels = [("host", host), ("core", "0")][:: 1 if step % 2 else -1]
            yield START + STEP * step, dict(labels), round(load, 3)


def rounds(samples):
    return [list(own) for _, own in groupby(samples, key=lambda sample: sample[0])]


def influx(samples):
    return "".join(
        f"cpu,{','.join(map('='.join, labels.items()))} load={load} {time}000000000\n"
        for time, labels, load in samples
    )


def prometheus(samples, unit=1000, end=""):
    def line(time, labels, load):
        pairs = ",".join(f'{name}="{value}"' for name, value in labels.items())
        return f"cpu{{{pairs}}} {load}" + (f" {time * unit}\n" if unit else "\n")

    return "".join(
        "# HELP cpu The load.\n# TYPE cpu gauge\n" + "".join(line(*one) for one in own) + end
        for own in rounds(samples)
    )


def telegraf_sample(time, labels, load):
    return {"fields": {"load": load}, "name": "cpu", "tags": labels, "timestamp": time}


def attributes(labels):
    return [{"key": name, "value": {"stringValue": value}} for name, value in labels.items()]


def export(*metrics, resource=()):
    scope = {"scope": {}, "metrics": list(metrics)}
    own = {"resource": {"attributes": attributes(dict(resource))}, "scopeMetrics": [scope]}
    return {"resourceMetrics": [own]}


def otlp_export(samples):
    points = [
        {"attributes": attributes(labels), "timeUnixNano": f"{time}000000000", "asDouble": load}
        for time, labels, load in samples
    ]
    return export({"name": "cpu", "gauge": {"dataPoints": points}})


def query_series(samples):
    series = {}
    for time, labels, load in samples:
        own = {"metric": {"__name__": "cpu"} | labels, "values": []}
        series.setdefault(labels["host"], own)["values"].append([time, str(load)])
    return list(series.values())


def query_data(samples):
    return {"resultType": "matrix", "result": query_series(samples)}


def lines(values, **style):
    style = style or {"separators": (",", ":")}
    return "".join(json.dumps(value, **style) + "\n" for value in values)


# Those that a program writes round after round, and that a topic can carry.
STREAMS = {
    "influx": influx,
    "prometheus": prometheus,
    "openmetrics": lambda samples: prometheus(samples, unit=1, end="# EOF\n"),
    "telegraf": lambda samples: lines(telegraf_sample(*one) for one in samples),
    "telegraf batches": lambda samples: lines(
        {"metrics": [telegraf_sample(*one) for one in own]} for own in rounds(samples)
    ),
    "otlp": lambda samples: lines(map(otlp_export, rounds(samples))),
}
WRITERS = STREAMS | {
    "scrapes without times": lambda samples: prometheus(samples, unit=None),
    "indented otlp": lambda samples: lines(map(otlp_export, rounds(samples)), indent=1),
    "one otlp export": lambda samples: lines([otlp_export(samples)], indent=1),
    "a list of exports": lambda samples: json.dumps([*map(otlp_export, rounds(samples))]),
    "range query": lambda samples: json.dumps({"status": "success", "data": query_data(samples)}),
    "its data": lambda samples: json.dumps(query_data(samples), indent=2),
    "its data by lines": lambda samples: json.dumps(query_data(samples)).replace('{"m', '\n{"m'),
    "its list": lambda samples: json.dumps(query_series(samples)),
    "its indented list": lambda samples: json.dumps(query_series(samples), indent=2),
    "its series": lambda samples: lines(query_series(samples)),
    "its indented series": lambda samples: lines(query_series(samples), indent=2),
}
