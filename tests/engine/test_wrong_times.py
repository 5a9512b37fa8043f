"""One wrong time, or one key's wrong clock, changes no other key's verdicts and few of its own."""

import json
from collections import Counter

import numpy as np
import polars as pl
import pytest

from stream_cluster import Detector, Engine, IncrementalDBSCAN, OnlineKMeans

START, HOUR, DAY = 1_700_000_040.0, 3600, 86_400
MINUTES = 240
ERRORS = [400, HOUR, 12 * HOUR, 30 * DAY, 75 * 365 * DAY, -400, -HOUR, -30 * DAY, -START]
RUNS = {
    "window": lambda: (IncrementalDBSCAN(1.5, 3, window="1h"), {"features": "x"}),
    "half-life": lambda: (OnlineKMeans(2, half_life="30m"), {"features": "x"}),
    "rates": lambda: (Detector(), {"features": "rate(total)"}),
    "counter": lambda: (Detector(), {"features": "total"}),
    "buckets": lambda: (Detector(), {"features": "count(),mean(y)", "every": "1m"}),
    "forgetting": lambda: (OnlineKMeans(2), {"features": "x", "forget_keys_after": "5m"}),
    "silence": lambda: (Detector(), {"features": "y"}),
}
FEW = 12
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 24))]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def fleet(random, run):
    """Hosts that each send some lines a minute: at one moment, in a burst, or spread out."""
    hosts, parts = int(random.choice([2, 3, 9])), []
    for host in range(hosts):
        each = int(random.choice([1, 2, 6]))
        spacing = 60 / each if run == "counter" else random.choice([0.01, 60 / each])
        within = np.arange(each) * spacing + random.choice([0, host])
        times = (START + 60 * np.arange(MINUTES)[:, None] + within).ravel()
        noise = random.uniform(-1, 1, (3, len(times)))
        total = np.cumsum(np.diff(times, prepend=times[0]) * (100 + noise[2]))
        columns = {"x": noise[0] + 20 * (np.arange(len(times)) % 2), "y": 50 + noise[1]}
        parts.append(pl.DataFrame({"t": times, "host": f"h{host}", "total": total, **columns}))
    return pl.concat(parts).sort("t", maintain_order=True)


def spoiled(frame, random):
    """The stream with one host's times wrong: once, for a while or for good. And that host."""
    host = random.choice(frame["host"].unique().sort())
    own = np.flatnonzero(frame["host"] == host)
    first = random.choice([0, 1, 2, len(own) - 1, *random.integers(len(own), size=4)])
    wrong = own[first : first + random.choice([1, 1, 2, 40, len(own)])]
    times = frame["t"].to_numpy(writable=True)
    times[wrong] += (error := random.choice(ERRORS))
    print(f"{host}: {len(wrong)} of {len(own)} times from {first} on are off by {error}")
    return frame.with_columns(t=times), host


def results(run, frame, folder, **more):
    """The verdicts and incidents of each host."""
    model, options = RUNS[run]()
    files = {name: folder / f"{name}.jsonl" for name in ("output", "incidents")}
    options |= {"time": "t", "time_format": "s", "key": "host", "scale": "none"}
    engine = Engine(model, overwrite=True, **options, **files, **more)
    engine.run(frame)
    verdicts, tally = {}, engine.reports.tally
    for line in lines(files["output"]):
        if run == "buckets":
            del line["position"]  # An empty bucket's is that of whichever record closed it.
        verdicts.setdefault(line["host"], []).append(line)
    judged = sum(line.get("records", 1) for own in verdicts.values() for line in own)
    lost = tally.rejected + (tally.late if run == "buckets" else 0)
    assert judged + lost == len(frame)
    opened = Counter(line["key"] for line in lines(files["incidents"]) if line["status"] == "open")
    return verdicts, opened, lost


def outcome(verdict):
    return [verdict.get(name) for name in ("cluster", "anomaly", "time", "values")]


def troubled(verdicts, run):
    return sum(one["anomaly"] or (run == "window" and one["cluster"] < 0) for one in verdicts)


@pytest.mark.quick_cases(8)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("run", RUNS)
def test_wrong_times_of_one_key_do_little_harm(run, seed, tmp_path):
    random = np.random.default_rng([seed, list(RUNS).index(run)])
    frame = fleet(random, run)
    wrong, host = spoiled(frame, random)
    expected, expected_pages, _ = results(run, frame, tmp_path)
    found, pages, lost = results(run, wrong, tmp_path, batch_size=int(random.integers(200, 900)))

    assert troubled(found.pop(host), run) <= troubled(expected.pop(host), run) + FEW
    assert pages.pop(host, 0) <= expected_pages.pop(host, 0) + 2
    assert lost <= FEW
    for other, verdicts in expected.items():
        assert list(map(outcome, found[other])) == list(map(outcome, verdicts))
    assert pages == expected_pages


@pytest.mark.parametrize("hosts", [2, 3, 9])
def test_a_host_that_jumps_an_hour_ahead_leaves_the_others_untouched(hosts):
    minutes, host, line = np.indices((300, hosts, 2)).reshape(3, -1)
    frame = pl.DataFrame({"t": START + 60 * minutes + host + line / 10, "host": host, "y": 1.5})
    jumped = frame.with_columns(t=frame["t"] + HOUR * ((host == 0) & (minutes >= 152)))
    found = []
    for rows in (frame, jumped):
        engine = Engine(Detector(), time="t", key="host", every="5m")
        found.append([verdict for verdict in engine.stream(rows) if verdict.key != "0"])
        assert (engine.reports.tally.late, engine.reports.tally.rejected) == (0, 0)
    assert sorted(found[0]) == sorted(found[1])


@pytest.mark.parametrize("run", ["counter", "rates"])
@pytest.mark.parametrize("key", [None, "host"])
@pytest.mark.parametrize(("place", "error"), [(0, -START), (0, -30 * DAY), (1, 75 * 365 * DAY)])
def test_a_wrong_time_at_the_start_of_a_counter_flags_nothing(place, error, key, run):
    times = START + 60.0 * np.arange(1500)
    times[place] += error
    total = np.random.default_rng(0).uniform(5900, 6100, len(times)).cumsum()
    total[1400:] += 30_000
    model, options = RUNS[run]()
    engine = Engine(model, time="t", time_format="s", key=key, **options)
    verdicts = engine.stream(pl.DataFrame({"t": times, "host": "a", "total": total}))
    assert next(verdict.position for verdict in verdicts if verdict.anomaly) == 1400


@pytest.mark.parametrize("seed", range(4))
def test_keys_that_come_and_go_are_forgotten_only_after_their_own_silence(seed):
    """Visits of a few clicks, so seldom that the stream's time often leaps."""
    random = np.random.default_rng(seed)
    starts = random.exponential(900, (150, 1)).cumsum(axis=0)
    times = START + starts + random.uniform(1, 200, (150, 5)).cumsum(axis=1)
    frame = pl.DataFrame({"t": times.ravel(), "visit": np.arange(150).repeat(5), "x": 1.5})
    options = {"features": "rate(x)", "time": "t", "key": "visit", "forget_keys_after": "5m"}
    engine = Engine(OnlineKMeans(1), incomplete="fill", **options)
    verdicts = list(engine.stream(frame.sort("t")))
    assert sum(bool(verdict.missing) for verdict in verdicts) == 150  # each visit's first
    assert len(engine.models) <= 8
