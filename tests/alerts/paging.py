"""Generated series, and the incident lines that a run gives for them."""

from datetime import datetime

import numpy as np
import polars as pl

from stream_cluster import Detector, Engine
from stream_cluster.engine.observer import IncidentObserver

DAY = 1440
START = 1_798_761_600  # a midnight


class Pager(IncidentObserver):
    def __init__(self):
        self.lines = []

    def alerted(self, lines):
        self.lines += lines


def stamps(minutes):
    return pl.from_epoch(pl.Series((START + 60 * np.asarray(minutes)).astype(np.int64)))


def minute_of(line):
    return (datetime.fromisoformat(line["time"]).timestamp() - START) / 60


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(100, 5, count)


def series(**fields):
    """A reading a minute."""
    frame = pl.DataFrame(fields, nan_to_null=True)
    return frame.insert_column(0, stamps(np.arange(len(frame))).alias("time"))


def fleet(hosts, minutes, seed=0):
    """Each host reports once a minute."""
    names = [f"web-{number:02}" for number in range(hosts)]
    return pl.DataFrame(
        {
            "time": stamps(np.arange(minutes).repeat(hosts)),
            "host": names * minutes,
            "latency": noise(hosts * minutes, seed),
        }
    )


def incidents(source, model=None, **options):
    pager = Pager()
    Engine(model or Detector(), observers=[pager], **options).run(source)
    return pager.lines


def having(status, lines):
    return [line for line in lines if line["status"] == status]
