"""JSON Lines, JSON arrays and Parquet."""

import gzip
import io
import json
from datetime import datetime

import polars as pl
import pytest
from reading import read_all, saved

from stream_cluster.errors import UsageError

RECORDS = [
    {"x": 1.5, "at": {"y": 20}, "note": 'a "b], {\\'},
    {"x": 2, "at": {"y": 7.25}, "note": "é"},
    {"x": -3, "at": {"y": 0}, "note": None},
]
ROWS = [[1.5, 20], [2, 7.25], [-3, 0]]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


SPELLINGS = {
    "lines": LINES,
    "CRLF, blank lines and a byte-order mark": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "indented lines": "  " + LINES.replace("\n", " \n\t"),
    "commas after lines": LINES.replace("\n", ",\n"),
    "array": json.dumps(RECORDS),
    "pretty array": json.dumps(RECORDS, indent=2),
    "an array a line": "".join(json.dumps([record]) + "\n" for record in RECORDS),
    "pretty objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "numbers as strings": LINES.replace("1.5", '"1.5"').replace("7.25", '" 7,25"'),
    "dots in keys": LINES.replace('"at": {"y": 20}', '"at.y": 20'),
    "NaN in another field": LINES.replace("null", "NaN"),
    "parquet": parquet(pl.DataFrame(RECORDS)),
    "gzipped parquet": gzip.compress(parquet(pl.DataFrame(RECORDS))),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("features", ["X, at.Y", ()])
def test_every_spelling_gives_the_same_events(tmp_path, spelling, features):
    outcome = read_all(saved(tmp_path, SPELLINGS[spelling]), features=features)
    assert (outcome.rows, outcome.positions, outcome.rejects) == (ROWS, [0, 1, 2], [])


@pytest.mark.parametrize("text", ["[1, 2]\n[3, 4]\n[5, 6, 7]\n", "[[1, 2], [3, 4], [5, 6, 7]]"])
def test_rows_without_names(tmp_path, text):
    outcome = read_all(saved(tmp_path, text))
    assert (outcome.rows, list(outcome.reasons)) == ([[1, 2], [3, 4]], [2])


def test_bad_lines_are_set_aside_with_reason_and_text(tmp_path):
    bad = {
        '{"x": 1': "not valid JSON",
        '{"x": tru}': "not valid JSON",
        '{"x": 1}{"x": 2}': "not valid JSON",
        '{"x": 1e999}': "not valid JSON",
        '{"x": 1, "y": ' + "[" * 5000 + "]" * 5000 + "}": "not valid JSON",
        "17": "not a JSON object",
        '{"y": 1}': "x is missing",
        '{"x": NaN}': "x is missing",
        '{"x": "abc"}': "x is not a number: 'abc'",
        '{"x": [1]}': "x is not a number: [1]",
    }
    text = "".join(f'{{"x": 5}}\n{{"x": 6}}\n{line}\n' for line in bad)
    outcome = read_all(saved(tmp_path, text), features="x")
    assert outcome.rows == [[5], [6]] * len(bad)
    assert [line for _, _, line in outcome.rejects] == list(bad)
    for _, reason, line in outcome.rejects:
        assert reason.startswith(bad[line])


def test_an_array_field_is_an_embedding(tmp_path):
    values = [[1, 2], ["3", 4], [5, 6], [7, 8], [1, 2, 3], [1, None]]
    text = "".join(json.dumps({"e": value, "w": 9}) + "\n" for value in values)
    outcome = read_all(saved(tmp_path, text), features="e,w")
    assert outcome.schema.terms == ("e", "w")
    assert outcome.rows == [[1, 2, 9], [3, 4, 9], [5, 6, 9], [7, 8, 9]]
    assert list(outcome.reasons) == [4, 5]


def test_an_object_may_be_kept_whole_and_used_in_part(tmp_path):
    outcome = read_all(saved(tmp_path, LINES), features="at.y,x", keep="at,x,note")
    assert outcome.rows == [row[::-1] for row in ROWS]
    assert [{k: json.loads(v) for k, v in row.items()} for row in outcome.copied] == RECORDS


def test_an_unclosed_array_keeps_its_whole_elements(tmp_path, caplog):
    outcome = read_all(saved(tmp_path, json.dumps(RECORDS)[:-9]))
    assert (outcome.rows, list(outcome.reasons)) == (ROWS[:2], [2])
    assert "not closed" in caplog.text


def test_parquet_types(tmp_path):
    frame = pl.DataFrame(
        {
            "when": [datetime(2024, 1, 1), datetime(2024, 1, 2)],
            "small": pl.Series([5, 3], dtype=pl.Int8),
            "price": pl.Series(["1.25", "2.50"]).cast(pl.Decimal(5, 2)),
            "e": pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Float32, 2)),
            "kind": pl.Series(["a", "b"], dtype=pl.Categorical),
            "blob": [b"\xff", b"\0"],
        }
    )
    outcome = read_all(saved(tmp_path, parquet(frame)), time="when", key="kind")
    assert outcome.rows == [[5, 1.25, 1, 2], [3, 2.5, 3, 4]]
    assert outcome.times == [1704067200, 1704153600]


def test_damaged_parquet_is_a_clear_error(tmp_path):
    with pytest.raises(UsageError, match="not a readable Parquet file"):
        read_all(saved(tmp_path, SPELLINGS["parquet"][:-20]))
