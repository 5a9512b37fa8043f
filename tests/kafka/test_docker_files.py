"""The compose file's own commands, outside containers, and the demo that does the same job."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml
from apache import ApacheCluster, free_ports
from brokers import Cluster, eventually

from stream_cluster import load

ROOT = Path(__file__).parents[2]
COMPOSE = (ROOT / "docker/compose.yaml").read_text()
SERVICES = yaml.safe_load(re.sub(r"\$\{\w+:-(\w*)\}", r"\1", COMPOSE))["services"]
PROGRAMS = Path(sys.executable).parent


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def answers(url):
    with suppress(OSError), urlopen(url, timeout=30) as answer:
        return answer.status == 200
    return False


@pytest.mark.slow
def test_the_compose_files_commands_run_as_they_are(tmp_path):
    [page] = free_ports(1)
    [topics] = re.findall(r"for topic in ([\w ]+);", SERVICES["topics"]["entrypoint"][-1])
    [address] = re.findall(r"open (http://\S+)", COMPOSE)

    def start(name):
        service = SERVICES[name]
        program, *script = service.get("entrypoint", ["stream-cluster"])
        files = [path.replace("/opt/stream-cluster", f"{ROOT}/docker") for path in script]
        network = {
            "PYTHONPATH": f"{Path(__file__).parent / 'container_network'}{os.pathsep}{ROOT}",
            "PORTS": json.dumps({"kafka:19092": cluster.brokers[0].port, "0.0.0.0:8000": page}),
        }
        environment = os.environ | network | service.get("environment", {})
        command = [PROGRAMS / program, *files, *service["command"]]
        return stack.enter_context(running(command, cwd=tmp_path, env=environment))

    with ExitStack() as stack:
        stack.callback((cluster := ApacheCluster(tmp_path)).close)
        for topic in topics.split():
            cluster.create(topic, 3)
        producer, engine = start("producer"), start("engine")
        eventually(lambda: engine.poll() is not None or cluster.consume("anomalies"), 300)
        assert answers(address.replace(":8000", f":{page}"))
        assert not answers(f"http://127.0.0.1:{page}/")
        for process in (engine, producer):
            process.terminate()
            assert process.wait(120) == 0
        committed = cluster.committed("stream-cluster", "events", 3)
    assert 0 < load(tmp_path / "state").events == sum(committed)


@pytest.mark.slow
def test_the_demo_runs_the_whole_job_and_leaves_nothing_behind(tmp_path):
    port, _, page = ports = free_ports(3)
    # A virtual environment that is up to date, so that the script installs nothing.
    venv, temporary = tmp_path / "venv", tmp_path / "temporary"
    for folder in (venv, temporary):
        folder.mkdir()
    for name in ("bin", "lib", "pyvenv.cfg"):
        (venv / name).symlink_to(PROGRAMS.parent / name)
    (venv / ".installed-.toml").write_bytes((ROOT / "pyproject.toml").read_bytes())
    environment = {"KAFKA_PORT": port, "PAGE_PORT": page, "STREAM_CLUSTER_VENV": venv}
    environment = {
        name: str(value) for name, value in (environment | {"TMPDIR": temporary}).items()
    }

    command = ["nice", "-n", "5", ROOT / "scripts/demo", "--kafka"]
    with running(command, env=os.environ | environment) as demo:
        eventually(lambda: demo.poll() is not None or answers(f"http://127.0.0.1:{page}/"), 600)
        eventually(lambda: Cluster(f"127.0.0.1:{port}").consume("anomalies"), 300)
        demo.send_signal(signal.SIGTERM)
        assert demo.wait(300) == 0
    for port in ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
    assert not list(temporary.iterdir())


@pytest.mark.slow
def test_the_script_that_compiles_the_kernels_runs():
    subprocess.run([sys.executable, ROOT / "docker/compile_kernels.py"], check=True)
