"""The source against Prometheus itself, on loopback, with history that promtool has written."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from prometheus_servers import Prometheus, level, wait_for

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.errors import UsageError

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("prometheus"), reason="no Prometheus"),
]

WEB_CONFIG = """
tls_server_config: {cert_file: certificate.pem, key_file: key.pem}
basic_auth_users: {me: "$2b$04$InK55Zn2SSCvwmSmgCHGGuNDDdEY/6fLyMbfDJsyvk/2fp3/GCe9m"}
"""  # The password is correct-horse.


def history(first, last, every, name="load", hosts="abc", labels=""):
    times = range(first, last, every)
    return [f'{name}{{host="{h}"{labels}}} {level(h, at)} {at}' for h in hosts for at in times]


def read(address, **options):
    engine = Engine(OnlineKMeans(1), features="value", keep="host,value", time="time", **options)
    return {(one.time, one.fields["host"]): one.fields["value"] for one in engine.stream(address)}


@pytest.fixture
def now():
    return int(time.time()) // 60 * 60


def test_history_is_read_whole_within_the_servers_limits(tmp_path, now, caplog):
    first, last = now - 4 * 3600, now - 600
    with Prometheus(tmp_path, "--query.max-samples=5000") as server:
        twin = history(first + 1800, first + 1801, 1, "cores", "a", ',twin="yes"')
        server.backfill([*history(first, last, 15), *history(first, last, 15, "cores"), *twin])
        server.start()
        address, options = f"prometheus://{server.place}?query=", {"until_end": True}

        # These are more steps, and more samples, than it allows in one query.
        got = read(f'{address}load{{host=~".+"}}+1&step=1s', from_=first, **options)
        assert len(got) == 3 * (last - 15 + 300 - first + 1)  # A sample stands for five minutes.
        for at in range(first, last, 997):
            assert {host: got[at, host] for host in "abc"} == server.instant("load + 1", at)

        got = read(f"{address}load / on (host) cores", from_="5h", **options)
        missing = set(range(first, last, 60)) - {at for at, _ in got}
        assert missing == set(range(first + 1800, first + 2101, 60))
        assert "duplicate series" in caplog.text

        for query, problem in [("rate(load", "parse error"), ("load[5m]", "expression type")]:
            with pytest.raises(UsageError, match=problem):
                read(address + query, **options)


def test_tls_a_login_and_a_path_prefix(tmp_path, now, monkeypatch):
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem"
    certify += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(certify.split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "web.yml").write_text(WEB_CONFIG)
    with Prometheus(tmp_path, "--web.config.file=web.yml", "--web.route-prefix=/under") as server:
        server.backfill(history(now - 900, now - 300, 60))
        server.start()
        address = f"prometheuss://me:correct-horse@{server.place}/under?query=load"
        options = {"from_": "1h", "until_end": True}
        with pytest.raises(UsageError, match="certificate is not trusted"):
            read(address, **options)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
        assert read(address, **options)[now - 600, "b"] == level("b", now - 600)
        for right, wrong, problem in [
            ("correct", "wrong", "Check the login"),
            ("/under", "", "path prefix"),
            ("prometheuss", "prometheus", "needs TLS"),
        ]:
            with pytest.raises(UsageError, match=problem):
                read(address.replace(right, wrong), **options)


@contextmanager
def watching(folder, name, address, *options):
    command = [sys.executable, "-m", "stream_cluster", "watch", address, *options]
    command += ["--state", name, "--output", f"{name}.jsonl", "--snapshot-every", "100"]
    with (
        (folder / "said").open("a") as said,
        subprocess.Popen(command, cwd=folder, stdout=said, stderr=said) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def test_killing_either_side_changes_no_result(tmp_path, now):
    def lines(name):
        path = tmp_path / f"{name}.jsonl"
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def wait_until_it_follows():
        goal = 3 * (time.time() - began)
        wait_for(lambda: len(lines("killed")) > goal)

    with Prometheus(tmp_path) as server:
        # With an offset, new steps have data that do not depend on when the server was up.
        server.backfill(history(now - 4200, now - 2400, 1))
        server.start()
        address = f"prometheus://{server.place}?query=load offset 1h&step=1s&delay=1s"
        start = ["--from", str(began := now - 600)]
        with watching(tmp_path, "killed", address, *start):
            wait_until_it_follows()
            server.kill()
            wait_for(lambda: "Cannot reach" in (tmp_path / "said").read_text())
            server.start()
            wait_until_it_follows()
        with watching(tmp_path, "killed", address, *start) as process:
            wait_until_it_follows()
            process.terminate()
            assert process.wait() == 0
        with watching(tmp_path, "calm", address, *start, "--until-end") as process:
            assert process.wait() == 0

    killed = lines("killed")
    assert "Resuming after" in (tmp_path / "said").read_text()
    assert killed == lines("calm")[: len(killed)]
    assert {json.loads(line)["@series"] for line in killed} == {
        f'load{{host="{h}"}}' for h in "abc"
    }
