"""JSON as services and pandas export it."""

import json

import pandas as pd
import pytest
from reading import saved
from running import run

from stream_cluster.errors import UsageError
from stream_cluster.formats import streams
from stream_cluster.formats.catalogue import read_messages, settle_format
from stream_cluster.options import Reading

ROWS = [{"name": f'r"]{n}', "ms": n * 7 % 13 + 0.5} for n in range(24)]
FRAME = pd.DataFrame(ROWS)
EXPECTED = [(row["name"], str(row["ms"])) for row in ROWS]


def by_lines(wrap):
    return "".join(json.dumps(wrap(ROWS[at : at + 3])) + "\n" for at in range(0, len(ROWS), 3))


HITS = [{"_id": "a", "_score": 1.5, "_source": row} for row in ROWS]
DOCUMENTS = {
    "CloudTrail": json.dumps({"Records": ROWS}),
    "CloudTrail, files run together": by_lines(lambda rows: {"Records": rows}).replace("\n", ""),
    "Elasticsearch": json.dumps({"took": 3, "hits": {"total": {"value": 24}, "hits": HITS}}),
    "an API's page": json.dumps(
        {"took": 1.5, "links": [{"a": "b"}], "data": {"items": ROWS}}, indent=1
    ),
    "keys with dots": json.dumps({"a.b": {"c": ROWS}, "next": None}),
    "arrays on lines": by_lines(lambda rows: rows) + "[]\n",
    "arrays in an array": json.dumps([ROWS[:5], ROWS[5:]]),
    "wrappers on lines": by_lines(lambda rows: {"batch": 1, "events": rows}),
    "a JSON text sequence": "".join(f"\x1e{json.dumps(row)}\n" for row in ROWS),
    "lists of columns": json.dumps({"units": "ms", "hourly": FRAME.to_dict("list")}),
    **{
        f"pandas by {way}": FRAME.to_json(orient=way)
        for way in ("columns", "index", "split", "table")
    },
}


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_the_records_are_found(tmp_path, kind):
    result = run(saved(tmp_path, DOCUMENTS[kind]), "name,ms", features="ms")
    assert (result.rows, result.rejects) == (EXPECTED, [])


@pytest.mark.parametrize("block", [5, 64])
def test_a_named_place_is_found_across_blocks(tmp_path, monkeypatch, block):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    page = json.dumps(
        {"items": [{"ms": -1}], "x": {"data": {"items": [1]}}, "data": {"items": ROWS}}, indent=1
    )
    assert (
        run(saved(tmp_path, page * 2), "name,ms", features="ms", records="data.items").rows
        == EXPECTED * 2
    )


def test_a_document_may_be_longer_than_a_record(tmp_path):
    rows = [{"ms": n % 2, "note": "x" * 1000} for n in range(6000)]
    result = run(saved(tmp_path, json.dumps({"count": 6000, "rows": rows})))
    assert (len(result.rows), result.centre) == (6000, [pytest.approx(0.5)])


def test_an_ambiguous_document_lists_the_choices(tmp_path):
    path = saved(tmp_path, json.dumps({"train": ROWS[:12], "test": ROWS[12:]}))
    with pytest.raises(UsageError, match=r"--records 'train' \(12 seen\), or --records 'test'"):
        run(path)
    with pytest.raises(UsageError, match=r"nothing at 'tset'.*--records 'test'"):
        run(path, records="tset")
    assert run(path, "name,ms", features="ms", records="test").rows == EXPECTED[12:]


def test_a_large_object_without_records_is_not_one_event(tmp_path):
    with pytest.raises(UsageError, match="one large JSON object"):
        run(saved(tmp_path, json.dumps({f"k{n}": n for n in range(30_000)})))


def test_a_record_with_a_list_inside_stays_a_record(tmp_path):
    path = saved(tmp_path, by_lines(lambda rows: {"shop": "a", "total": 5.5, "items": rows}))
    assert (run(path, "shop").rows, run(path).centre) == ([("a",)] * 8, [5.5])
    assert run(path, "shop,name", records="items").rows == [("a", row["name"]) for row in ROWS]


def test_a_bad_line_among_batches_is_one_reject(tmp_path):
    lines = DOCUMENTS["arrays on lines"].splitlines()
    result = run(
        saved(tmp_path, "\n".join([*lines[:2], lines[2][:-9], *lines[3:]])),
        "name,ms",
        features="ms",
    )
    assert (result.rows, len(result.rejects)) == (EXPECTED[:6] + EXPECTED[9:], 1)


@pytest.mark.parametrize("samples", [{"values": [[10, "1"], [20, "2"]]}, {"value": [10, "1.5"]}])
def test_prometheus_gives_a_record_for_each_sample(tmp_path, samples):
    series = [{"metric": {"job": job}, **samples} for job in "ab"]
    path = saved(
        tmp_path, json.dumps({"status": "success", "data": {"resultType": "x", "result": series}})
    )
    result = run(path, "job", time="time")
    times = [time for time, _ in samples.get("values", [samples.get("value")])]
    assert result[:2] == ([(job,) for job in "ab" for _ in times], times * 2)
    assert result.centre == [1.5]


@pytest.mark.parametrize("collected", [True, False])
def test_a_geojson_feature_has_its_properties_and_its_middle(tmp_path, collected):
    shapes = [
        {"type": "Point", "coordinates": [10.5, 60.5, 3]},
        {"type": "Polygon", "coordinates": [[[1, 2], [2, 2], [2, 5], [1, 2]]]},
        {"type": "LineString", "coordinates": [[178, 1], [-179, 2]]},
        None,
    ]
    features = [{"type": "Feature", "properties": {"kind": "a"}, "geometry": one} for one in shapes]
    whole = json.dumps({"features": features, "type": "FeatureCollection"})
    path = saved(tmp_path, whole if collected else "\n".join(map(json.dumps, features)))
    result = run(path, "kind,longitude,latitude", features="longitude,latitude")
    assert result.rows == [("a", "10.5", "60.5"), ("a", "1.5", "3.5"), ("a", "179.5", "1.5")]
    assert [one["position"] for one in result.rejects] == [3]


def test_a_list_of_numbers_is_a_series(tmp_path):
    numbers = json.dumps([1, 3] * 64)
    assert run(saved(tmp_path, numbers, "a.json")).centre == [pytest.approx(2)]
    assert run(saved(tmp_path, numbers, "a.jsonl")).centre == [1, 3] * 64


def test_a_message_may_hold_several_records():
    values = [json.dumps(ROWS[:3], indent=1).encode(), b"[]", b"oops", json.dumps(ROWS[3]).encode()]
    records, counts = read_messages(values, settle_format(values, Reading()))
    assert counts.tolist() == [3, 1, 1, 1]
    assert records.parsed(range(6)) == [*ROWS[:3], {}, None, ROWS[3]]


@pytest.mark.parametrize("depth", [300, 1000, 1023, 1024, 5000])
def test_deep_nesting_stops_nothing(tmp_path, depth):
    deep = "[" * depth + "]" * depth
    lines = [f'{{"x": {n % 3}}}' for n in range(600)]
    lines += [f'{{"x": 900, "y": {deep}}}', f'{{"x": {deep}}}', f"[1, {deep}]", '{"x": 1}']
    flagged = tmp_path / "flagged.jsonl"
    result = run(saved(tmp_path, "\n".join(lines)), anomalies=flagged)
    assert (result.positions[-1], len(result.positions) + len(result.rejects)) == (603, 604)
    assert ('"position":600' in flagged.read_text()) == (depth < 1024)


def test_deep_objects_from_python_stop_nothing():
    deep = []
    for _ in range(3000):
        deep = [deep]
    assert run([{"x": 1, "y": deep}, {"x": deep}, {"x": 3}], features="x").centre == [2]
