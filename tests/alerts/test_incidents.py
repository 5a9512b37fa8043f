"""Grouping flags and silences into incidents."""

import json
import queue
import subprocess
import sys
import threading
import time

import numpy as np
import polars as pl
import pytest
from paging import DAY, Pager, fleet, having, incidents, minute_of, noise, series, stamps

from stream_cluster import Detector, Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.cli.demo_metrics import demo_metrics
from stream_cluster.errors import UsageError

FIELDS = [
    "incident",
    "status",
    "position",
    "time",
    "began",
    "last",
    "key",
    "events",
    "score",
    "features",
    "record",
    "news",
    "text",
]


def story(lines):
    return [(line["status"], line["position"]) for line in lines]


def spiked(heights, count=2000):
    values = np.random.default_rng(0).uniform(95, 105, count)
    values[list(heights)] = list(heights.values())
    return series(latency=values)


def troubled_fleet():
    """Spikes, a host that stops and returns, one that stops for good, and a pause of them all."""
    frame = fleet(6, 900)
    spikes = np.isin(np.arange(len(frame)), [1201, 1207, 1213, 1500, 2404, 2410, 4001, 5000])
    host, time = pl.col("host"), pl.col("time")
    return frame.with_columns(pl.col("latency") + spikes * np.arange(len(frame))).filter(
        ~((host == "web-01") & time.is_between(*stamps([210, 300]))),
        ~((host == "web-04") & (time > stamps([405])[0])),
        ~time.is_between(*stamps([500, 560])),
    )


def test_a_line_has_all_that_a_person_needs():
    frame = spiked({1000: 28_157, 1003: 20_000}).with_columns(host=pl.lit("web-05"))
    opened, resolved = incidents(frame, key="host")
    assert list(opened) == FIELDS and list(resolved) == [*FIELDS, "outcome"]
    assert story([opened, resolved]) == [("open", 1000), ("resolved", 1053)]
    assert opened["incident"] == resolved["incident"] and minute_of(opened) == 1000
    assert opened["text"].startswith("web-05: latency is 28,157, usually about ")
    assert opened["features"][0]["expected"] == pytest.approx(100, abs=2)
    assert opened["record"]["latency"] == 28_157
    assert (opened["events"], resolved["events"], resolved["score"]) == (1, 2, opened["score"])


def test_only_much_worse_is_told():
    lines = incidents(spiked({1000: 200, 1010: 250, 1020: 5000, 1030: 6000}))
    assert story(lines) == [("open", 1000), ("worse", 1020), ("resolved", 1080)]


def test_a_second_feature_is_told():
    frame = spiked({1000: 900}).with_columns(
        errors=100.0 + 500 * (np.arange(2000) == 1020) + noise(2000)
    )
    opened, worse, _ = incidents(frame)[-3:]
    assert opened["text"].startswith("latency") and worse["text"].startswith("errors")


@pytest.mark.parametrize(
    ("quiet_for", "expected"),
    [
        (200, [("open", 1000), ("resolved", 1300)]),
        ("10m", [("open", 1000), ("resolved", 1010), ("open", 1100), ("resolved", 1110)]),
    ],
)
def test_quiet_for(quiet_for, expected):
    assert story(incidents(spiked({1000: 900, 1100: 900}), quiet_for=quiet_for)) == expected


@pytest.mark.parametrize("model", [OnlineKMeans(1), IncrementalDBSCAN(1.0, 5)], ids=str)
def test_the_other_models_have_incidents_too(model):
    frame = spiked(dict.fromkeys(range(1500, 1504), 900))
    lines = incidents(frame, model, features=["latency"], alert_rate=1e-5)
    opened = next(line for line in lines if line["position"] == 1500)
    own = [line for line in lines if line["incident"] == opened["incident"]]
    assert story(own) == [("open", 1500), ("resolved", 1553)] and own[-1]["events"] == 4
    assert opened["text"].startswith("latency is 900, usually about ")


def test_muted_events_are_judged_but_page_nobody():
    frame = troubled_fleet()
    everything = incidents(frame, key="host")
    pager = Pager()
    mute = ["host=web-01", "latency>4000", "no_such_field!=1"]
    muted = Engine(Detector(), observers=[pager], key="host", mute=mute).run(frame)
    assert muted.anomalies == Engine(Detector(), key="host").run(frame).anomalies
    gone = [page for page in having("open", everything) if page not in pager.lines]
    assert [page["key"] for page in gone] == ["web-01", "web-05", "web-02"]
    assert {"web-00", "web-04", None} <= {line["key"] for line in pager.lines}
    with pytest.raises(UsageError, match="--mute"):
        Engine(Detector(), mute=["host~("])


@pytest.mark.parametrize(
    "options",
    [
        {},
        *(
            pytest.param(options, marks=pytest.mark.slow)
            for options in ({"quiet_for": "2h"}, {"forget_keys_after": "3h"}, {"every": "2m"})
        ),
    ],
    ids=str,
)
def test_batches_and_restarts_change_no_line(options, tmp_path):
    source, target = tmp_path / "fleet.csv", tmp_path / "incidents.jsonl"
    troubled_fleet().write_csv(source)
    expected = incidents(source, key="host", **options)
    assert len(expected) >= 10
    assert incidents(source, key="host", batch_size=37, **options) == expected
    for limit in (1205, 1400, 1700, 2500, 2900, None):
        stored = {"state": tmp_path / "state", "incidents": target, "limit": limit}
        incidents(source, key="host", **stored, **options)
    assert list(map(json.loads, target.read_text().splitlines())) == expected


def test_a_forgotten_key_closes_its_incident():
    lines = incidents(troubled_fleet(), key="host", forget_keys_after="3h")
    own = [line for line in lines if line["key"] == "web-04"]
    assert [line["status"] for line in own] == ["open", "worse", "resolved"]
    assert "no events for" in own[1]["text"] and "forgotten" in own[2]["text"]


def test_a_nightly_pause_is_learnt_and_one_by_day_is_not():
    minutes = np.arange(10 * DAY)
    is_out = (minutes % DAY >= 1080) | ((minutes >= 8 * DAY + 600) & (minutes < 8 * DAY + 700))
    lines = incidents(series(value=noise(10 * DAY)).filter(~is_out))
    days = [minute_of(page) // DAY for page in having("open", lines) if not page["events"]]
    assert days == [0, 1, 8]


def test_random_arrivals_and_passing_visitors_are_not_silences():
    random = np.random.default_rng(0)
    minutes = random.exponential(0.2, 20_000).cumsum()
    visitors = np.where(random.random(20_000) < 0.5, -1, np.arange(20_000) // 100)
    frame = pl.DataFrame({"time": stamps(minutes), "user": visitors, "ms": noise(20_000)})
    assert not [line for line in incidents(frame, key="user") if not line["events"]]


@pytest.mark.slow
@pytest.mark.parametrize("timed", [True, False])
def test_a_live_stream_that_stops_pages_once_and_resolves(timed):
    command = [sys.executable, "-m", "stream_cluster", "watch", "-", "--incidents", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    lines = queue.Queue()

    def send(count):
        for value in noise(count):
            record = {"time": time.time(), "ms": value} if timed else {"ms": value}
            process.stdin.write(json.dumps(record).encode() + b"\n")
            process.stdin.flush()
            time.sleep(0.02)

    with subprocess.Popen(command, **pipes) as process:
        reader = threading.Thread(target=lambda: [lines.put(json.loads(x)) for x in process.stdout])
        reader.start()
        opened = None
        for attempt in range(60):  # The run sees no rhythm until it has started.
            send(40)
            try:
                opened = lines.get(timeout=0 if attempt % 6 < 5 else 20)
                break
            except queue.Empty:
                continue
        send(5)
        process.stdin.close()
        reader.join()
    assert opened["status"] == "open" and opened["text"].startswith("no events for")
    assert [(line["status"], line["incident"]) for line in lines.queue] == [
        ("resolved", opened["incident"])
    ]


def test_the_command_prints_incidents_for_people(tmp_path):
    frame = spiked({1000: 28_157}).with_columns(host=pl.lit("web\x1b[31m"))
    frame.write_csv(tmp_path / "metrics.csv")
    command = [sys.executable, "-m", "stream_cluster", "watch", "metrics.csv", "--key", "host"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert r"2027-01-01 16:40:00  open      web\x1b[31m: latency is 28,157, usually about" in out
    assert "1 incident opened, 1 resolved." in out and "SSE" not in out


def test_the_demos_faults_each_page_once():
    pages = having("open", incidents(demo_metrics(), key="host"))
    assert [page["text"].split(" ", 2)[:2] for page in pages if page["time"] > "2026-03-04"] == [
        ["web-01:", "latency"],
        ["web-02:", "requests"],
        ["web-01:", "status"],
        ["web-03:", "no"],
    ]


@pytest.mark.slow
def test_a_frozen_or_two_pass_run_pages_for_gross_values(tmp_path):
    frame = troubled_fleet()
    Engine(Detector(), key="host", state=tmp_path / "state").run(fleet(6, 300))
    for options in ({"two_pass": True}, {"freeze": True, "start_from": tmp_path / "state"}):
        pages = having("open", incidents(frame, key="host", quiet_for="1h", **options))
        assert (minute_of(pages[0]), pages[0]["key"]) == (200, "web-01")


def test_sensitivity_may_change_between_runs(tmp_path):
    source = tmp_path / "latency.csv"
    spiked({1500: 112}).write_csv(source)
    for folder, sensitivity, expected in (("kept", 1, 1), ("lowered", 0.1, 0)):
        incidents(source, state=tmp_path / folder, limit=1000)
        lines = incidents(source, Detector(sensitivity=sensitivity), state=tmp_path / folder)
        assert len(having("open", lines)) == expected


def test_a_file_with_the_newest_record_first_is_sorted():
    verdicts = Engine(Detector()).stream(spiked({1500: 900}).reverse())
    assert [index for index, verdict in enumerate(verdicts) if verdict.anomaly][:1] == [1500]
