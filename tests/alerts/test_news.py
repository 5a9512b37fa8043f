"""An open incident hides nothing, and its lines give its true times and its true end."""

import json
import re
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from paging import DAY, START, fleet, having, incidents, minute_of, series, stamps

from stream_cluster import OnlineKMeans


def even(count, level=100, seed=0):
    """Noise with no tail, so that nothing is flagged by chance."""
    return np.random.default_rng(seed).uniform(0.95, 1.05, count) * level


def minutes(line, field):
    return (datetime.fromisoformat(line[field]).timestamp() - START) / 60


def log_with(planted, count=4000):
    kinds = ["served /item/{} in 12 ms", "cache {} has 40 keys"]
    return series(message=[planted.get(n, kinds[n % 2].format(n)) for n in range(count)])


def test_a_grave_line_after_a_harmless_new_one_is_sent():
    frame = log_with({3000: "INFO settings reloaded", 3020: "FATAL disk failure"})
    opened, worse, resolved = incidents(frame)
    assert "INFO settings" in opened["text"] and "FATAL disk failure" in worse["text"]
    assert (worse["status"], worse["position"]) == ("worse", 3020)
    assert worse["record"]["message"] == "FATAL disk failure"
    assert [one["position"] for one in resolved["news"]] == [3000, 3020]


@pytest.mark.parametrize(("first", "second"), [(5, 300), (3000, 40)])
def test_a_move_in_the_other_direction_is_sent(first, second):
    values = even(2000)
    values[1000], values[1030] = first, second
    opened, worse, _ = incidents(series(latency=values))
    assert opened["text"].startswith(f"latency is {first:,}")
    assert worse["text"].startswith(f"latency is {second:,}") and worse["position"] == 1030


def test_a_feature_is_sent_while_another_is_still_more_to_blame():
    flow, temperature = even(2000), even(2000, 70, seed=1)
    flow[1000:1030], temperature[1015:1030] = 5000, 95
    lines = incidents(series(flow=flow, temperature=temperature))
    assert [(line["status"], line["position"]) for line in lines[:2]] == [
        ("open", 1000),
        ("worse", 1015),
    ]
    assert lines[1]["text"].startswith("temperature is 95, usually about")
    news = [(one["feature"], one["change"]) for one in lines[-1]["news"]]
    assert news == [("flow", "up"), ("temperature", "up")]


def flood(features=30):
    columns = {f"m{n:02}": even(3000, seed=n) for n in range(features)}
    for n, values in enumerate(columns.values()):
        values[2000 + 2 * n] = 400
    return series(**columns)


@pytest.mark.parametrize("length", [3000, 2060], ids=["goes on", "ends at once"])
def test_a_flood_of_news_is_summed_up_and_none_is_dropped(length):
    lines = incidents(flood()[:length])
    pages = [line for line in lines if line["status"] != "resolved"]
    assert len(pages) <= 8 and len({line["incident"] for line in lines}) == 1
    for name in flood().columns[1:]:
        assert sum(name in page["text"] for page in pages) == 1
    assert [one["feature"] for one in lines[-1]["news"]] == flood().columns[1:]


@pytest.mark.slow
def test_news_that_waits_does_not_depend_on_batches_or_restarts(tmp_path):
    source, target = tmp_path / "flood.csv", tmp_path / "incidents.jsonl"
    flood(12).write_csv(source)
    expected = incidents(source)
    assert incidents(source, batch_size=7) == expected
    for limit in (2009, 2021, 2040, None):
        incidents(source, state=tmp_path / "state", incidents=target, limit=limit)
    assert list(map(json.loads, target.read_text().splitlines())) == expected


def test_a_host_that_stays_slow_has_settled():
    values = even(4000, 55)
    values[2000:] = even(2000, 450)
    last = incidents(series(latency=values))[-1]
    assert last["outcome"] == "settled"
    words = last["text"].replace(",", "").split()
    assert words[:4] == ["latency", "is", "still", "about"] and words[5] == "was"
    assert [float(words[4]), float(words[6].rstrip("."))] == pytest.approx([450, 55], rel=0.03)


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (np.full(2000, 100.5), "x is still stuck at 100"),
        (np.full(2000, np.nan), "x is still empty"),
    ],
    ids=["flat", "empty"],
)
def test_other_lasting_changes_have_settled(after, words):
    frame = series(x=np.concatenate([even(2000), after]), y=even(4000, seed=1))
    last = having("resolved", incidents(frame))[0]
    assert last["outcome"] == "settled" and last["text"].startswith(words)


@pytest.mark.parametrize("rises", [400, 40], ids=["settled", "recovered"])
def test_a_counter_is_judged_by_its_rate(rises):
    steps = np.concatenate([even(2000, 40), even(20, 400), even(2000, rises)])
    last = having("resolved", incidents(series(total=steps.round().cumsum())))[-1]
    assert last["outcome"] == ("settled" if rises == 400 else "recovered")
    assert ("the rise of total per second is still about 6." in last["text"]) == (rises == 400)


@pytest.mark.parametrize("length", [1, 12, 200])
def test_an_outage_has_its_true_times_and_has_recovered(length):
    values = even(3000)
    values[2000 : 2000 + length] = even(length, 900)
    lines = incidents(series(latency=values))
    assert {minutes(line, "began") for line in lines} == {2000}
    assert minutes(lines[-1], "last") == 2000 + length - 1
    assert (lines[-1]["outcome"], len(lines)) == ("recovered", 2)


@pytest.mark.parametrize("hosts", [1, 5])
def test_a_silence_has_its_true_times(hosts):
    is_out = (pl.col("host") == "web-00") & pl.col("time").is_between(*stamps([300, 399]))
    frame = fleet(hosts, 600).with_columns(latency=even(600 * hosts)).filter(~is_out)
    _, resolved = incidents(frame, key="host")
    assert (minutes(resolved, "began"), minutes(resolved, "last")) == (299, 400)
    assert "after 101 minutes" in resolved["text"] and resolved["outcome"] == "recovered"
    assert resolved["news"][0]["text"].startswith("no events for 101 minutes")


def test_no_incident_ends_before_it_begins_when_times_are_a_little_out_of_order():
    random, count = np.random.default_rng(0), 12_000
    values = even(count)
    values[1000::600] = values[1003::600] = 900 * np.arange(1, 20)
    seconds = START + 60 * (np.arange(count) // 120) + random.integers(0, 60, count)
    lines = incidents(pl.DataFrame({"t": seconds, "x": values}), time="t", sort=False)
    assert len(having("resolved", lines)) > 10
    for opened in having("open", lines):
        own = [line for line in lines if line["incident"] == opened["incident"]]
        assert all(line["began"] <= line["last"] <= line["time"] for line in own)
        assert [line["time"] for line in own] == sorted(line["time"] for line in own)


def pods():
    """Three run at a time, each for two hours. Then one that has run all along is out for ten."""
    frame = fleet(4, 3 * DAY).with_columns(latency=even(12 * DAY))
    minute, is_old = pl.int_range(pl.len()) // 4, pl.col("host") == "web-00"
    pod = pl.when(is_old).then("host").otherwise(pl.format("{}-{}", "host", minute // 120))
    return frame.with_columns(host=pod).filter(~(is_old & minute.is_between(3000, 3600)))


def test_keys_that_are_gone_for_good_are_forgotten_and_one_that_is_out_is_not():
    lines = incidents(pods(), key="host")
    ends = {line["key"]: line["outcome"] for line in having("resolved", lines)}
    assert ends.pop("web-00") == "recovered" and set(ends.values()) == {"forgotten"}
    assert len(having("open", lines)) - len(having("resolved", lines)) <= 9 < len(ends)


@pytest.mark.slow
def test_forgetting_does_not_depend_on_batches():
    assert incidents(pods(), key="host", batch_size=97) == incidents(pods(), key="host")


@pytest.mark.parametrize("model", [None, OnlineKMeans(1)], ids=["watch", "kmeans"])
def test_a_key_that_goes_in_mid_incident_is_forgotten(model):
    frame = fleet(2, 3 * DAY).with_columns(latency=even(6 * DAY))
    frame[2 * 1500, "latency"] = 900
    frame = frame.filter((pl.col("host") == "web-01") | (pl.col("time") <= stamps([1505])[0]))
    lines = incidents(frame, model, key="host", time="time", features="latency")
    last = [line for line in lines if line["key"] == "web-00"][-1]
    assert last["outcome"] == "forgotten" and minute_of(last) == pytest.approx(1505 + DAY, abs=3)


@pytest.mark.parametrize(("flagged_for", "opens_at"), [(5, 2004), ("10m", 2010)])
def test_flagged_for_waits_for_trouble_that_lasts(flagged_for, opens_at):
    values = even(3000)
    values[1000:1100:20], values[1500:1503], values[2000:2030] = 200, 400, 900
    opened, resolved = incidents(series(latency=values), flagged_for=flagged_for)
    assert (opened["position"], minutes(opened, "began")) == (opens_at, 2000)
    assert resolved["events"] == 30


@pytest.mark.parametrize("hosts", [1, 3])
def test_flagged_for_holds_for_a_silence(hosts):
    minute = pl.int_range(pl.len()) // hosts
    is_out = (pl.col("host") == "web-00") & (
        minute.is_between(200, 219) | minute.is_between(400, 499)
    )
    frame = fleet(hosts, 600).with_columns(latency=even(600 * hosts)).filter(~is_out)
    opened, _ = incidents(frame, key="host", flagged_for="30m")
    assert minutes(opened, "began") == 399 and minute_of(opened) >= 429


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_any_trouble_gives_orderly_lines_whatever_the_batches_and_restarts(seed, tmp_path):
    random, hosts, length = np.random.default_rng(seed), 3, 900
    values, is_out = random.uniform(95, 105, (2, length, hosts)), np.zeros((length, hosts), bool)
    for _ in range(25):
        start, host = random.integers(100, length), random.integers(hosts)
        span = slice(start, start + random.choice([1, 5, 40, 400]))
        if random.random() < 0.25:
            is_out[span, host if random.random() < 0.8 else slice(None)] = True
        else:
            values[random.integers(2), span, host] *= random.choice([0, 0.1, 3, 50, np.nan])
    frame = fleet(hosts, length).with_columns(latency=values[0].ravel(), load=values[1].ravel())
    source, target = tmp_path / "fleet.csv", tmp_path / "incidents.jsonl"
    frame.fill_nan(None).filter(~is_out.ravel()).write_csv(source)
    choices = {
        "quiet_for": [50, 5, "20m"],
        "flagged_for": [1, 3, "15m"],
        "mute": [(), "time>=04:00 and time<07:00", "@feature=load and host=web-01"],
        "forget_keys_after": [None, "2h"],
    }
    options = {name: own[random.integers(len(own))] for name, own in choices.items()}
    options |= {"key": "host", "features": "latency,load"}

    lines = incidents(source, **options)
    assert len(having("resolved", lines)) >= 2
    for id_ in {line["incident"] for line in lines}:
        own = [line for line in lines if line["incident"] == id_]
        assert re.fullmatch("ow*r?", "".join(line["status"][0] for line in own))
        assert all(line["began"] <= line["last"] <= line["time"] for line in own)
        assert all(one["text"] for one in own[-1]["news"])
    assert incidents(source, batch_size=23, **options) == lines
    for limit in (*sorted(random.integers(300, 1500, 3).tolist()), None):
        incidents(source, state=tmp_path / "state", incidents=target, limit=limit, **options)
    assert list(map(json.loads, target.read_text().splitlines())) == lines
