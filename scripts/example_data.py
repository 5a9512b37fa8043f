"""Write the files that the manual's examples read, into the current folder. All are generated."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from stream_cluster.cli.demo_metrics import demo_metrics

START = datetime(2026, 3, 2, 8)


def times(count, seconds_apart):
    return [f"{START + timedelta(seconds=n * seconds_apart):%FT%T}Z" for n in range(count)]


def servers():
    """Nine days of readings from three web servers, with four faults in them."""
    return demo_metrics().with_columns(pl.col("time").dt.strftime("%FT%TZ"))


def orders(count=6000):
    """A shop's orders, of three kinds. Order 4000 fits none of them."""
    random = np.random.default_rng(0)
    kind = random.choice(3, count, p=[0.5, 0.3, 0.2])
    items = random.normal(np.array([4, 22, 7])[kind], np.array([1, 2, 1.6])[kind])
    price = random.normal(np.array([30, 110, 240])[kind], np.array([8, 19, 16])[kind])
    items[4000], price[4000] = 35, 390
    return pl.DataFrame(
        {
            "time": times(count, 10),
            "order_id": np.arange(count),
            "shop": random.choice(["north", "south"], count),
            "items": items.round().clip(1).astype(int),
            "price": price.round(2),
        }
    )


def pickups(count=3600):
    """Six hours of taxi pickups: a station, a curved street, and a stadium in the fourth hour."""
    random, hour = np.random.default_rng(0), np.arange(count) * 6 / count
    angle, choice = random.uniform(0.2, 2.9, count), random.random((count, 1))
    street = 2 * np.c_[np.cos(angle), np.sin(angle)] + random.normal(0, 0.05, (count, 2))
    station = random.normal([0, 0.4], 0.12, (count, 2))
    stadium = random.normal([2, -1.5], 0.1, (count, 2))
    km = np.where(choice < 0.65, street, station)
    km = np.where((choice > 0.85) & (hour // 1 == 3)[:, None], stadium, km)
    km = np.where(choice < 0.06, random.uniform(-3, 3, (count, 2)), km)
    places = {"latitude": 48.2 + km[:, 1] / 111, "longitude": 16.37 + km[:, 0] / 74}
    return pl.DataFrame({"time": times(count, 6)} | {k: v.round(5) for k, v in places.items()})


def log_lines(count=3000):
    """A program's log: three kinds of line, and one error."""
    random = np.random.default_rng(0)
    kinds = [
        "INFO request {} served in {} ms",
        "INFO user {} signed in from 10.0.0.{}",
        "WARN cache miss for item {} on shard {}",
    ]
    lines = [
        kinds[kind].format(random.integers(10_000), random.integers(1, 200))
        for kind in random.choice(3, count, p=[0.6, 0.3, 0.1])
    ]
    lines[2500] = "ERROR database connection refused"
    return [f"{time} {line}\n" for time, line in zip(times(count, 2), lines, strict=True)]


def tickets(count=1500):
    """Messages to a help desk, on three topics. A fourth begins at message 1000."""
    topics = [
        (
            ["my parcel", "the package", "my delivery", "the shipment"],
            ["has not arrived", "is a week late", "got lost in the post", "is stuck in transit"],
        ),
        (
            ["my password", "the login", "my sign-in code", "the password reset"],
            ["does not work", "is rejected", "has expired", "locked me out of my account"],
        ),
        (
            ["my credit card", "my bank account", "my debit card", "our company card"],
            ["was charged twice", "was billed too much", "needs a refund", "shows a wrong charge"],
        ),
        (
            ["the app", "your mobile app", "the new app version", "the phone app"],
            ["crashes at start", "freezes", "closes after the update", "shows a blank screen"],
        ),
    ]
    openings = ["", "Hello, ", "Help! ", "Good morning, ", "It seems that "]
    endings = [".", " again.", " today.", ". What can I do?", ". Thanks."]
    random, texts = np.random.default_rng(0), []
    for n in range(count):
        subjects, complaints = topics[random.integers(3 if n < 1000 else 4)]
        parts = (openings, subjects, [" "], complaints, endings)
        texts.append("".join(random.choice(part) for part in parts))
    return pl.DataFrame({"time": times(count, 60), "text": texts})


def write_all(folder):
    servers().write_ndjson(folder / "servers.jsonl")
    orders().write_csv(folder / "orders.csv")
    pickups().write_csv(folder / "pickups.csv")
    (folder / "app.log").write_text("".join(log_lines()))
    tickets().write_csv(folder / "tickets.csv")


if __name__ == "__main__":
    write_all(Path())
    print("Wrote servers.jsonl, orders.csv, pickups.csv, app.log and tickets.csv.")
