"""What a user installs: its declared dependencies, and the wheel in a clean environment."""

import ast
import json
import os
import re
import socket
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "stream_cluster"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRA_OF_PATH = {
    "sklearn.py": "sklearn",
    "spark/": "spark",
    "kafka/confluent": "confluent",
    "kafka/registry/": "registry",
    "formats/avro": "registry",
    "formats/xlsx": "excel",
    "alerts/apprise": "notify",
    "models/topics/embedding": "embed",
}


def imports_of(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_every_import_is_declared_with_a_lower_bound():
    distributions = packages_distributions()
    for source in PACKAGE.rglob("*.py"):
        path, requirements = source.relative_to(PACKAGE).as_posix(), PROJECT["dependencies"]
        for prefix, extra in EXTRA_OF_PATH.items():
            if path.startswith(prefix):
                requirements = requirements + PROJECT["optional-dependencies"][extra]
        bounded = {re.match(r"[\w-]+", line)[0] for line in requirements if ">=" in line}
        for module in set(imports_of(source)) - sys.stdlib_module_names - {"stream_cluster"}:
            names = {name.replace("_", "-").lower() for name in distributions.get(module, [module])}
            assert names & bounded, f"{path} imports {module}"


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }


@pytest.mark.slow
def test_the_wheel_works_alone_and_read_only_at_the_lowest_dependencies(tmp_path, request):
    venv, uv = tmp_path / "venv", [sys.executable, "-m", "uv", "--quiet"]
    python, command = venv / "bin/python", venv / "bin/stream-cluster"
    # uv builds the wheel from the source archive, so a file missing from either shows here.
    subprocess.run([*uv, "build", ROOT, "--out-dir", tmp_path], check=True)
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    lowest = ["--resolution=lowest-direct", "--only-binary=:all:", "-r", ROOT / "pyproject.toml"]
    install = [*uv, "pip", "install", "--link-mode=copy", "-p", python, *lowest, wheel]
    subprocess.run(install, check=True)
    (installed,) = venv.glob("lib/*/site-packages/stream_cluster")
    as_installed = contents(installed)
    assert as_installed.keys() == contents(PACKAGE).keys()
    assert Path("py.typed") in as_installed
    subprocess.run(["chmod", "-R", "a-w", venv], check=True)
    request.addfinalizer(lambda: subprocess.run(["chmod", "-R", "u+w", venv], check=True))

    home = tmp_path / "home"
    home.mkdir()
    outside = {"cwd": home, "env": {"HOME": str(home), "PATH": os.defpath}, "text": True}

    def run(*arguments, status=0):
        done = subprocess.run(arguments, capture_output=True, timeout=600, **outside)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    assert run(command, "--version").strip() == PROJECT["version"]
    assert run(python, "-m", "stream_cluster", "--version").strip() == PROJECT["version"]
    assert run(command, "demo", "--events", "5000").count("planted anomalies") == 2

    for extra in ("sklearn", "spark"):
        message = run(python, "-c", f"import stream_cluster.{extra}", status=1)
        assert f'pip install ".[{extra}]"' in message
    with socket.create_server(("127.0.0.1", 0)) as broker:
        topic = f"kafka://127.0.0.1:{broker.getsockname()[1]}/events"
        message = run(command, "kmeans", topic, "--kafka-client", "confluent", status=2)
    assert 'pip install ".[confluent]"' in message

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    serve = [command, "kmeans", "-", "-k", "1", "--output", "-", "--serve", "0"]
    with subprocess.Popen(serve, **pipes, **outside) as server:
        print(json.dumps({"x": 1.0}), file=server.stdin, flush=True)
        url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
        assert json.loads(server.stdout.readline())["cluster"] == 0
        fetch = build_opener(ProxyHandler({})).open
        assert b"uPlot" in fetch(url).read()
        assert fetch(f"{url}healthz").read() == b"ok\n"
        assert b"stream_cluster_" in fetch(f"{url}metrics").read()
        server.communicate(timeout=60)
    assert server.returncode == 0

    # Permissions do not stop root, so look as well.
    assert contents(installed) == as_installed
    assert any((home / ".cache/stream-cluster").rglob("*.nbc"))
