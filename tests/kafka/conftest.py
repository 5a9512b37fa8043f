"""Every test that takes `kafka`, `engine` or `command` runs once for each client library."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from brokers import MockCluster

from stream_cluster import Engine, OnlineKMeans


@pytest.fixture(autouse=True)
def notices(caplog):
    caplog.set_level(logging.INFO, "stream_cluster")


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    return request.param


@pytest.fixture
def mock():
    with closing(MockCluster()) as cluster:
        yield cluster


@pytest.fixture
def cluster(mock):
    """A test that needs only this also runs on Apache Kafka, if `test_kafka_apache` lists it."""
    return mock


@pytest.fixture
def topic(cluster):
    return cluster.topic()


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
