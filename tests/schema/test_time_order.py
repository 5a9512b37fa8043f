"""An input that ends is put in order of time, wherever the order matters."""

import numpy as np
import polars as pl
import pytest
from reading import read_all

from stream_cluster import Detector, Engine, OnlineKMeans
from stream_cluster.errors import UsageError

COUNT = 600
ORDERS = {
    "newest first": np.arange(COUNT)[::-1],
    "shuffled": np.random.default_rng(0).permutation(COUNT),
    "one series after another": np.arange(COUNT).reshape(-1, 10).T.ravel(),
}
RUNS = {
    "watch": lambda **more: Engine(Detector(), **more),
    "half-life": lambda **more: Engine(OnlineKMeans(2, half_life="1h"), time="time", **more),
    "buckets": lambda **more: Engine(OnlineKMeans(1), time="time", every="5m", **more),
}


def saved_in(order, path):
    x = np.random.default_rng(1).normal(size=COUNT)
    pl.DataFrame({"time": 1_700_000_000 + 60 * np.arange(COUNT), "x": x})[order].write_csv(path)
    return path


def judged(engine, path):
    return [(one.time, one.cluster, one.score) for one in engine.stream(path)]


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_verdicts_are_those_of_the_ordered_file_even_across_a_restart(order, run, tmp_path):
    expected = judged(run(), saved_in(np.arange(COUNT), tmp_path / "ordered.csv"))
    path, state = saved_in(order, tmp_path / "other.csv"), tmp_path / "state"
    assert judged(run(state=state, limit=250), path) + judged(run(state=state), path) == expected


def test_the_order_is_kept_where_it_does_not_matter(tmp_path):
    path = saved_in(ORDERS["newest first"], tmp_path / "events.csv")
    verdicts = Engine(OnlineKMeans(1), time="time").stream(path)
    assert [verdict.position for verdict in verdicts] == list(range(COUNT))


def test_a_followed_file_cannot_be_sorted(tmp_path):
    path = saved_in(np.repeat(ORDERS["newest first"], 2), tmp_path / "events.csv")
    with pytest.raises(UsageError, match="time runs backwards"):
        RUNS["half-life"](follow=True, limit=10).run(path)


def test_times_of_day_are_sorted_across_midnight():
    rows = [{"t": f"{hour % 24:02}:00:00", "x": hour / 2} for hour in range(30, 20, -1)]
    assert read_all(rows, time="t", sort=True).positions == list(reversed(range(10)))


def test_a_pipe_that_runs_backwards_is_pointed_out(caplog):
    rows = ({"time": 1_700_000_000 - 60 * i, "x": i % 7 / 2} for i in range(COUNT))
    Engine(Detector()).run(rows)
    assert caplog.text.count("add --time time --sort") == 1


@pytest.mark.parametrize("order", ["shuffled", "newest first"])
def test_a_file_in_no_order_under_a_key_pages_for_a_silent_host(order, tmp_path):
    minutes, hosts = np.divmod(np.arange(COUNT), 3)
    frame = pl.DataFrame({"time": 1_700_000_000 + 60 * minutes + hosts, "host": hosts, "x": 1.5})
    pages = []
    for rows in (frame, frame[ORDERS[order]]):
        rows = rows.filter((pl.col("host") > 0) | (pl.col("time") < 1_700_006_000))
        rows.write_csv(tmp_path / "events.csv")
        engine = Engine(Detector(), key="host", incidents=tmp_path / "pages.jsonl", overwrite=True)
        engine.run(tmp_path / "events.csv")
        pages.append(pl.read_ndjson(tmp_path / "pages.jsonl").select("key", "time", "text"))
    assert pages[0].equals(pages[1]) and pages[0]["key"].to_list() == ["0"]


def test_one_key_after_another_keeps_its_order(tmp_path):
    hosts, minutes = np.divmod(np.arange(COUNT), 60)
    frame = pl.DataFrame({"time": 1_700_000_000 + 60 * minutes, "host": hosts, "x": 1.5})
    verdicts = Engine(Detector(), key="host", incidents=tmp_path / "pages").stream(frame)
    assert [verdict.position for verdict in verdicts] == list(range(COUNT))
    assert not (tmp_path / "pages").read_text()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("limit", [None, 250])
def test_a_sorted_file_may_grow_by_older_records(limit, tmp_path):
    path, state = saved_in(ORDERS["shuffled"], tmp_path / "events.csv"), tmp_path / "state"
    read = [one.position for one in Engine(Detector(), state=state, limit=limit).stream(path)]
    for minute in (100, 900, 5):
        with path.open("a") as file:
            file.write(f"{1_700_000_000 + 60 * minute},0.5\n")
        read += [one.position for one in Engine(Detector(), state=state).stream(path)]
    assert sorted(read) == list(range(COUNT + 3))

    path.write_text(path.read_text().replace("1700000060,", "1700000061,"))
    with pytest.raises(UsageError, match="no longer the input"):
        Engine(Detector(), state=state).run(path)
