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
def test_mixed_series_are_pointed_out_once(kind, caplog):
    rows = table(v=np.add(noise(), [0, 50] * 750), metric=["ms", "kB"] * 750)
    Engine(OnlineKMeans(2), batch_size=100).run(kind(rows))
    assert caplog.text.count("one metric to") == 1


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"a": [*noise()[1:], 1e6], "b": noise(200)}, {}),
        ({"a": [*noise()[1:], -999], "host": ["a", "b"] * 750}, {}),
        ({"a": [*noise()[:90], -999] * 10, "b": noise(300)[:910]}, {}),
        ({"a": noise(0.5), "label": [0, 1, 1] * 500}, {}),
        (
            {"v": sorted(noise()[:400]), "day": sorted(["2024-01-01", "2024-01-02"] * 200)},
            {"time": "day"},
        ),
    ],
)
def test_what_the_defaults_can_mend_draws_no_warning(columns, options, caplog):
    Engine(OnlineKMeans(2), **options).run(table(**columns))
    assert not caplog.text


@pytest.mark.parametrize("kind", [list, iter])
def test_a_marker_for_no_reading_is_never_clustered(kind):
    rows = table(a=[*noise()[:30], -999] * 30, b=noise(2)[:930])
    report = Engine(OnlineKMeans(1)).run(kind(rows))
    assert abs(report.clusters[0].center[0]) < 1
    report = Engine(OnlineKMeans(1), incomplete="reject").run(kind(rows))
    assert abs(report.clusters[0].center[0]) < 1 and report.rejected > 10


@pytest.mark.parametrize(
    ("order", "warnings"), [(np.argsort, 1), (np.random.default_rng(0).permutation, 0)]
)
def test_labels_that_the_final_clusters_belie_are_pointed_out(order, warnings, tmp_path, caplog):
    x = np.linspace(0, 100, 3000)
    rows = x[order(x) if order is np.argsort else order(len(x))].reshape(-1, 1)
    Engine(OnlineKMeans(4), output=tmp_path / "arrival.jsonl").run(rows)
    Engine(OnlineKMeans(4), output=tmp_path / "final.jsonl", two_pass=True).run(rows)
    assert caplog.text.count("--two-pass") == warnings


def test_the_commonest_cause_of_rejects_is_named_with_its_cure(caplog):
    rows = table(a=noise(), b=noise(2))
    for row in rows[10::3]:
        del row["b"]
    rows[1:8] = [{"a": "oops", "b": 1}] * 7
    Engine(OnlineKMeans(2), features="a,b", incomplete="reject").run(iter(rows))
    assert "497 records were rejected for one cause: b is missing. To do without it" in caplog.text


def test_two_passes_do_not_halve_the_share_of_rejects(caplog):
    rows = table(a=noise(), b=noise(2))
    rows[:20] = [{"a": 1.5}] * 20
    Engine(OnlineKMeans(2), features="a,b", incomplete="reject", two_pass=True).run(rows)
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
