"""One record alone cannot move the clock, and a real pause moves it with nothing rejected."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_cluster import Detector, Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.engine import merge_states

START, HOUR, DAY = 1.7e9, 3600, 86_400
WILD = {"a day ahead": DAY, "20 minutes ahead": 1200, "a year ahead": 365 * DAY, "1970": -START}


def stream(times, keys="a"):
    points = np.random.default_rng(0).normal(size=len(times)) + 20 * (np.arange(len(times)) % 2)
    pairs = enumerate(zip(np.asarray(times).tolist(), points.tolist(), strict=True))
    return [{"t": t, "k": keys[i // 2 % len(keys)], "x": x} for i, (t, x) in pairs]


def steady(count=1000, gap=10):
    return START + gap * np.arange(count)


def run(model, rows, **options):
    engine = Engine(model, features="x", time="t", time_format="s", **options)
    return list(engine.stream(rows)), engine


def sizes(report):
    return sorted(cluster.size for cluster in report.clusters)


@pytest.mark.quick_cases(9)
@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("place", [0, 1, 2, 500])
@pytest.mark.parametrize("shift", WILD.values(), ids=WILD)
def test_one_wild_time_leaves_a_window_as_it_would_have_been(shift, place, key):
    rows = stream(steady(), "ab")
    clean, expected = run(IncrementalDBSCAN(1, window="1h"), rows, key=key)
    rows[place]["t"] += shift
    found, engine = run(IncrementalDBSCAN(1, window="1h"), rows, key=key)
    report = engine.reports.overall()
    assert (len(found), report.rejected) == (1000, 0)
    assert report.late <= 1
    assert sizes(report) == sizes(expected.reports.overall())
    differing = sum((a.cluster < 0) != (b.cluster < 0) for a, b in zip(found, clean, strict=True))
    assert differing <= 3


@pytest.mark.parametrize("place", [0, 1, 900])
@pytest.mark.parametrize("shift", WILD.values(), ids=WILD)
def test_one_wild_time_leaves_the_weights_of_a_half_life(shift, place):
    rows = stream(steady())
    expected = run(OnlineKMeans(2, half_life="1h"), rows)[1].reports.overall()
    rows[place]["t"] += shift
    found = run(OnlineKMeans(2, half_life="1h"), rows)[1].reports.overall()
    assert sizes(found) == pytest.approx(sizes(expected), abs=1)


def test_one_wild_time_forgets_no_key_and_skips_no_report(tmp_path):
    rows = stream(steady(), "abc")
    options = {"key": "k", "forget_keys_after": "1h", "report_every": "10m", "overwrite": True}
    run(OnlineKMeans(2), rows, reports=tmp_path / "clean", **options)
    rows[700]["t"] += 2 * HOUR
    _, engine = run(OnlineKMeans(2), rows, reports=tmp_path / "wild", **options)
    assert sum(model.events for model in engine.models.values()) == 1000
    counts = [
        [json.loads(line)["events"] for line in (tmp_path / name).read_text().splitlines()]
        for name in ("clean", "wild")
    ]
    assert np.abs(np.subtract(*counts)).max() <= 1


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("pause", [2 * HOUR, 90 * DAY])
def test_after_a_real_pause_the_window_holds_exactly_the_later_events(pause, key):
    times = steady()
    times[900:] += pause
    rows = stream(times, "ab")
    _, engine = run(IncrementalDBSCAN(1, window="1h"), rows, key=key)
    stored = np.concatenate([model.points().X[:, 0] for model in engine.models.values()])
    assert sorted(stored) == sorted(row["x"] for row in rows[900:])
    assert (engine.reports.tally.rejected, engine.reports.tally.late) == (0, 0)


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("burst", [2, 10, 100])
def test_a_burst_of_wild_times_costs_about_as_many_records_as_it_has(burst, key):
    times = steady(1500)
    times[500 : 500 + burst] += DAY
    rows = stream(times, "ab")
    _, engine = run(IncrementalDBSCAN(1, window="1h"), rows, key=key)
    stored = np.concatenate([model.points().X[:, 0] for model in engine.models.values()])
    assert {row["x"] for row in rows[-360:]} <= set(stored) and len(stored) <= 362
    assert engine.reports.tally.late <= burst + 2 * 8  # for each key to outweigh its leap

    found, engine = run(OnlineKMeans(1), rows, key=key, every="1m")
    tally = engine.reports.tally
    assert tally.late <= burst + 2 * 8
    assert sum(verdict.records for verdict in found) + tally.late + tally.rejected == 1500
    assert run(OnlineKMeans(1), rows, key=key, every="1m", batch_size=37)[0] == found


def test_a_key_comes_back_after_a_month_while_others_went_on():
    rows = stream(steady(2000, gap=1800))
    for row in (*rows[:50], *rows[-20:]):
        row["k"] = "idle"
    _, engine = run(IncrementalDBSCAN(1, window="1d"), rows, key="k")
    assert engine.models["idle"].points().X[:, 0].tolist() == [row["x"] for row in rows[-20:]]


def test_a_sparse_stream_is_judged_at_its_own_times():
    times = START + np.random.default_rng(0).uniform(2, 50, 300).cumsum() * HOUR
    rows = stream(times)
    found, _ = run(IncrementalDBSCAN(30, 2, window="1h"), rows)
    alone = IncrementalDBSCAN(30, 2, window="1h").update([[r["x"]] for r in rows], times=times)
    assert [verdict.cluster for verdict in found] == alone.labels.tolist()


@pytest.mark.parametrize(
    ("start", "pattern"),
    [
        (datetime(2023, 2, 28, 22), "%b %d %H:%M:%S"),
        (datetime(2024, 2, 28, 22), "%b %d %H:%M:%S"),
        (datetime(2023, 12, 31, 22), "%d.%m. %H:%M:%S"),
        (datetime(2023, 6, 1, 22), "%H:%M:%S"),
    ],
)
@pytest.mark.parametrize("batch_size", [7, 1000])
def test_times_without_a_year_run_on_evenly(start, pattern, batch_size):
    rows = [{"t": f"{start + timedelta(minutes=10 * i):{pattern}}", "x": 1.5} for i in range(200)]
    options = {"time": "t", "time_format": pattern, "batch_size": batch_size}
    times = [verdict.time for verdict in Engine(OnlineKMeans(1), **options).stream(rows)]
    assert set(np.diff(times)) == {600}


@pytest.mark.parametrize("place", [0, 10, 29])
@pytest.mark.parametrize("shift", [-START, 365 * DAY])
def test_one_wild_time_does_not_hold_up_a_paced_replay(shift, place):
    rows = stream(steady(30))
    rows[place]["t"] += shift
    assert len(run(OnlineKMeans(1), rows, speed=10_000)[0]) == 30


def test_each_key_and_a_merged_state_report_their_own_latest_time(tmp_path):
    rows = stream(steady(100))
    rows[0]["k"] = "silent"
    for name, part in (("early", rows[:50]), ("late", rows[50:])):
        run(OnlineKMeans(1), part, key="k", state=tmp_path / name)
    for order in (("early", "late"), ("late", "early")):
        merged = merge_states([tmp_path / name for name in order], tmp_path / "-".join(order))
        times = {line["key"]: line["time"] for line in merged.reports().lines()}
        assert times == {"silent": "2023-11-14T22:13:20+00:00", "a": "2023-11-14T22:29:50+00:00"}


@pytest.mark.slow
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    wild=st.dictionaries(
        st.integers(0, 119), st.sampled_from([*WILD.values(), 1e15, -600]), max_size=10
    ),
    stop=st.integers(1, 119),
    batch_size=st.sampled_from([9, 40]),
)
def test_any_wild_times_lose_no_record_and_repeat_across_a_restart(
    wild, stop, batch_size, tmp_path_factory
):
    times = steady(120)
    times[list(wild)] += list(wild.values())
    rows, state = stream(times, "abc"), tmp_path_factory.mktemp("state")
    options = {"key": "k", "forget_keys_after": "5m", "scale": "none"}

    def verdicts(**more):
        model = OnlineKMeans(2, half_life="5m")
        return [
            verdict[:2]
            for verdict in Engine(
                model, features="x", time="t", time_format="s", **options, **more
            ).stream(rows)
        ]

    whole = verdicts()
    assert [position for position, _ in whole] == list(range(120))
    assert verdicts(state=state, limit=stop) + verdicts(state=state, batch_size=batch_size) == whole


@pytest.mark.parametrize("wrong", [[0], [1], [700], [700, 701], [700, 900, 901]])
@pytest.mark.parametrize("gap", [1, 7])
def test_am_for_pm_costs_no_other_record(wrong, gap):
    moments = [datetime(2024, 1, 1, 23, 50) + timedelta(seconds=gap * i) for i in range(1500)]
    for place in wrong:
        moments[place] += timedelta(hours=12)
    rows = [{"t": f"{moment:%H:%M:%S}", "x": 1.5} for moment in moments]
    engine = Engine(OnlineKMeans(1), time="t", every="1m", batch_size=701)
    found = [verdict.records for verdict in engine.stream(rows)]
    assert sum(found) >= 1500 - 2 * len(wrong)
    assert len(wrong) > 1 or len(found) <= 1500 * gap / 60 + 2


@pytest.mark.parametrize(
    ("pattern", "shown"), [("%b %d %H:%M:%S", "--08-05T20:21:00"), ("%H:%M:%S", "20:21:00")]
)
def test_what_the_times_lack_is_not_shown(pattern, shown, tmp_path):
    start, steps = datetime(2024, 8, 5, 20, 21), [*range(600), *range(900, 960)]
    rows = [{"time": f"{start + timedelta(seconds=i):{pattern}}", "x": 1.5} for i in steps]
    files = {name: tmp_path / f"{name}.jsonl" for name in ("output", "reports", "incidents")}
    Engine(Detector(), time="time", every="10s", **files).run(rows)
    assert json.loads(files["output"].read_text().splitlines()[0])["time"] == f"{shown}+00:00"
    for file in files.values():
        assert shown[:-5] in file.read_text() and "1970-" not in file.read_text()
