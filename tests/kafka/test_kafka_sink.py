import json

import numpy as np
import pytest
from brokers import lines, points, positions

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.errors import UsageError

OUTPUTS = ("output", "anomalies", "reports", "changes", "rejects", "record")


@pytest.mark.quick_cases(1)
def test_every_output_gives_a_topic_the_lines_of_its_file_keyed_like_the_input(
    cluster, engine, tmp_path
):
    topic, messages = cluster.topic(), points(1500)
    messages[1400]["value"] = {"x": 500, "y": 500}
    messages[7]["value"] = b"poison"
    cluster.produce(topic, messages)
    topics = {name: cluster.topic(2) for name in OUTPUTS}

    for targets in (
        {name: cluster.url(topics[name]) for name in OUTPUTS},
        {name: tmp_path / name for name in OUTPUTS},
    ):
        engine(IncrementalDBSCAN(0.5), report_every=500, **targets).run(cluster.url(topic))

    key_at = {at: f"key-{n}".encode() for n, at in enumerate(positions(topic, 1500))}
    for name in OUTPUTS:
        sent, written = cluster.consume(topics[name]), (tmp_path / name).read_bytes().splitlines()
        assert written, name
        order = list if name == "record" else sorted
        assert order(message.value() for message in sent) == order(written)
        for message in sent:
            line = json.loads(message.value())
            assert message.key() == key_at.get(line.get("position", line.get("@position")))


def test_events_without_message_keys_are_keyed_by_their_key_field(cluster, kafka):
    verdicts, reports = cluster.topic(), cluster.topic()
    targets = {"output": cluster.url(verdicts), "reports": cluster.url(reports)}
    events = [{"x": n, "site": "åb"[n % 2]} for n in range(10)]
    Engine(OnlineKMeans(1), key="site", **targets, **kafka).run(events)
    for topic, field in ((verdicts, "site"), (reports, "key")):
        sent = cluster.consume(topic)
        assert {message.key().decode() for message in sent} == {"å", "b"}
        assert all(json.loads(m.value())[field] == m.key().decode() for m in sent)


def test_both_clients_send_a_key_to_the_same_partition(cluster):
    topic = cluster.topic(5)
    for client in ("kafka-python", "confluent"):
        options = {"kafka_client": client, "kafka_option": cluster.options, "key": "site"}
        engine = Engine(OnlineKMeans(1), output=cluster.url(topic), **options)
        engine.run([{"x": n, "site": f"s{n}"} for n in range(20)])
    sent = cluster.consume(topic)
    assert (len(sent), len({(message.key(), message.partition()) for message in sent})) == (40, 20)


def test_a_refused_output_topic_leaves_the_other_outputs_alone(cluster, engine, tmp_path):
    topic, output = cluster.topic(), tmp_path / "out.jsonl"
    output.write_text("{}\n")
    with pytest.raises(UsageError, match="is the input"):
        engine(output=cluster.url(topic)).run(cluster.url(topic))
    with pytest.raises(UsageError, match="no topic 'absent'"):
        engine(output=output, overwrite=True, anomalies=cluster.url("absent")).run(
            cluster.url(topic)
        )
    assert lines(output) == [{}]
    assert "absent" not in cluster.topics()


@pytest.mark.quick_cases(1)
def test_a_report_too_long_for_a_message_is_shortened(cluster, kafka, caplog):
    reports = cluster.topic(1)
    X = np.random.default_rng(0).normal(size=(200, 768))
    Engine(OnlineKMeans(80), reports=cluster.url(reports), report_every=200, **kafka).run(X)

    report = json.loads(cluster.consume(reports)[-1].value())
    assert (report["events"], len(report["clusters"])) == (200, 80)
    assert sum(one["size"] for one in report["clusters"]) == 200
    assert any(name.startswith("clusters.center") for name in report["shortened"])
    assert "clusters.center" in caplog.text


@pytest.mark.parametrize(
    "value", ["\x01é" * 30_000, [[0.5] * 9] * 9000, {"a" * 90_000: 1}], ids=type
)
def test_a_line_is_cut_to_the_size_that_the_topic_takes(cluster, kafka, value):
    flagged = cluster.topic(1)
    kafka["kafka_option"] += ["max_request_size=20000"]
    events = [{"x": n, "note": value if n == 1 else "short"} for n in range(3)]
    Engine(OnlineKMeans(1), features="x", keep="note", output=cluster.url(flagged), **kafka).run(
        events
    )

    sent = [message.value() for message in cluster.consume(flagged)]
    assert max(map(len, sent)) < 20_000
    assert [json.loads(line)["position"] for line in sent] == [0, 1, 2]
    assert [json.loads(line).get("shortened") for line in sent] == [None, ["note"], None]


@pytest.mark.quick_cases(1)
def test_a_long_binary_value_does_not_stop_a_run_that_sends_rejects(cluster, topic, engine):
    rejects = cluster.topic(1)
    cluster.produce(topic, [*points(30), {"value": b"\x02\xff" * 200_000, "key": b"k" * 400_000}])
    assert engine(rejects=cluster.url(rejects)).run(cluster.url(topic)).rejected == 1
    [sent] = cluster.consume(rejects)
    assert json.loads(sent.value())["position"].startswith(topic)
