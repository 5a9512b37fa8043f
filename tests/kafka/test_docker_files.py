"""The compose file's own commands, run outside a container against the mock cluster."""

import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml
from brokers import eventually

from stream_cluster import load

DOCKER = Path(__file__).parents[2] / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


@pytest.mark.slow
def test_the_producer_feeds_the_engine(mock, command, monkeypatch, tmp_path):
    monkeypatch.setenv("STREAM_CLUSTER_KAFKA_API_VERSION", "2.3")
    with socket.create_server(("127.0.0.1", 0)) as free:
        page = f"127.0.0.1:{free.getsockname()[1]}"

    def arguments(service):
        text = " ".join(SERVICES[service]["command"]).replace("kafka:19092", mock.servers)
        return text.replace("/data/", "").replace("0.0.0.0:8000", page).split()

    for topic in ("events", "anomalies"):
        mock.create(topic, 3)
    script = DOCKER / Path(SERVICES["producer"]["entrypoint"][1]).name
    sizes = ["--events=5000", "--rate=50000"]
    subprocess.run([sys.executable, script, *arguments("producer"), *sizes], check=True)
    engine = command(*arguments("engine"))
    eventually(lambda: engine.poll() is not None or mock.consume("anomalies"))
    with urlopen(f"http://{page}/healthz") as answer:
        assert answer.status == 200
    engine.terminate()

    assert engine.wait(60) == 0, engine.stdout.read()
    assert 0 < load(tmp_path / "state").events == sum(mock.committed("stream-cluster", "events", 3))


@pytest.mark.slow
def test_the_script_that_compiles_the_kernels_runs():
    subprocess.run([sys.executable, DOCKER / "compile_kernels.py"], check=True)
