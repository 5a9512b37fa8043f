"""What `watch` makes of records that each hold one value of a named series."""

import numpy as np
import polars as pl
import pytest

from stream_cluster import Detector, Engine, OnlineKMeans


def readings(name="metric", value="value"):
    noise = np.random.default_rng(0).normal(size=1200)
    return [
        {name: ("load", "bytes")[i % 2], value: (1, 1000)[i % 2] * (50 + x)}
        for i, x in enumerate(noise)
    ]


def test_each_series_is_compared_with_its_own_past_even_after_a_restart(tmp_path):
    rows = readings()
    rows[1000]["value"] = 100
    Engine(Detector(), state=tmp_path, limit=700).run(rows)
    flagged = [one for one in Engine(Detector(), state=tmp_path).stream(rows) if one.anomaly]
    assert (flagged[0].position, flagged[0].key) == (1000, "load")


@pytest.mark.parametrize(
    ("model", "rows", "options"),
    [
        (Detector, readings(), {"features": "value"}),
        (Detector, readings("status"), {}),
        (Detector, readings("name", "latency"), {}),
        (OnlineKMeans, readings(), {}),
    ],
)
def test_no_key_is_guessed_for_other_records_or_models(model, rows, options):
    engine = Engine(model(), **options)
    engine.run(rows)
    assert list(engine.models) == [None]


def test_a_reading_needs_no_tags_beside_it():
    tags = {"method": "GET", "scheme": "https", "region": "west"}
    rows = [{"ms": row["value"]} | (tags if i % 3 else {}) for i, row in enumerate(readings())]
    report = Engine(Detector()).run(rows)
    assert (report.events, report.rejected) == (1200, 0)


def test_a_key_for_hosts_is_suggested(caplog):
    caplog.set_level("INFO")
    rows = [row | {"host": f"web-{i % 3}"} for i, row in enumerate(readings())]
    Engine(Detector()).run(rows)
    assert "add --key metric,host." in caplog.text


@pytest.mark.parametrize(("name", "values"), [("metric", ["value"]), ("series", ["cpu", "memory"])])
def test_the_first_series_may_fill_the_sample(name, values):
    names = ["a"] * 10_000 + ["b"] * 20
    numbers = np.random.default_rng(0).normal(50, 5, (len(values), len(names)))
    engine = Engine(Detector())
    engine.run(pl.DataFrame({name: names} | dict(zip(values, numbers, strict=True))))
    assert sorted(engine.models) == ["a", "b"]
