"""A run that is left alone: paging, signals, a reader that dies, and options that change."""

import json
import re
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from urllib.request import urlopen

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families as parse_metrics
from webhooks import SECRET, Hook, wait_for

from stream_cluster import Detector, Engine, IncrementalDBSCAN, OnlineKMeans, snapshot
from stream_cluster.errors import RunError, UsageError


def append(log, start, stop):
    with log.open("a") as file:
        for n in range(start, stop):
            record = {"t": 1_700_000_000 + n, "x": n % 7, "id": str(n), "n": n}
            file.write(json.dumps(record) + "\n")


def lines_of(path):
    whole = path.read_text().split("\n")[:-1] if path.exists() else []
    return list(map(json.loads, whole))


@contextmanager
def command(words, folder, **streams):
    arguments = [sys.executable, "-m", "stream_cluster", *words.split()]
    with subprocess.Popen(arguments, cwd=folder, stderr=subprocess.PIPE, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_sighup_after_a_rotation_takes_a_snapshot_and_the_run_goes_on(tmp_path):
    log, output, stored = (tmp_path / name for name in ("log", "out", "s/snapshot.zip"))
    words = "kmeans log --follow --features x --output out --state s --snapshot-every 1h"
    append(log, 0, 10)
    with command(words, tmp_path) as process:
        wait_for(lambda: len(lines_of(output)) == 10)
        before = stored.read_bytes()
        output.rename(tmp_path / "out.1")
        process.send_signal(signal.SIGHUP)
        wait_for(lambda: stored.read_bytes() != before)
        append(log, 10, 15)
        wait_for(lambda: len(lines_of(output)) == 5)
    Engine(OnlineKMeans("auto"), features="x", output=output, state=tmp_path / "s").run(log)
    written = lines_of(tmp_path / "out.1") + lines_of(output)
    assert [line["position"] for line in written] == list(range(15))


@pytest.mark.slow
def test_a_live_run_fails_when_its_reader_dies(tmp_path):
    append(tmp_path / "log", 0, 10)
    words = "kmeans log --follow --features x --output -"
    with command(words, tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        append(tmp_path / "log", 10, 20)
        assert process.wait(60) == 1
        assert b"reader has gone" in process.stderr.read()


@pytest.mark.parametrize("buckets", [{}, {"time": "t", "every": "4s"}], ids=["events", "buckets"])
def test_kept_fields_may_change_between_runs(buckets, tmp_path):
    log, output = tmp_path / "log", tmp_path / "out"
    features = "mean(x)" if buckets else "x"
    options = {"features": features, "state": tmp_path / "s", "output": output, **buckets}
    for run, keep in enumerate(["", "n,ID", "id", ""]):
        append(log, 10 * run, 10 * run + 10)
        Engine(OnlineKMeans(2), keep=keep, **options).run(log)
        last = lines_of(output)[-1]
        expected = {"id": str(last["position"]), "n": last["position"]}
        assert {name: last[name] for name in expected if name in last} == {
            name: expected[name] for name in keep.lower().split(",") if name
        }
    append(log, 40, 50)
    with pytest.raises(UsageError, match="--keep"):
        Engine(OnlineKMeans(2), keep="absent", **options).run(log)


def test_a_csv_output_never_gets_rows_of_other_columns(tmp_path):
    log, output = tmp_path / "log", tmp_path / "out.csv"
    options = {"features": "x", "state": tmp_path / "s", "output": output}
    append(log, 0, 10)
    Engine(OnlineKMeans(2), **options).run(log)
    append(log, 10, 20)
    with pytest.raises(UsageError, match="other columns"):
        Engine(OnlineKMeans(2), keep="id", **options).run(log)
    output.rename(tmp_path / "old.csv")
    Engine(OnlineKMeans(2), keep="id", **options).run(log)
    header, *rows = output.read_text().splitlines()
    assert header.endswith(",id")
    assert [row.split(",")[-1] for row in rows] == list(map(str, range(10, 20)))


def readings(count, spikes, hosts=1):
    """A reading a minute from each host, with 900 at these minutes."""
    minutes = np.arange(count * hosts) // hosts
    ms = np.random.default_rng(0).normal(100, 5, len(minutes))
    ms[np.isin(minutes, spikes)] = 900
    names = [f"h{n % hosts}" for n in range(len(minutes))]
    return pl.DataFrame({"t": 1_700_000_000 + 60 * minutes, "host": names, "ms": ms})


def watcher(folder, model=None, **options):
    incidents = folder / "incidents"
    return Engine(model or Detector(), features="ms", time="t", incidents=incidents, **options)


def test_a_webhook_gets_each_line_once_over_two_runs(tmp_path, monkeypatch):
    frame = readings(2000, [500, 900, 1500])
    with Hook(500) as hook:
        monkeypatch.setenv("STREAM_CLUSTER_NOTIFY", hook.url)
        for limit in (1000, None, None):
            watcher(tmp_path, state=tmp_path / "s", limit=limit).run(frame)
    assert len(hook.taken) >= 6
    assert hook.taken == lines_of(tmp_path / "incidents")


@pytest.mark.slow
def test_a_refusal_fails_the_run_and_the_next_one_delivers(tmp_path, caplog):
    frame, options = readings(1000, [500]), {"state": tmp_path / "s"}
    with Hook(status=403) as hook:
        with pytest.raises(RunError, match="HTTP 403"):
            watcher(tmp_path, notify=hook.url, **options).run(frame)
        hook.status = 200
        for _ in range(2):
            watcher(tmp_path, notify=hook.url, **options).run(frame)
    assert hook.taken == lines_of(tmp_path / "incidents") != []
    assert SECRET not in caplog.text
    assert not any(SECRET.encode() in file.read_bytes() for file in (tmp_path / "s").iterdir())


@pytest.mark.parametrize(
    ("frame", "model"),
    [
        (readings(120, [60], hosts=300), Detector()),
        (readings(60_000, []), OnlineKMeans(1, alert_rate=0.003)),
    ],
    ids=["storm", "backlog"],
)
@pytest.mark.slow
def test_many_incidents_are_a_handful_of_messages(frame, model, tmp_path):
    with Hook() as hook:
        watcher(tmp_path, model, key="host", notify=hook.url).run(frame)
    lines = lines_of(tmp_path / "incidents")
    listed = [line for message in hook.taken for line in message.get("lines", [message])]
    assert len(lines) > 100
    assert len(hook.taken) <= 8
    assert [(one["incident"], one["status"]) for one in listed] == [
        (one["incident"], one["status"]) for one in lines
    ]


@pytest.mark.slow
def test_unsent_lines_of_a_pipe_survive_a_kill_and_show_in_the_metrics(tmp_path):
    stored, piped = tmp_path / "s/snapshot.zip", {"stdin": subprocess.PIPE}

    def unsent():
        return stored.exists() and str(snapshot.read(stored)["stages"].get("paging"))

    with Hook(status=503) as hook:
        (tmp_path / "c.toml").write_text(f'notify = "{hook.url}"')
        words = "watch - --features ms --time t --state s --config c.toml --incidents incidents"
        with command(f"{words} --serve 0", tmp_path, **piped) as process:
            url = next(
                filter(None, (re.search(rb"http://[\d.:]+", said) for said in process.stderr))
            )
            process.stdin.write(readings(501, [500]).write_ndjson().encode())
            process.stdin.flush()
            wait_for(lambda: len(hook.requests) > 1 and "900" in (unsent() or ""))
            with urlopen(f"{url[0].decode()}/metrics") as answer:
                metrics = answer.read().decode()
        assert "stream_cluster_open_incidents 1.0" in metrics
        assert 'stream_cluster_incident_open{key=""} 1.0' in metrics
        assert re.search(r"stream_cluster_failed_deliveries_total [1-9]", metrics)
        hook.status, expected = 200, lines_of(tmp_path / "incidents")
        with command(words, tmp_path, **piped):
            wait_for(lambda: len(hook.taken) >= len(expected))
    for message, line in zip(hook.taken, expected, strict=False):
        link = message.pop("link")
        assert line["incident"] in link
        assert message == line | {"text": f"{line['text']} {link}"}


@pytest.mark.slow
def test_sighup_takes_up_a_config_file_unless_it_is_bad(tmp_path):
    log, config, frame = tmp_path / "log", tmp_path / "c.toml", readings(1800, [], hosts=2)
    stretches = iter(frame.with_row_index().iter_slices(600))

    def write(height=None):
        """300 more minutes, with a spike on both hosts. Returns when they are judged."""
        part = next(stretches)
        ms = pl.when(pl.col("index") % 600 // 2 == 100).then(height or "ms").otherwise("ms")
        with log.open("a") as file:
            file.write(part.with_columns(ms=ms).drop("index").write_ndjson())
        wait_for(lambda: len(lines_of(tmp_path / "out")) > part["index"][-1], 200)

    def reload(text):
        config.write_text(text)
        process.send_signal(signal.SIGHUP)
        return next(line for line in process.stderr if b"c.toml again" in line or b"taken" in line)

    def paged(hook):
        return [(one["key"], one["record"]["ms"]) for one in hook.taken if one["status"] == "open"]

    words = "watch log --follow --key host --features ms --time t --config c.toml --output out"
    log.touch()
    with Hook() as old, Hook() as new:
        config.write_text(f'notify = "{old.url}"')
        with command(words, tmp_path) as process:
            write()
            write(900)
            wait_for(lambda: len(old.taken) == 4)
            assert b"again" in reload(f'notify = "{new.url}"\nmute = "host=h0"')
            write(1000)
            bad = [f'notify = "nothing://{SECRET}"', 'mute = "host"', "sensitivity = 0", "x = ["]
            for text in bad:
                said = reload(text)
                assert b"nothing changes" in said and SECRET.encode() not in said
            write(1100)
            reload(f'notify = "{new.url}"\nsensitivity = 0.01')
            write(1200)
            reload(f'notify = "{new.url}"')
            write(9000)
            wait_for(lambda: len(paged(new)) >= 4)
    assert paged(old) == [("h0", 900), ("h1", 900)]
    assert paged(new) == [("h1", 1000), ("h1", 1100), ("h0", 9000), ("h1", 9000)]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    "words",
    [
        "watch log --notify http://127.0.0.1:1/ mailto://me:{}@127.0.0.1",
        "watch --notify http://127.0.0.1:1/ http://me:{}@127.0.0.1:1/",
        "watch log --notfy=http://me:{}@127.0.0.1:1/",
    ],
)
def test_a_misplaced_address_is_never_shown(words, tmp_path):
    append(tmp_path / "log", 0, 10)
    with command(words.format(SECRET), tmp_path) as process:
        said = process.stderr.read()
        assert process.wait() == 2
    assert b"Error" in said and SECRET.encode() not in said


def test_each_message_of_a_storm_has_a_link_in_its_text(tmp_path):
    with Hook() as hook:
        engine = watcher(tmp_path, key="host", notify=hook.url, serve=0)
        engine.run(readings(200, [100], hosts=9))
    assert "digest" in [message["status"] for message in hook.taken]
    assert all(engine.url in message["text"].split()[-1] for message in hook.taken)


@pytest.mark.slow
def test_metrics_name_the_worst_keys_with_an_open_incident(tmp_path):
    frame = readings(41, [40], hosts=130)
    frame[-1, "ms"], frame[-1 - 130 * np.arange(41), "host"] = 1e6, 'a"b\n'
    engine = watcher(tmp_path, key="host", serve=0)
    verdicts = engine.stream(frame)
    next(one for one in verdicts if one.position == len(frame) - 1)
    with urlopen(f"{engine.url}metrics") as answer:
        families = {one.name: one.samples for one in parse_metrics(answer.read().decode())}
    verdicts.close()
    keys = [sample.labels["key"] for sample in families["stream_cluster_incident_open"]]
    assert len(keys) == 100 and 'a"b\n' in keys
    assert families["stream_cluster_open_incidents"][0].value >= 130


@pytest.mark.parametrize("runs", [[None], [1510, None]], ids=["one run", "two"])
def test_an_erased_entity_is_gone_from_the_next_snapshot(runs, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_cluster.alerts.delivery._PATIENCE_WITH_STATE", 0.05)
    points = np.random.default_rng(0).normal(0, 1, (2000, 2))
    records = [
        {"user": f"u{n}", "mail": f"u{n}@shop", "status": "ok", "x": x, "y": y}
        for n, (x, y) in enumerate(points.tolist())
    ]
    records[1200] |= {"user": "carla", "mail": "carla@shop", "x": 54321.25}
    records[1500] |= {"user": "carla", "mail": "carla@shop", "x": 54321.25}
    records[1505] |= {"user": "bruno", "mail": "bruno@shop", "y": 700.0}
    records[1520] = {"user": "carla", "mail": "carla@shop", "status": "erase"}
    (tmp_path / "log").write_text("".join(json.dumps(record) + "\n" for record in records))
    options = {"entity": "user", "delete_when": "status=erase", "features": "x,y", "keep": "mail"}
    with Hook(status=503) as hook:
        for limit in runs:
            model, more = IncrementalDBSCAN(0.5, 5), {"notify": hook.url, "limit": limit}
            Engine(model, state=tmp_path / "s", scale="none", **options, **more).run(
                tmp_path / "log"
            )
    with zipfile.ZipFile(tmp_path / "s/snapshot.zip") as stored:
        content = b"".join(map(stored.read, stored.namelist()))
    assert b"bruno@shop" in content and b"the record was erased" in content
    for trace in (b"carla", b"54321", b"54,321", np.float64(54321.25).tobytes()):
        assert trace not in content
