"""Generated metrics of three web servers, with faults planted in them."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

DAYS = 9
FAULTS = (
    "a spike in latency",
    "a quiet half hour at noon",
    "a first error code",
    "a host that stops reporting",
)

_START = datetime(2026, 3, 2)
_MINUTES_A_DAY = 1440


def demo_metrics(seed: int = 0) -> pl.DataFrame:
    """A reading a minute of `requests`, which follow the day, of `latency` and of `status`."""
    random, minutes = np.random.default_rng(seed), np.arange(DAYS * _MINUTES_A_DAY)
    times = pl.datetime_range(_START, _START + timedelta(DAYS), "1m", closed="left", eager=True)
    hosts = []
    for number in (1, 2, 3):
        load = 500 - 300 * np.cos(2 * np.pi * minutes / _MINUTES_A_DAY)
        latency, status = random.normal(50, 3, len(minutes)), np.full(len(minutes), "ok", object)
        is_up = np.ones(len(minutes), np.bool_)
        if number == 1:
            latency[_during(3, 9.5, 10)] += 2000
            status[_during(7, 16.25, 1)] = "disk_full"
        elif number == 2:
            load[_during(6, 12, 30)] = 200
        else:
            is_up[_during(8, 3, 90)] = False
        fields = {"requests": random.poisson(load), "latency": latency.round(1)}
        frame = pl.DataFrame({"time": times, "host": f"web-0{number}", **fields})
        hosts.append(frame.with_columns(status=pl.Series(status.tolist())).filter(is_up))
    return pl.concat(hosts).sort("time", maintain_order=True)


def _during(day: int, hour: float, minutes: int) -> slice:
    start = day * _MINUTES_A_DAY + round(60 * hour)
    return slice(start, start + minutes)
