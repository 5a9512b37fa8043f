"""Draw docs/watching.png: generated series, with the alerts that `watch` really gives for them."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

from stream_cluster import Detector, Engine
from stream_cluster.engine.observer import IncidentObserver

DAY, DAYS = 288, 10  # a reading every five minutes
INK, ALERT = "#3b6ea5", "#c8372d"


class Alerts(IncidentObserver):
    def __init__(self):
        self.positions = []

    def alerted(self, lines):
        self.positions += [line["position"] for line in lines if line["status"] == "open"]


def alerts_for(values):
    frame = pl.DataFrame({"time": 1_798_761_600 + 300 * np.arange(len(values)), "value": values})
    alerts = Alerts()
    Engine(Detector(), observers=[alerts], time="time").run(frame)
    return np.array(alerts.positions, int)


def examples():
    random, days = np.random.default_rng(0), np.arange(DAYS * DAY) / DAY

    def noise():
        return random.normal(100, 5, len(days))

    def during(day, hours):
        return (day <= days) & (days < day + hours / 24)

    outages = during(2.3, 0.5) | during(4.9, 0.5) | during(6.1, 0.5) | during(8.6, 0.5)
    job = (days % 1 > 0.8) & (days % 1 < 0.82)
    wave = noise() - 50 * np.cos(2 * np.pi * days)
    yield "An outage alerts each time", noise() - 80 * outages
    yield "A night-time value at noon", wave - 100 * during(7.5, 1)
    yield "A step alerts once, and is then normal", noise() + 60 * (days > 3) + 45 * during(9, 0.1)
    yield (
        "A flat line, and later new noise",
        np.where(during(3, 12), 100, 100 + (noise() - 100) * np.where(days > 7, 2.5, 1)),
    )
    yield "A counter speeds up", (noise() * np.where(days > 8, 3, 1)).round().cumsum()
    yield "A nightly job is learnt, and then missed", noise() + 100 * (job & ~during(8, 24))
    yield "Not caught: a slow drift", noise() + 8 * days
    yield "Not caught: spikes that are frequent", noise() + 80 * (random.random(len(days)) < 0.02)


figure, panels = plt.subplots(4, 2, figsize=(10, 7), sharex=True, layout="constrained")
for panel, (title, values) in zip(panels.ravel(), examples(), strict=True):
    panel.plot(np.arange(len(values)) / DAY, values, color=INK, linewidth=0.5)
    alerts = alerts_for(values)
    panel.plot(alerts / DAY, values[alerts], "o", color=ALERT, fillstyle="none", ms=9, mew=1.8)
    panel.set_title(title, loc="left", fontsize=11)
    panel.set_yticks([])
    panel.margins(x=0.01, y=0.15)
    panel.spines[["left", "right", "top"]].set_visible(False)
figure.supxlabel("Days. A red ring is an alert.", fontsize=10)
figure.savefig(Path(__file__).parent.parent / "docs/watching.png", dpi=100)
