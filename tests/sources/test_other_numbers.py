"""The numbers in fields that nobody asked for, against those of each whole record."""

import json
import random

import numpy as np
import polars as pl
import pytest
from reading import opened, saved

from stream_cluster.formats.combined import Concatenated
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.names import leaves

NAMES = ["a", "b", "a.b", "", "é", 'q"x', "back\\", "{", "long" * 30, "\U0001f600"]
TEXTS = ["", "x", '":1,"y":2', "}", "[", "\\", "1 apple", "10.0.0.1", "2027-01-04T10:00:00Z"]


def any_value(chance, depth):
    kind = chance.randrange(7 if depth < 4 else 5)
    if kind == 5:
        return [any_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    if kind == 6:
        return any_object(chance, depth + 1)
    numbers = [chance.randint(-99, 99), chance.gauss(0, 1e-7), str(chance.randint(0, 9))]
    return [*numbers, chance.choice(TEXTS), chance.choice([None, True, float("nan")])][kind]


def any_object(chance, depth=0):
    return {name: any_value(chance, depth) for name in chance.sample(NAMES, chance.randrange(5))}


def numbers_of(records, known):
    return [
        (row, name, float(value))
        for row, record in enumerate(records)
        for name, value in leaves(record)
        if name not in known
        and (value.isdecimal() if isinstance(value, str) else type(value) in (int, float))
        and float(value) == float(value)
    ]


@pytest.mark.parametrize(
    "style", [{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 1}]
)
def test_json_of_any_shape(style):
    chance = random.Random(1)
    records = [any_object(chance) for _ in range(600)]
    lines = JsonRecords.of([json.dumps(record, **style).encode() for record in records])
    known = {"a", "é", "a.b", "b.back\\"}
    assert lines.other_numbers(known).rows() == numbers_of(records, known)


def test_a_broken_line_of_json_spoils_no_other():
    chance, whole = random.Random(2), b'{"a":{"b":1,"c":["]",2]},"d":"3"}'
    broken = [whole[:stop] for stop in range(len(whole))] + [b'{"a":' * 500, b'{"\\']
    broken += [
        bytes(chance.choices(b'{}[]",:\\1-a\xff', k=30)).join([b"{", b""]) for _ in range(300)
    ]
    lines = JsonRecords.of([line for one in broken for line in (one, whole)])
    found = lines.other_numbers(()).filter(pl.col("row") % 2 == 1)
    assert found.drop("row").rows() == [("a.b", 1), ("d", 3)] * len(broken)


def test_ever_new_names():
    records = [{f"own{row}_{at}": at for at in range(10)} for row in range(2000)]
    lines = JsonRecords.of([json.dumps(record).encode() for record in records])
    assert lines.other_numbers(()).rows() == numbers_of(records, ())


RECORDS = [
    {"v": 1, "note": "a b=2"},
    {"v": 2, "note": "c", "x": -2.5},
    {"v": 3, "x": 4, "y": 5},
    {"v": 4, "note": "d"},
]
LOGFMT = 'v=1 note="a b=2"\nv=2 note=c x=-2.5\nv=3 x=4 y="5"\nv=4 note=d\n'
DOCKER = "".join(
    json.dumps(
        {"log": f"{json.dumps(record)}\n", "stream": "stdout", "time": "2027-01-04T10:00:00Z"}
    )
    + "\n"
    for record in RECORDS
)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (RECORDS, {}),
        (pl.DataFrame(RECORDS), {}),
        (pl.DataFrame(RECORDS).write_csv(), {}),
        (LOGFMT, {}),
        (DOCKER, {}),
        ("1\n2 x-2.5\n3 x4 y5\n4\n", {"pattern": r"(?P<v>\d)( x(?P<x>\S+))?( y(?P<y>\S+))?"}),
    ],
    ids=["dicts", "frame", "csv", "logfmt", "docker", "pattern"],
)
def test_each_kind_of_records(tmp_path, source, options):
    source = saved(tmp_path, source) if isinstance(source, str) else source
    records = opened(source, **options)[0].read(100)
    assert records.other_numbers({"v"}).rows() == numbers_of(RECORDS, {"v"})
    assert records.slice(2, 4).other_numbers({"v", "x"}).rows() == [(0, "y", 5)]
    assert records.other_numbers({"v", "x", "y"}).is_empty()


def test_batches_that_are_joined_in_another_order():
    parts = [
        JsonRecords.of([json.dumps(one).encode() for one in RECORDS[at:][:2]]) for at in (0, 2)
    ]
    order = [2, 0, 1, 2]
    found = Concatenated(parts, np.array(order)).other_numbers({"note"})
    assert found.rows() == numbers_of([RECORDS[row] for row in order], {"note"})
