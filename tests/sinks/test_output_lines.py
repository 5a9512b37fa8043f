"""How lines are spelled."""

import csv
import json
import os
import tty
from contextlib import closing

import polars as pl
import pytest

from stream_cluster.sinks import Objects, Table, make_sink


def parsed(lines):
    return [json.loads(line) for line in lines.encode(csv=False, first=True).splitlines()]


@pytest.mark.parametrize("lists", [[None, ["a", 'b"}'], None], [None, None, None]])
@pytest.mark.parametrize("copied", [{}, {"host": ['"a"', "null", "1"]}])
def test_a_sparse_column_is_left_out_of_json_but_not_of_csv(lists, copied):
    missing = pl.Series("missing", lists, pl.List(pl.String))
    table = Table(pl.DataFrame({"position": [0, 1, 2]}), pl.DataFrame(copied), missing)
    assert parsed(table) == [
        {"position": row}
        | {name: json.loads(cells[row]) for name, cells in copied.items()}
        | ({"missing": names} if names else {})
        for row, names in enumerate(lists)
    ]
    rows = csv.DictReader(table.encode(csv=True, first=True).decode().splitlines())
    assert [json.loads(row["missing"] or "null") for row in rows] == lists


@pytest.mark.parametrize("depth", [300, 5000])
def test_no_record_stops_a_write(depth):
    deep = 1
    for level in range(depth):
        deep = {"a": deep} if level % 2 else [deep]
    lines = Objects([{"record": {"deep": deep, "huge": 10**30, "half": "\ud800", 5: 1.5}}])
    record = parsed(lines)[0]["record"]
    assert "nested too deeply" in str(record.pop("deep"))
    assert record == {"huge": 10**30, "half": "\\ud800", "5": 1.5}
    assert b"nested too deeply" in lines.encode(csv=True, first=True)


def test_json_on_a_terminal_cannot_drive_it():
    row = {"name\u202e": "é日本\x1b[2J\x7f\x9b\u2066\u2028\u200b\U000e0041"}
    screen, terminal = os.openpty()
    tty.setraw(terminal)
    with closing(make_sink(os.ttyname(terminal), overwrite=False)) as sink:
        sink.open(replaying=False)
        sink.write(Objects([row]))
    with os.fdopen(screen) as reader, os.fdopen(terminal):
        shown = reader.readline()
    assert shown.strip().isprintable()
    assert "é日本" in shown
    assert json.loads(shown) == row
