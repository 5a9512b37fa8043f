"""Iterables, arrays and frames as sources."""

import sqlite3
import threading
from collections import namedtuple
from dataclasses import make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reading import infer, opened, read_all

from stream_cluster.errors import UsageError

ROWS = [[0.1, 1.0], [0.7, 2.0], [1 / 3, 3.0], [-4.0, 4.0], [5.0, 5.0], [1e-300, 0.0]]
ARRAY = np.array(ROWS)
DICTS = [{"a": a, "b": b} for a, b in ROWS]

COLLECTIONS = {
    "dicts": DICTS,
    "dicts in either order": [dict(reversed(d.items())) if i else d for i, d in enumerate(DICTS)],
    "numpy scalars and decimals": [{"a": np.float64(a), "b": Decimal(b)} for a, b in ROWS],
    "a huge id": [d | {"tags": [2**100 + i, "a", "b"]} for i, d in enumerate(DICTS)],
    "lists": ROWS,
    "tuples": [tuple(row) for row in ROWS],
    "named tuples": [namedtuple("P", "a b")(*row) for row in ROWS],
    "dataclasses": [make_dataclass("P", ["a", "b"])(*row) for row in ROWS],
    "river pairs": [(d, True) for d in DICTS],
    "labelled rows": [(row, 1) for row in ARRAY],
    "lines of JSON": [f'{{"a": {a},\n"b": {b}}}\n' for a, b in ROWS],
    "array": ARRAY,
    "column-major array": np.asfortranarray(ARRAY),
    "array of objects": ARRAY.astype(object),
    "arrays": [ARRAY[:1], ARRAY[1:1], ARRAY[1:]],
    "pandas frames": [pd.DataFrame(DICTS[:2]), pd.DataFrame(DICTS[2:])[["b", "a"]]],
    "pandas rows": [row for _, row in pd.DataFrame(DICTS).iterrows()],
    "frames and dicts": [pl.DataFrame(DICTS[:2]), *DICTS[2:]],
}


@pytest.mark.parametrize("kind", COLLECTIONS)
@pytest.mark.parametrize("wrap", [lambda items: items, iter], ids=["collection", "iterator"])
def test_every_kind_gives_the_same_events(kind, wrap):
    outcome = read_all(wrap(COLLECTIONS[kind]), 4)
    assert (outcome.rows, outcome.positions) == (ROWS, list(range(6)))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_a_frame_is_a_source(make):
    assert read_all(make(DICTS)).rows == ROWS


def test_pandas_index_and_loose_types():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3], dtype="Int64"),
            "mixed": [1.5, "2.5", "3.5"],
            "e": list(np.eye(3)[:, :2]),
            "kind": pd.Categorical(["a", "b", "a"]),
        },
        index=pd.date_range("2024-01-01 01:00", periods=3, tz="Europe/Paris", name="when"),
    )
    outcome = read_all(frame, time="when", key="kind", incomplete="reject")
    assert outcome.rows == [[1, 1.5, 1, 0], [3, 3.5, 0, 0]]
    assert (outcome.times[0], outcome.reasons) == (1704067200, {1: "n is missing"})


def test_datetimes_in_dicts():
    items = [{"v": 1, "t": kind(2024, 1, 1, tzinfo=UTC)} for kind in (datetime, pd.Timestamp)]
    assert read_all(items, time="t").times == [1704067200] * 2


def test_bad_items_are_rejects():
    items = [[1, 2], [1], [3, 4], [1, 2, 3], [5, 6], None, [7, 8], [np.nan, 1], [9, 9]]
    outcome = read_all([*items, np.ones((1, 3)), np.array([[np.inf, 1]]), np.zeros((3, 2))])
    assert outcome.positions == [0, 2, 4, 6, 8, 11, 12, 13]
    assert list(outcome.reasons) == [1, 3, 5, 7, 9, 10]


def test_a_generator_may_reuse_its_item():
    def refilled(item, key):
        for value in range(50):
            item[key] = value
            yield item

    for item, key in ({}, "v"), (np.zeros((1, 1)), (0, 0)):
        assert read_all(refilled(item, key)).rows == [[value] for value in range(50)]


def test_a_stalled_generator_holds_nothing_back():
    released = threading.Event()

    def stalling():
        yield from DICTS[:5]
        released.wait(30)
        yield DICTS[5]

    source, fields = opened(stalling())
    assert infer(source, fields).terms == ("a", "b")
    taken = 0
    while taken < 5:
        taken += len(source.read(1000))
    assert (taken, len(source.read(1000))) == (5, 0)
    released.set()
    assert sum(map(len, iter(lambda: source.read(1000), None))) == 1


def test_no_more_is_pulled_than_is_asked_for():
    numbers = count()
    source, fields = opened({"v": number} for number in numbers)
    infer(source, fields)
    left = 10
    while left:
        left -= len(source.read(left))
    source.close()
    assert next(numbers) == 10


def test_a_generators_error_comes_after_its_items():
    def failing():
        yield from DICTS
        raise KeyError("sensor")

    source, _ = opened(failing())
    sizes = []
    with pytest.raises(KeyError, match="sensor"):
        while True:
            sizes.append(len(source.read(100)))
    assert sum(sizes) == len(DICTS)


def test_a_database_cursor_stays_on_its_thread():
    connection = sqlite3.connect(":memory:")
    assert read_all(connection.execute("values (1, 2), (3, 4)")).rows == [[1, 2], [3, 4]]
    connection.close()


@pytest.mark.parametrize("source", [17, {"a": 1}, None])
def test_what_is_no_source_is_refused(source):
    with pytest.raises(UsageError, match="a source is a path"):
        read_all(source)
