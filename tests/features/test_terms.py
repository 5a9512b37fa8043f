"""The terms of `--features`, conditions, and keys of several fields."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans, snapshot
from stream_cluster.errors import UsageError

TEMPLATES = [
    "accepted connection from 10.0.{}.{} on port 443",
    "disk /dev/sd{} is nearly full: {} bytes left",
    "user {} failed to log in after {} attempts",
    "cache eviction removed {} entries in {} ms",
]


def seen_by_model(rows, **options):
    """The readings of each event, as DBSCAN stores them."""
    model = IncrementalDBSCAN(1e-9)
    Engine(model, **options).run(rows)
    return model.points().X


def labels(model, rows, **options):
    return [verdict.cluster for verdict in Engine(model, **options).stream(rows)]


def test_log_parts_orders_of_magnitude_and_reports_plain_units():
    random, sizes = np.random.default_rng(0), np.tile([0, -1e3, 1e3, 1e5, 1e7], 200)
    frame = pl.DataFrame({"bytes": sizes * random.lognormal(0, 0.3, 1000)})
    model = OnlineKMeans(5)
    found = labels(model, frame, features="log(bytes)", two_pass=True)
    assert adjusted_rand_score(sizes.astype(str), found) == 1
    assert sorted(model.centers_[:, 0]) == pytest.approx([-1e3, 0, 1e3, 1e5, 1e7], rel=0.1)


@pytest.mark.parametrize("batch_size", [3, 100])
def test_a_rate_is_per_second_for_each_key_and_a_reset_is_no_jump(batch_size):
    rows = [
        {
            "t": 1.7e9 + 10 * i,
            "host": host,
            "total": (5000 + speed * i) if i < 20 else speed * (i - 19),
        }
        for i in range(40)
        for host, speed in (("a", 30), ("b", 700))
    ]
    options = {"features": "rate(total)", "key": "host", "batch_size": batch_size}
    for time, rates in (("t", [3, 70]), (None, [30, 700])):
        engine = Engine(OnlineKMeans(1), time=time, **options)
        verdicts = list(engine.stream(rows))
        assert [model.centers_[0, 0] for model in engine.models.values()] == pytest.approx(rates)
        assert [one.position for one in verdicts if one.missing] == [0, 1]


@pytest.mark.parametrize("kind", [list, iter])
def test_a_category_has_no_order_and_takes_new_values_at_any_time(kind):
    codes = [200, 201.0, 500] * 4000 + [201, 404, 418] * 20
    found = labels(
        IncrementalDBSCAN(0.5, 1), kind([{"s": s} for s in codes]), features="category(s)"
    )
    assert adjusted_rand_score(codes[600:], found[600:]) == 1


def test_a_category_with_ever_new_values_stays_small(tmp_path):
    frame = pl.DataFrame({"id": [f"u{i}" for i in range(40_000)]})
    Engine(OnlineKMeans(2), features="category(id)", state=tmp_path).run(frame)
    assert len(snapshot.dumps(snapshot.read(tmp_path / "snapshot.zip"))) < 2_000_000


@pytest.mark.parametrize("features", ["words(message)", "message", None])
@pytest.mark.parametrize("kind", [list, iter])
def test_words_group_a_log_by_its_kinds_of_line(features, kind):
    random = np.random.default_rng(0)
    kinds = random.integers(4, size=900)
    rows = [{"message": TEMPLATES[k].format(*random.integers(250, size=2))} for k in kinds]
    engine = Engine(OnlineKMeans(4), features=features)
    found = [verdict.cluster for verdict in engine.stream(kind(rows))]
    assert engine.model.metric == "cosine"
    assert adjusted_rand_score(kinds[100:], found[100:]) == 1
    assert adjusted_rand_score(kinds, engine.model.predict(rows)) == 1
    described = {cluster.id: cluster.description for cluster in engine.reports.overall().clusters}
    assert "nearly full" in described[engine.model.predict_one({"message": TEMPLATES[1]})]


def test_text_with_few_values_is_a_category_that_counts_beside_numbers():
    random = np.random.default_rng(0)
    plans = random.choice(["free", "pro"], 600)
    frame = pl.DataFrame(
        {"plan": plans, "spend": random.normal(5000, 100, 600) + 400 * (plans == "pro")}
    )
    report = Engine(OnlineKMeans(2), features="plan,spend").run(frame)
    assert sorted(c.center[0] for c in report.clusters) == pytest.approx([0, 1], abs=0.02)
    assert sorted("plan=pro" in cluster.description for cluster in report.clusters) == [False, True]


def test_an_element_is_taken_from_arrays_of_any_length():
    rows = [{"at": {"xyz": [1.5, 2.5]}}, {"at": {"xyz": [3, 4e2, 5]}}, {"at": {"xyz": [6]}}]
    assert seen_by_model(rows, features="at.xyz[1],at.xyz[0]").tolist() == [[2.5, 1.5], [400, 3]]


def test_a_field_that_is_named_like_a_term_wins():
    rows = [{"log(x)": 7.5, "x": 100, "e[0]": 2.5, "e": [9]}]
    assert seen_by_model(rows, features="log(x),e[0]").tolist() == [[7.5, 2.5]]


def test_several_fields_make_one_key(tmp_path):
    rows = [{"a": a, "b": b, "x": 1.5} for a, b in [("p,q", "r"), ("p", "q,r"), ("p", 1), ("p", 1)]]
    engine = Engine(OnlineKMeans(1), key="a,b", output=tmp_path / "out")
    engine.run(rows)
    assert sorted(model.events for model in engine.models.values()) == [1, 1, 2]
    line = json.loads((tmp_path / "out").read_text().splitlines()[-1])
    assert (line["a"], line["b"], engine.models["p,1"].events) == ("p", 1, 2)


@pytest.mark.parametrize(
    ("where", "positions"),
    [
        (["status>=500"], [2]),
        (["status < 500", "status != 200"], [1]),
        (["status=200", "status=503"], [0, 2]),
        (["status!=200"], [1, 2, 3]),
        (["path~^/api/", "ms<=9"], [0]),
        (["day>2024-03-01"], [2, 3]),
    ],
)
def test_where_compares(where, positions):
    rows = [
        {"status": 200, "path": "/api/a", "ms": 9, "day": "2024-02-29"},
        {"status": 404, "path": "/api/b", "ms": 10, "day": "2024-03-01"},
        {"status": "503", "path": "/x/api/", "ms": 1, "day": "2024-03-01T00:00:01Z"},
        {"path": None, "ms": 2, "day": "2025-01-01"},
    ]
    verdicts = Engine(OnlineKMeans(1), where=where).stream(rows)
    assert [verdict.position for verdict in verdicts] == positions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "sqrt(x)"}, r"sqrt\(x\) is neither a field nor a known term"),
        ({"features": "log(y)"}, "no field 'y'"),
        ({"features": "log()"}, "needs a field"),
        ({"features": "log(category(x))"}, "cannot take"),
        ({"where": "x"}, "must look like"),
        ({"where": "x>high"}, "needs a number"),
        ({"where": "x~("}, "no regular expression"),
    ],
)
def test_a_mistake_gets_one_line(options, message):
    with pytest.raises(UsageError, match=message) as raised:
        Engine(OnlineKMeans(1), **options).run([{"x": 1.5}])
    assert "\n" not in str(raised.value)
