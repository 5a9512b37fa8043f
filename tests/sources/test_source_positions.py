"""One resume contract, over every source that can be rewound."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
import zstandard
from reading import drain, infer, opened, read_all, saved

from stream_cluster.errors import UsageError

RECORDS = [{"t": i - 3 * (i == 5), "v": i * 1.5} for i in range(12)]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def table(records):
    return "t,v\n" + "".join(f"{record['t']},{record['v']}\n" for record in records)


def parquet(folder, records):
    pl.DataFrame(records).write_parquet(folder / "input")
    return folder / "input"


def several(folder, records):
    parts = [table(records[:3]), "", lines(records[3:6]), table(records[6:])]
    return [saved(folder, part, f"part{i}") for i, part in enumerate(parts)]


SOURCES = {
    "csv": lambda folder, records: saved(folder, table(records)),
    "no final newline": lambda folder, records: saved(
        folder, table(records).replace("\n", "\r\n").rstrip()
    ),
    "json lines": lambda folder, records: saved(folder, lines(records)),
    "json array": lambda folder, records: saved(folder, json.dumps(records, indent=1)),
    "gzip": lambda folder, records: saved(folder, gzip.compress(lines(records))),
    "zstd": lambda folder, records: saved(folder, zstandard.compress(table(records).encode())),
    "parquet": parquet,
    "several files": several,
    "list": lambda folder, records: records,
    "frame": lambda folder, records: pl.DataFrame(records),
}
every_source = pytest.mark.parametrize("kind", SOURCES)
sorted_or_not = pytest.mark.parametrize("sort", [False, True])


def position_after(source, count, batch_size=5):
    while count:
        count -= len(source.read(min(count, batch_size)))
    return json.loads(json.dumps(source.position()))


def resume(source, position, chosen, **options):
    source, _ = opened(source, **options)
    source.seek(position)
    assert source.position() == position
    return drain(source, chosen)


@pytest.mark.quick_cases(5)
@every_source
@sorted_or_not
def test_resume_at_every_position(tmp_path, kind, sort):
    source, options = SOURCES[kind](tmp_path, RECORDS), {"time": "t", "sort": sort}
    whole = read_all(source, **options)
    for count in range(len(RECORDS) + 1):
        position = position_after(opened(source, **options)[0], count)
        assert position == position_after(opened(source, **options)[0], count, batch_size=1)
        rest = resume(source, position, whole.schema, **options)
        assert (rest.positions, rest.rows) == (whole.positions[count:], whole.rows[count:])


@every_source
@sorted_or_not
def test_a_grown_input_gives_only_its_new_part(tmp_path, kind, sort):
    options = {"time": "t", "sort": sort}
    source, fields = opened(SOURCES[kind](tmp_path, RECORDS[:9]), **options)
    chosen = infer(source, fields)
    position = position_after(source, 9)
    assert source.progress().fraction == 1
    assert (source.read(5), source.position()) == (None, position)
    rest = resume(SOURCES[kind](tmp_path, RECORDS), position, chosen, **options)
    assert (rest.positions, rest.rows) == ([9, 10, 11], [[13.5], [15], [16.5]])


@every_source
@pytest.mark.parametrize("other", [RECORDS[:7], [*RECORDS[:4], {"t": 4, "v": 7.0}, *RECORDS[5:]]])
def test_another_input_is_refused(tmp_path, kind, other):
    position = position_after(opened(SOURCES[kind](tmp_path, RECORDS))[0], 9)
    source, _ = opened(SOURCES[kind](tmp_path, other))
    with pytest.raises(UsageError, match="no longer the input"):
        source.seek(position)


@every_source
def test_a_second_pass(tmp_path, kind):
    source, fields = opened(SOURCES[kind](tmp_path, RECORDS), time="t")
    start, chosen = source.position(), infer(source, fields)
    position_after(source, 12)
    source.seek(start)
    assert drain(source, chosen).positions == list(range(12))


def test_an_array_resumes():
    array = np.arange(20.0).reshape(10, 2)
    position = position_after(opened(array[:6])[0], 6)
    assert resume(array, position, read_all(array).schema).rows == array[6:].tolist()
    with pytest.raises(UsageError, match="no longer the input"):
        opened(array + 1)[0].seek(position)


def test_swapped_column_names_are_another_input(tmp_path):
    position = position_after(opened(saved(tmp_path, "x,y\n1,2\n"))[0], 1)
    with pytest.raises(UsageError, match="no longer the input"):
        opened(saved(tmp_path, "y,x\n1,2\n"))[0].seek(position)


@pytest.mark.parametrize("folder", [".", "day=1"])
@pytest.mark.parametrize(
    ("start", "growth"),
    [
        ('{"x":1,"y":2}\n{"x":3,"y', '":45}\n{"x":6,"y":7}\n'),
        ("x,y\n1,2\n3,", "45\n6,7\n"),
        ("x,y\n1,2\n3,4", "5\n6,7\n"),
        ("x=1 y=2\nx=3 y=4", "5\nx=6 y=7\n"),
        ("#Fields: x y\n1 2\n3 4", "5\n6 7\n"),
    ],
)
def test_a_half_written_line_is_read_again_in_full(tmp_path, caplog, folder, start, growth):
    (tmp_path / folder).mkdir(exist_ok=True)
    saved(tmp_path / folder, start)
    source, fields = opened(tmp_path, features="x,y")
    chosen = infer(source, fields)
    position = position_after(source, 2)
    saved(tmp_path / folder, start + growth)
    rest = resume(tmp_path, position, chosen)
    assert (rest.positions, rest.rows) == ([1, 2], [[3, 45], [6, 7]])
    assert "half written" in caplog.text


@pytest.mark.parametrize("ending", ["\n", "\r\n", " \n"])
def test_a_line_that_only_lacked_its_end_is_not_read_again(tmp_path, ending):
    source, fields = opened(saved(tmp_path, "x,y\n1,2\n3,4"))
    chosen = infer(source, fields)
    position = position_after(source, 2)
    assert resume(saved(tmp_path, f"x,y\n1,2\n3,4{ending}6,7\n"), position, chosen).rows == [[6, 7]]


def test_a_generator_skips_nothing_and_carries_on_the_numbering():
    position = position_after(opened(iter(RECORDS))[0], 4)
    source, fields = opened(iter(RECORDS[:2]))
    source.seek(position)
    assert drain(source, infer(source, fields)).positions == [4, 5]


def test_sorting_keeps_positions_and_the_order_of_equal_times(tmp_path):
    path = saved(tmp_path, "t,v\n30,1\nsoon,2\n10,3\n30,4\n20,5\n")
    outcome = read_all(path, time="t", sort=True)
    assert (outcome.positions, outcome.times) == ([2, 4, 0, 3], [10, 20, 30, 30])
    assert outcome.rejects == [(1, "t is not a time: 'soon'", "soon,2")]
