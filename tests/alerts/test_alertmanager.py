"""A real Alertmanager on loopback, with a webhook behind it that stands for the pager."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from paging import incidents, series
from webhooks import Hook, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("prometheus-alertmanager"), reason="no Alertmanager"),
]

CONFIG = """
route: {{receiver: pager, group_by: [tags_host], group_wait: 1s, group_interval: 1s}}
receivers: [{{name: pager, webhook_configs: [{{url: "{url}", send_resolved: true}}]}}]
"""


class Alertmanager:
    def __init__(self, folder, pager):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.host = f"127.0.0.1:{free.getsockname()[1]}"
        self.address, self._folder, self._pager = f"alertmanager://{self.host}", folder, pager
        (folder / "alertmanager.yml").write_text(CONFIG.format(url=pager.url))

    def start(self):
        options = [f"--web.listen-address={self.host}", "--cluster.listen-address="]
        options += ["--config.file=alertmanager.yml", "--storage.path=storage"]
        self._process = subprocess.Popen(
            ["prometheus-alertmanager", *options], cwd=self._folder, stderr=subprocess.DEVNULL
        )
        wait_for(lambda: self.firing() is not None)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def firing(self):
        with suppress(OSError), urlopen(f"http://{self.host}/api/v2/alerts") as answer:
            return json.load(answer)

    def pages(self):
        return [message["status"] for message in self._pager.taken]

    def paged_for(self):
        alerts = (alert for message in self._pager.taken for alert in message["alerts"])
        return {one["annotations"]["summary"] for one in alerts if one["status"] == "firing"}


@pytest.fixture
def alertmanager(tmp_path):
    with Hook() as pager:
        server = Alertmanager(tmp_path, pager)
        server.start()
        yield server
        server.stop()


class Stream:
    """Readings with no time field, so that no pause of the test's is a silence."""

    def __init__(self, source, append):
        self.source, self._append, self._count = source, append, 0
        self.write(300)

    def write(self, count, level=100):
        values = np.random.default_rng(self._count).uniform(0.95, 1.05, count) * level
        self._append([{"tags": {"host": "a"}, "ms": value} for value in values.tolist()])
        self._count += count


@pytest.fixture
def log(tmp_path):
    def append(records):
        with (tmp_path / "log").open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    return Stream("log --follow", append)


@pytest.fixture
def topic(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "kafka")
    from brokers import MockCluster

    def append(records):
        cluster.produce("readings", [{"value": record} for record in records])

    with closing(MockCluster()) as cluster:
        cluster.create("readings", 1)
        options = "".join(f" --kafka-option {option}" for option in cluster.options)
        yield Stream(cluster.url("readings") + options, append)


@contextmanager
def replica(folder, name, stream, address):
    words = f"watch {stream.source} --key tags.host --state {name} --notify {address}"
    command = [sys.executable, "-m", "stream_cluster", *words.split()]
    command += ["--incidents", f"{name}.jsonl"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def statuses(folder, name):
    path = folder / f"{name}.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line)["status"] for line in lines]


def test_two_replicas_give_one_page_through_a_restart_of_each_side(alertmanager, topic, tmp_path):
    address = f"{alertmanager.address}?severity=page"
    with ExitStack() as running:
        first, _ = (running.enter_context(replica(tmp_path, name, topic, address)) for name in "ab")
        topic.write(3, 900)
        wait_for(lambda: statuses(tmp_path, "a") == statuses(tmp_path, "b") == ["open"], 200)
        wait_for(lambda: alertmanager.pages() == ["firing"])
        (alert,) = alertmanager.firing()
        assert alert["labels"] == {
            "alertname": "StreamCluster",
            "severity": "page",
            "tags_host": "a",
            "feature": "ms",
            "change": "up",
        }

        first.terminate()
        assert first.wait() == 0
        running.enter_context(replica(tmp_path, "a", topic, address))
        alertmanager.stop()
        alertmanager.start()
        wait_for(alertmanager.firing)  # It had forgotten the alert, and is told again.

        topic.write(60)
        wait_for(lambda: statuses(tmp_path, "a") == statuses(tmp_path, "b") == ["open", "resolved"])
        wait_for(lambda: alertmanager.firing() == [] and alertmanager.pages()[-1] == "resolved")
    assert alertmanager.pages() == ["firing", "resolved"]


def test_a_restarted_run_keeps_its_alert_alive_and_ends_it(alertmanager, log, tmp_path):
    log.write(3, 900)
    options = {"key": "tags.host", "state": tmp_path / "a", "notify": alertmanager.address}
    incidents(tmp_path / "log", **options)
    alertmanager.stop()
    with replica(tmp_path, "a", log, alertmanager.address):
        time.sleep(1)
        alertmanager.start()
        wait_for(alertmanager.firing)
        log.write(60)
        wait_for(lambda: alertmanager.firing() == [])


def test_news_pages_even_if_the_incident_is_over_in_a_moment(alertmanager):
    messages = [f"served /item/{n}" for n in range(4000)]
    messages[3000], messages[3020] = "INFO settings reloaded", "FATAL disk failure"
    lines = incidents(series(message=messages), notify=alertmanager.address)
    assert alertmanager.firing() == []
    wait_for(lambda: alertmanager.pages()[-1:] == ["resolved"])
    assert alertmanager.paged_for() == {one["text"] for one in lines[-1]["news"]}
    assert len(alertmanager.paged_for()) == 2


def test_what_ended_long_before_a_replica_came_back_pages_nobody(alertmanager, log, tmp_path):
    values = np.random.default_rng(0).uniform(95, 105, 1000)
    values[500], values[990] = 900, 1
    frame = series(ms=values, tags=[{"host": "a"}] * 1000)
    frame.with_columns(frame["time"].dt.offset_by("-10y")).write_ndjson(tmp_path / "log")
    with replica(tmp_path, "a", log, alertmanager.address):
        wait_for(alertmanager.pages, 200)
    assert [text.split(",")[0] for text in alertmanager.paged_for()] == ["a: ms is 1"]
