"""Every test that takes `kafka`, `engine` or `command` runs once for each client library."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from brokers import Cluster, MockCluster

from stream_cluster import Engine, OnlineKMeans

REAL_BROKERS = os.environ.get("KAFKA_TEST_BROKERS")


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    return request.param


@pytest.fixture
def cluster(request):
    """A test that asks for `mock` too has faults to inject, which a real broker does not offer."""
    real = REAL_BROKERS and "mock" not in request.fixturenames
    with closing(Cluster(REAL_BROKERS) if real else MockCluster()) as cluster:
        yield cluster


@pytest.fixture
def mock(cluster):
    return cluster


@pytest.fixture
def kafka(cluster, client):
    return {"kafka_client": client, "kafka_option": [*cluster.options]}


@pytest.fixture
def engine(kafka):
    def make(model=None, **options):
        return Engine(model or OnlineKMeans(2), **kafka | {"until_end": True} | options)

    return make


@pytest.fixture
def live(engine):
    """Runs an engine in the background for the length of a `with` block."""

    @contextmanager
    def running(source, model=None, **options):
        made = engine(model, **{"until_end": False} | options)
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(made.run, source)
            try:
                yield outcome
            finally:
                made.stop()
                outcome.result()

    return running


@pytest.fixture
def command(cluster, client, tmp_path):
    """Starts the command line in `tmp_path`."""
    started = []

    def start(*arguments, environment=None):
        options = [f"--kafka-option={option}" for option in cluster.options]
        program = [sys.executable, "-m", "stream_cluster", *map(str, arguments)]
        started.append(
            subprocess.Popen(
                [*program, "--kafka-client", client, *options],
                cwd=tmp_path,
                env=os.environ | (environment or {}),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()
