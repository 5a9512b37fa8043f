import json
import logging

import numpy as np
import pytest
from reading import infer, opened, read_all, saved

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.errors import UsageError
from stream_cluster.options.fields import Fields
from stream_cluster.options.reading import Reading
from stream_cluster.schema import Decoder, Schema


def log(count=200):
    rng = np.random.default_rng(0)
    return [
        {
            "n": i + 1,
            "stamp": 1_700_000_000_000 + 37 * i,
            "userId": int(rng.integers(10**9)),
            "host": f"web-{i % 3}",
            "shard": i % 3,
            "ok": i % 2 == 0,
            "response_time": rng.normal(50, 5),
            "size": int(rng.normal(9000, 900)),
            "retry": 1.5 if i % 4 == 0 else None,
        }
        for i in range(count)
    ]


def test_only_measurements_become_features(caplog):
    caplog.set_level(logging.INFO)
    assert read_all(log(), key="shard").schema.terms == ("response_time", "size")
    for reason in ("n (a row counter)", "stamp (a timestamp)", "userId (an id)", "retry (often"):
        assert reason in caplog.text
    assert read_all(log(), ignore="SIZE").schema.terms == ("shard", "response_time")


def test_a_lone_counter_is_still_a_feature():
    assert read_all([{"v": i} for i in range(10)]).schema.terms == ("v",)


def test_a_kept_field_is_a_feature_only_if_named_or_alone():
    def features(records, **options):
        return read_all(records, **options).schema.terms

    assert features(log(), keep="Shard") == ("response_time", "size")
    assert features(iter([{"v": 1.5, "tags": {"kind": 2}}]), keep="tags") == ("v",)
    assert features(np.eye(3), keep="x2") == ("x0", "x1")
    assert features(log(), keep="shard", features="shard,size") == ("shard", "size")
    assert features(log(), keep="size,n", ignore="shard,response_time,retry") == ("size",)


def test_an_unknown_field_lists_the_others_and_the_nearest():
    with pytest.raises(UsageError, match=r"no field 'sise' \(did you mean 'size'\?\).*host, shard"):
        read_all(log(), features="sise")


def test_a_rare_field_is_found():
    records = [*log(2000), {"size": 1, "alarm": "fire"}]
    assert read_all(records, features="size", keep="Alarm").copied[-1] == {"alarm": '"fire"'}


def test_mostly_bad_records_stop_the_run_with_the_cause():
    with pytest.raises(UsageError, match=r"150 of the first 200 .* position 1: retry is missing"):
        read_all(log(), features="retry")
    with pytest.raises(UsageError, match="no numeric field"):
        read_all([{"host": "a"}])


def test_where_selects_by_any_value_of_every_field():
    outcome = read_all(log(12), features="size", where=["shard=1.0", "shard=2", "OK=True"])
    assert (outcome.positions, outcome.filtered) == ([2, 4, 8, 10], 8)
    assert read_all(log(12), where={"host": "web-0"}).positions == [0, 3, 6, 9]


def test_a_where_that_matches_nothing_says_what_there_is(caplog):
    assert read_all(log(12), where="host=web-9").filtered == 12
    assert "web-0, web-1, web-2" in caplog.text


def test_a_live_source_begins_with_its_first_usable_record():
    records = [{"note": "starting"}, {"id": 1, "a": 1.5}, {"id": 2, "a": 2.5, "b": 3}]
    outcome = read_all(iter(records))
    assert (outcome.schema.terms, outcome.rows[1:]) == (("a",), [[1.5], [2.5]])
    with pytest.raises(UsageError, match="no field 'c'"):
        read_all(iter(records), features="c")


def test_copied_fields_keep_their_type(tmp_path):
    path = saved(tmp_path, 'v,n,zip\n1,7,007\n2,8.5,"a""b"\n3,,12\n')
    copied = read_all(path, features="v", keep="n,zip").copied
    values = [[json.loads(cell) for cell in row.values()] for row in copied]
    assert values == [[7, "007"], [8.5, 'a"b'], [None, "12"]]


def test_a_delete_event_needs_an_entity_but_no_features():
    records = [{"car": 1, "x": 2.5, "op": "set"}, {"car": 1, "op": "gone"}, {"op": "gone"}]
    source, fields = opened(records)
    decoder = Decoder(infer(source, fields, entity="car", delete_when="op=gone"))
    events, rejects, _ = decoder.decode(source.read(10))
    assert (events.entities.to_list(), events.deletes.tolist()) == (["1", "1"], [False, True])
    assert [reject.reason for reject in rejects] == ["car is missing"]


def test_a_schema_survives_json():
    chosen = read_all(log(), time="stamp", where="shard=1", scale="robust").schema
    assert Schema.from_json(json.loads(json.dumps(chosen.to_json()))) == chosen


@pytest.mark.parametrize(
    ("group", "options"),
    [
        (Fields, {"where": "host"}),
        (Fields, {"scale": "log"}),
        (Fields, {"time_format": "ms"}),
        (Reading, {"separator": "::"}),
        (Reading, {"encoding": "klingon"}),
        (Reading, {"batch_size": 0}),
        (Reading, {"sort": True, "follow": True}),
    ],
)
def test_a_wrong_option_is_named(group, options):
    with pytest.raises(UsageError, match="--" + next(iter(options)).replace("_", "-")):
        group(**options)


@pytest.mark.parametrize("reading", [-5000, -200, -40])
def test_a_recurring_real_reading_is_no_marker(reading):
    values = [reading if n % 50 == 49 else 50 + n % 13 / 10 for n in range(2000)]
    outcome = read_all([{"v": value} for value in values])
    assert (outcome.rows, outcome.rejects) == ([[value] for value in values], [])


def test_a_marker_that_fields_share_holds_for_one_that_shows_it_later():
    rows = [{"a": n * 5 % 17, "b": n * 5 % 19, "c": 900 + n * 5 % 23} for n in range(12_000)]
    for row in rows[::2]:
        row["a"] = -200  # so often that it is left out
    for row in rows[::20]:
        row["b"] = -200
    rows[11_001]["c"] = -200
    assert read_all(rows, incomplete="reject").reasons[11_001] == "c is missing (-200)"


@pytest.mark.parametrize(
    ("marker", "shown_by", "features"),
    [(-200, "ab", "a,b,c"), (-200, "ab", "a,c"), (-200, "ab", "c"), (-999, "a", "a,c")],
)
def test_a_live_source_knows_a_marker_that_other_fields_have_shown(
    tmp_path, marker, shown_by, features
):
    rows = [{"a": n * 5 % 17, "b": n * 5 % 19, "c": 900 + n * 5 % 23} for n in range(600)]
    for row in rows[10::20]:
        row |= dict.fromkeys(shown_by, marker)
    rows[555]["c"] = marker
    rejects = tmp_path / "rejects.jsonl"
    options = {"features": features, "incomplete": "reject", "rejects": rejects}
    Engine(OnlineKMeans(1), **options).run(iter(rows))
    assert f"c is missing ({marker})" in rejects.read_text()
