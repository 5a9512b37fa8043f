"""What a run chooses unasked, and that no such choice costs a record."""

import json
import logging
import random

import numpy as np
import pytest
from reading import read_all, saved

from stream_cluster import (
    Detector,
    Engine,
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    OnlineKMeans,
    Patterns,
    Topics,
)
from stream_cluster.errors import UsageError

MESSAGES = ["user {} signed in", "request {} served", "cache miss for item {}"]
MODELS = {
    "kmeans": lambda: OnlineKMeans(2),
    "dbscan": lambda: IncrementalDBSCAN(0.5, window=200),
    "hdbscan": lambda: IncrementalHDBSCAN(window=200),
    "watch": Detector,
    "patterns": Patterns,
    "topics": Topics,
}


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def log_records(count, **more):
    rng = random.Random(0)
    return [
        {"time": 1_700_000_000 + n, "msg": MESSAGES[n % 3].format(rng.randrange(999))}
        | {name: value for name, make in more.items() if (value := make(n, rng)) is not None}
        for n in range(count)
    ]


def points(count, names="xyz"):
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 0.1, (count, len(names))) + 5 * (np.arange(count) % 2)[:, None]
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]


def terms(records, **options):
    return read_all(records, **options).schema.terms


@pytest.mark.parametrize("field", ["user", "userName", "created_by.login", "last_name"])
def test_a_new_name_is_no_news_unless_its_field_is_asked_for(field):
    names = [f"{'abcde'[n % 5]}{'x' * (n // 700)}" for n in range(2000)]
    records = [{field: name, "ms": 50 + n % 7} for n, name in enumerate(names)]
    assert not Engine(Detector()).run(records).anomalies
    assert Engine(Detector(), features=[field]).run(records).anomalies


@pytest.mark.parametrize("is_live", [True, slow(False)])
@pytest.mark.parametrize("command", ["kmeans", "dbscan", *map(slow, list(MODELS)[2:])])
def test_odd_records_after_the_sample_all_get_a_verdict(command, is_live):
    count = 520 if is_live else 10_020
    records = [a | b for a, b in zip(log_records(count), points(count), strict=True)]
    records[0].pop("time")
    odd = [{"x": "A17"}, {"x": None, "y": None}, {"time": "soon"}, {"time": None}, {"msg": None}]
    records += [records[-1] | change for change in odd] + [{"other": "kind"}, {}]
    engine = Engine(MODELS[command]())
    verdicts = list(engine.stream(iter(records) if is_live else records))
    assert [verdict.position for verdict in verdicts] == list(range(len(records)))
    assert (engine.reports.overall().events, engine.reports.tally.rejected) == (len(records), 0)


@pytest.mark.parametrize("batch_size", [7, 1000])
@pytest.mark.parametrize("key", [None, slow("host")])
@pytest.mark.parametrize("command", ["kmeans", "dbscan"])
def test_a_record_without_any_feature_is_in_no_cluster_and_moves_none(command, key, batch_size):
    clean = [point | {"host": "ab"[n // 2 % 2]} for n, point in enumerate(points(240))]
    mixed = [
        one for n, own in enumerate(clean) for one in [own, {"host": "a"}][: 1 + (n % 20 == 0)]
    ]
    found, expected = (
        list(Engine(MODELS[command](), key=key, batch_size=batch_size).stream(records))
        for records in (mixed, clean)
    )
    clusters = [one.cluster for one, record in zip(found, mixed, strict=True) if "x" in record]
    assert clusters == [one.cluster for one in expected]
    others = {one.cluster for one, record in zip(found, mixed, strict=True) if "x" not in record}
    assert others == {-1}


def test_half_of_a_flat_point_is_not_filled_in_for_a_density_model(caplog):
    caplog.set_level(logging.INFO)
    records, model = points(200, "xy"), IncrementalDBSCAN(0.5)
    for record in records[::20]:
        record["y"] = None
    assert Engine(model).run(records).rejected == 0
    assert len(model.points().X) == 190 and "Missing or unreadable values" in caplog.text


def test_a_stream_that_loses_its_features_is_warned_of(caplog):
    Engine(OnlineKMeans(2)).run(iter([*points(1000), *[{"renamed": 1.5}] * 1000]))
    assert "MOST RECORDS LACK THE FEATURES: x, y, z" in caplog.text


def test_what_the_user_names_is_still_required_and_garbage_is_still_rejected():
    records = [*points(50), {"x": "A17", "y": 1.5, "z": 1.5}, {"x": "a", "y": "b", "z": "c"}]
    assert list(read_all(records).reasons) == [51]
    assert list(read_all(records, ignore="z").reasons) == [50, 51]  # half a point is none
    assert list(read_all(records, features="x,y,z").reasons) == [50, 51]
    assert list(read_all(records, incomplete="reject").reasons) == [50, 51]


def test_a_number_that_few_records_have_gives_way_to_the_message():
    records = log_records(300, ms=lambda n, rng: None if n % 9 else rng.random())
    assert terms(records) == ("words(msg)",)


def test_an_audit_trail_is_clustered_by_what_was_done(tmp_path):
    for part in range(2):
        trail = [
            {"eventVersion": "1.08", "eventName": ["Get", "Put", "List"][n % 3]}
            | ({"extra": {"bytes": 7 * n}} if n % 11 == 0 else {})
            | ({"errorMessage": f"no such key {n}"} if n % 13 == 0 else {})
            for n in range(150)
        ]
        saved(tmp_path, json.dumps({"Records": trail}), f"{part}.json")
    report = Engine(OnlineKMeans(3)).run(tmp_path)
    assert ([cluster.size for cluster in report.clusters], report.rejected) == ([100] * 3, 0)
    assert terms(tmp_path, request={"needs": Patterns.needs}) == ("words(eventName)",)


def test_a_category_tells_apart_the_records_that_lack_the_measurements(caplog):
    records = [
        one | {"kind": "fix"} if n % 3 else {"kind": "ping"} for n, one in enumerate(points(90))
    ]
    assert terms(records) == ("x", "y", "z", "category(kind)")
    report = Engine(IncrementalDBSCAN(0.5), ignore="y,z").run(records * 3)
    assert sum(cluster.size for cluster in report.clusters) == 270
    assert "differs widely" not in caplog.text


def test_a_few_columns_of_numbers_are_no_embedding():
    with pytest.raises(UsageError, match="there is no text among x, y, z"):
        Engine(Topics()).run(points(20))


@pytest.mark.parametrize("name", ["line", "lineno", "txid", "v", "src.at_row", "shard"])
def test_a_whole_number_beside_a_message_is_not_what_a_log_is_about(name):
    assert terms(log_records(200, **{name: lambda n, rng: rng.randrange(900)})) == ("words(msg)",)


def test_one_measurement_joins_the_message_and_two_stand_alone():
    took, size = (lambda n, rng: rng.randrange(900),) * 2
    assert terms(log_records(200, took_ms=took)) == ("words(msg)", "took_ms")
    assert terms(log_records(200, took_ms=took, bytes=size)) == ("took_ms", "bytes")


def test_an_access_log_is_clustered_by_its_kinds_of_request(tmp_path):
    rng, kinds = random.Random(0), [("/blog/post", 200), ("/img/logo.png", 200), ("/admin", 403)]
    lines = [
        f'10.0.0.1 - - [02/Jan/2026:03:04:{n % 60:02} +0000] "GET {kinds[n % 3][0]} HTTP/1.1" '
        f"{kinds[n % 3][1]} {rng.randrange(900, 1100) * (1 + 50 * (n % 3))}\n"
        for n in range(300)
    ]
    engine = Engine(OnlineKMeans(3))
    descriptions = [one.description for one in engine.run(saved(tmp_path, "".join(lines))).clusters]
    for word in ("blog", "logo", "admin"):
        assert sum(word in description for description in descriptions) == 1


@pytest.mark.parametrize("name", ["code", "ref"])
def test_a_code_that_is_mostly_digits_is_left_out(name):
    rng = random.Random(0)
    codes = [f"{rng.randrange(10**7, 10**8)}" if n % 10 else f"6000{n}ab" for n in range(200)]
    records = [point | {name: code} for point, code in zip(points(200), codes, strict=True)]
    assert terms(records) == ("x", "y", "z")


def test_a_gauge_that_sometimes_gives_a_word_stays():
    records = [
        one | {"rpm": 900 + n * 7 % 50 if n % 20 else "E01"} for n, one in enumerate(points(200))
    ]
    assert (terms(records), read_all(records).rejects) == (("x", "y", "z", "rpm"), [])


def test_an_embedding_is_described_by_its_text():
    vectors = np.eye(40)[np.arange(90) % 3] + 0.01
    records = [a | {"vector": b} for a, b in zip(log_records(90), vectors.tolist(), strict=True)]
    descriptions = [one.description for one in Engine(OnlineKMeans(3)).run(records).clusters]
    assert sum("cache miss" in description for description in descriptions) == 1


def test_watch_may_ignore_a_field_that_has_yet_to_come(caplog):
    outcome = read_all(points(20), ignore="later", request={"needs": Detector.needs})
    assert outcome.schema.is_unwatched("later") and "has a field 'later'" in caplog.text
