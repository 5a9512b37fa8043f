"""What a run says about input that will give a poor result."""

import logging

import numpy as np
import pytest

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.errors import UsageError


def table(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def noise(scale=1.0):
    return (scale * np.random.default_rng(int(1000 * scale)).normal(size=1500)).tolist()


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize(
    ("columns", "advice"),
    [
        ({"a": [*noise()[:90], -999] * 10, "b": noise(300)[:910]}, "add --missing -999"),
        ({"a": noise(), "b": noise(100)}, "b holds 100.0% of the variance"),
        ({"a": noise(), "b": noise(100), "c": noise(90)}, "hardly count: a."),
        ({"a": noise(0.5), "label": [0, 1, 1] * 500}, "a few whole values occur in label"),
        ({"v": np.add(noise(), [0, 50] * 750), "metric": ["ms", "kB"] * 750}, "one metric to"),
    ],
)
def test_poor_features_are_pointed_out_once(kind, columns, advice, caplog):
    Engine(OnlineKMeans(2), batch_size=100).run(kind(table(**columns)))
    assert caplog.text.count(advice) == 1


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"a": [*noise()[1:], 1e6], "b": noise(2)}, {}),
        ({"a": [*noise()[1:], -999], "host": ["a", "b"] * 750}, {}),
        ({"a": [*noise()[:90], -999] * 10}, {"missing": "-999"}),
        ({"a": noise(), "b": noise(100)}, {"scale": "robust"}),
        ({"a": noise(0.5), "label": [0, 1, 1] * 500}, {"features": "a,label"}),
        ({"a": noise(0.5)[:150], "label": [0, 1, 1] * 50}, {"two_pass": True}),
        (
            {"v": sorted(noise()[:400]), "day": sorted(["2024-01-01", "2024-01-02"] * 200)},
            {"time": "day"},
        ),
    ],
)
def test_sound_features_and_lone_wild_values_draw_no_advice(columns, options, caplog):
    Engine(OnlineKMeans(2), **options).run(table(**columns))
    assert not [record for record in caplog.records if record.name == "stream_cluster.advice"]


def test_the_commonest_cause_of_rejects_is_named_with_its_cure(caplog):
    rows = table(a=noise(), b=noise(2))
    for row in rows[10::3]:
        del row["b"]
    rows[1:8] = [{"a": "oops", "b": 1}] * 7
    Engine(OnlineKMeans(2)).run(iter(rows))
    assert "497 records were rejected for one cause: b is missing. To do without it" in caplog.text


def test_two_passes_do_not_halve_the_share_of_rejects(caplog):
    rows = table(a=noise(), b=noise(2))
    rows[:20] = [{"a": 1.5}] * 20
    Engine(OnlineKMeans(2), features="a,b", two_pass=True).run(rows)
    assert "20 records were rejected for one cause" in caplog.text


@pytest.mark.parametrize(("events", "mentions"), [(500, 1), (501, 0)])
def test_a_run_that_ends_in_warm_up_says_so(events, mentions, caplog):
    caplog.set_level(logging.INFO, "stream_cluster")
    Engine(OnlineKMeans(2)).run(table(a=noise()[:events]))
    assert caplog.text.count("scored no event yet") == mentions


def test_a_replay_with_other_settings_names_the_live_ones(tmp_path, caplog):
    recording = tmp_path / "live.jsonl"
    Engine(OnlineKMeans(3), alert_rate=0.01, record=recording).run(table(a=noise()))
    Engine(OnlineKMeans(3, alert_rate=0.01)).run(recording)
    assert not caplog.text
    Engine(OnlineKMeans("auto")).run(recording)
    assert "The live run had -k 3, --alert-rate 0.01." in caplog.text


def test_the_printed_eps_repeats_the_run(caplog):
    caplog.set_level(logging.INFO, "stream_cluster")
    rows = table(a=np.round(noise(), 2) + 44)
    chosen = Engine(IncrementalDBSCAN("auto")).run(rows)
    printed = float(caplog.text.split("Chose --eps ")[1].split()[0])
    assert Engine(IncrementalDBSCAN(printed)).run(rows) == chosen


def test_automatic_eps_refuses_features_that_the_metric_cannot_take():
    with pytest.raises(UsageError, match="haversine needs two features"):
        Engine(IncrementalDBSCAN("auto", metric="haversine")).run(table(a=noise()))
