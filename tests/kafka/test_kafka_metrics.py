"""Messages that each hold many samples of metrics."""

import json

import pytest
from metric_files import STREAMS, readings, rounds

from stream_cluster import Detector, OnlineKMeans
from stream_cluster.errors import UsageError


@pytest.fixture
def client():
    """The clients differ only before values are read, so one will do."""
    return "confluent"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("influx", None),
        ("openmetrics", None),
        ("prometheus", "prometheus"),
        ("telegraf batches", None),
        ("otlp", None),
        ("otlp", "otlp"),
    ],
)
def test_each_sample_has_its_own_position_across_restarts(
    cluster, topic, engine, tmp_path, name, given
):
    samples = list(readings(30))
    messages = [
        {"partition": number % 3, "value": STREAMS[name](own)}
        for number, own in enumerate(rounds(samples))
    ]
    cluster.produce(topic, messages)

    found = []
    for limit in (5, 2, None):  # these stop inside messages
        run = engine(Detector(), format=given, limit=limit, batch_size=7, state=tmp_path)
        for verdict in run.stream(cluster.url(topic)):
            found.append((verdict.position.partition("/")[2], verdict.key, verdict.time))

    assert found == [
        (f"{n // 2 % 3}/{n // 6}/{n % 2}", f'cpu{{core="0",host="{labels["host"]}"}}', time)
        for n, (time, labels, _) in enumerate(samples)
    ]


def test_a_bad_line_or_an_empty_message_spoils_only_itself(cluster, engine, tmp_path):
    topic, rejects = cluster.topic(1), tmp_path / "rejects"
    values = ["m,a=b v=1\r\n\r\nm,a=b v=2", "# nothing\n", "m,a=b v=\nm,a=b v=6\n", "m,a=b v=3"]
    cluster.produce(topic, [{"value": value} for value in [*values, values[0]]])

    report = engine(OnlineKMeans(1), format="influx", rejects=rejects).run(cluster.url(topic))

    positions = [json.loads(line)["position"] for line in rejects.read_text().splitlines()]
    assert positions == [f"{topic}/0/1", f"{topic}/0/2/0"]
    assert (report.events, list(report.clusters[0].center)) == (6, pytest.approx([2.5]))


def test_otlp_in_protobuf_is_refused_by_name(cluster, topic, engine):
    message = b"\n\x1c\n\x18\n\x16\n\x0cservice.name\x12\x06\n\x04shop\x12\0"
    cluster.produce(topic, [{"value": message}] * 3)
    with pytest.raises(UsageError, match="OTLP in protobuf"):
        engine().run(cluster.url(topic))
