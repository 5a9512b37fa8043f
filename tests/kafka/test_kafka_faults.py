import ctypes
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from brokers import (
    FETCH,
    LIST_OFFSETS,
    OFFSET_COMMIT,
    PRODUCE,
    MockCluster,
    eventually,
    lines,
    points,
    positions,
)
from confluent_kafka import KafkaError

from stream_cluster import Engine, OnlineKMeans, load
from stream_cluster.common import outage
from stream_cluster.errors import RunError, UsageError
from stream_cluster.kafka import KafkaSource, sink
from stream_cluster.options import Options


def sent_positions(cluster, topic):
    return {json.loads(message.value())["position"] for message in cluster.consume(topic)}


@pytest.mark.slow
def test_kill_and_resume_learns_each_event_once(cluster, command, tmp_path):
    topic, copies, count = cluster.topic(), cluster.topic(), 6000
    messages, output = points(count), tmp_path / "out.jsonl"
    arguments = ["kmeans", cluster.url(topic), "-k", 2, "--state", "state", "--output", output]
    arguments += ["--snapshot-every", 700, "--batch-size", 100, "--scale", "none"]
    arguments += ["--record", cluster.url(copies)]

    cluster.produce(topic, messages[:4000])
    process = command(*arguments)
    eventually(lambda: len(lines(output)) > 1500)
    process.kill()
    process.wait()
    cluster.produce(topic, messages[4000:])
    last = command(*arguments, "--until-end")
    assert last.wait(90) == 0, last.stdout.read()

    assert [line["position"] for line in lines(output)] == positions(topic, count)
    recorded = {json.loads(message.value()).get("@position") for message in cluster.consume(copies)}
    assert recorded == {None, *positions(topic, count)}
    X = np.array([[message["value"]["x"], message["value"]["y"]] for message in messages])
    report = load(tmp_path / "state").report()
    assert [cluster.size for cluster in report.clusters] == [count / 2] * 2
    assert report.sse == pytest.approx(count / 2 * (X[::2].var(0) + X[1::2].var(0)).sum())


@pytest.mark.slow
def test_the_broker_goes_down_and_comes_back(mock, live, caplog, tmp_path):
    topic, output = mock.topic(), tmp_path / "out.jsonl"
    mock.produce(topic, points(300))
    with live(mock.url(topic), output=output):
        eventually(lambda: len(lines(output)) == 300)
        mock.call("broker_set_down", 1)
        eventually(lambda: "Cannot reach" in caplog.text)
        mock.call("broker_set_up", 1)
        mock.produce(topic, points(300, first=300))
        eventually(lambda: len(lines(output)) == 600 and "is back" in caplog.text)
    assert sorted(line["position"] for line in lines(output)) == sorted(positions(topic, 600))


@pytest.mark.slow
def test_a_run_that_should_end_gives_up_on_a_broker_that_stays_down(mock, engine, monkeypatch):
    monkeypatch.setattr(outage, "OUTAGE_SECONDS", 0.5)
    topic = mock.topic()
    mock.produce(topic, points(30))
    opened = KafkaSource(mock.url(topic), engine().options)
    mock.call("broker_set_down", 1)
    with pytest.raises(RunError, match=r"cannot read .* no answer"):
        Engine(OnlineKMeans(2)).run(opened)


@pytest.mark.slow
def test_the_leader_changes(mock, live, caplog, tmp_path):
    with closing(MockCluster(brokers=2)) as pair:
        topic, verdicts, recording = pair.topic(1), pair.topic(1), tmp_path / "recording.jsonl"
        for name in (topic, verdicts):
            pair.call("partition_set_leader", name, 0, 1)
        pair.produce(topic, points(300, 1))
        with live(pair.url(topic), output=pair.url(verdicts), record=recording):
            eventually(lambda: len(lines(recording)) == 301)
            for name in (topic, verdicts):
                pair.call("partition_set_leader", name, 0, 2)
            pair.produce(topic, points(300, 1, first=300))
            eventually(lambda: len(lines(recording)) == 601 and "Broker 2 now leads" in caplog.text)
        assert [line["@position"] for line in lines(recording)[1:]] == positions(topic, 600, 1)
        assert sent_positions(pair, verdicts) == set(positions(topic, 600, 1))


@pytest.mark.quick_cases(1)
def test_passing_failures_are_retried(mock, engine):
    topic, verdicts = mock.topic(), mock.topic()
    mock.produce(topic, points(300))
    mock.fail(FETCH, KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError._TRANSPORT)
    mock.fail(PRODUCE, KafkaError.NOT_ENOUGH_REPLICAS, KafkaError._TRANSPORT)
    assert engine(output=mock.url(verdicts)).run(mock.url(topic)).events == 300
    assert sent_positions(mock, verdicts) == set(positions(topic, 300))


def test_a_failed_send_stops_the_run_and_no_snapshot_covers_it(mock, engine, tmp_path):
    topic, verdicts = mock.topic(), mock.topic(1)
    mock.produce(topic, points(300))
    options = {"output": mock.url(verdicts), "state": tmp_path, "group": "g"}
    mock.fail(PRODUCE, KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(RunError, match=r"(?i)cannot write .*authorization"):
        engine(**options).run(mock.url(topic))
    assert load(tmp_path).events == 0
    assert not any(mock.committed("g", topic, 3))

    assert engine(**options).run(mock.url(topic)).events == 300
    assert sent_positions(mock, verdicts) == set(positions(topic, 300))


def test_a_failed_send_is_an_error_without_a_state_too(mock, kafka):
    verdicts = mock.topic(1)
    mock.fail(PRODUCE, KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(RunError, match="cannot write"):
        Engine(OnlineKMeans(1), output=mock.url(verdicts), **kafka).run([{"x": 1}])


@pytest.mark.slow
def test_a_stalled_broker_holds_the_run_back(mock, kafka, caplog, monkeypatch):
    monkeypatch.setattr(sink, "MOST_UNCONFIRMED_LINES", 500)
    verdicts, given = mock.topic(), []

    def events():
        for n in range(5000):
            if n == 1000:
                mock.call("broker_set_down", 1)
            given.append(n)
            yield {"x": n}

    engine = Engine(OnlineKMeans(1), output=mock.url(verdicts), batch_size=100, **kafka)
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(engine.run, events())
        eventually(lambda: "slow or down" in caplog.text)
        held_at = len(given)
        mock.call("broker_set_up", 1)
        assert outcome.result().events == 5000
    assert held_at < 2000
    assert sent_positions(mock, verdicts) == set(range(5000))


@pytest.mark.slow
def test_a_send_to_a_broker_that_stays_down_times_out(mock, kafka):
    kafka["kafka_option"] += ["delivery_timeout_ms=2000", "request_timeout_ms=1000"]
    engine = Engine(OnlineKMeans(1), output=mock.url(mock.topic()), batch_size=1, **kafka)
    with pytest.raises(RunError, match="cannot write"):
        for verdict in engine.stream(np.ones((10, 1))):
            if verdict.position == 0:
                mock.call("broker_set_down", 1)


def test_a_refused_read_stops_with_the_cause(mock, engine):
    topic = mock.topic()
    mock.produce(topic, points(30))
    mock.fail_partition(topic, 1, FETCH, KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(RunError, match=r"(?i)cannot read .*authorization"):
        engine().run(mock.url(topic))


def test_a_refused_commit_is_only_a_warning(mock, engine, caplog, tmp_path):
    topic = mock.topic()
    mock.produce(topic, points(30))
    mock.fail(OFFSET_COMMIT, *[KafkaError.GROUP_AUTHORIZATION_FAILED] * 50)
    assert engine(state=tmp_path, group="g").run(mock.url(topic)).events == 30
    assert "Cannot commit offsets" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("role", ["source", "sink"])
def test_a_broker_that_is_not_there_yet_is_waited_for(mock, live, caplog, role, tmp_path):
    mock.call("broker_set_down", 1)
    output, address = tmp_path / "out.jsonl", mock.url("events")
    source, sinks = (address, {}) if role == "source" else ([{"x": 1}] * 30, {"record": address})
    with live(source, output=output, **sinks):
        eventually(lambda: "Cannot reach" in caplog.text)
        assert f"Waiting for Kafka at {mock.servers}" in caplog.text
        mock.create("events", 3)
        mock.call("broker_set_up", 1)
        mock.produce("events", points(30))
        eventually(lambda: len(lines(output)) == 30)


@pytest.mark.slow
def test_a_run_that_waits_for_its_broker_can_be_stopped(command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        process = command("kmeans", f"kafka://127.0.0.1:{closed.getsockname()[1]}/events")
        assert "Waiting for Kafka" in process.stdout.readline()
        process.terminate()
        assert process.wait(60) == 0, process.stdout.read()


def test_an_unknown_topic_is_a_clear_error_and_is_not_created(cluster, engine):
    topic = cluster.topic()
    with pytest.raises(UsageError, match=f"no topic '{topic}s'.*did you mean '{topic}'"):
        engine().run(cluster.url(f"{topic}s"))
    assert f"{topic}s" not in cluster.topics()


def test_a_saved_offset_that_retention_removed_stops_the_run(mock, engine, caplog, tmp_path):
    topic = mock.topic(1)
    mock.produce(topic, points(100, 1))
    engine(state=tmp_path).run(mock.url(topic))
    for first in (100, 170):
        mock.produce(topic, points(70, 1, first))
    mock.delete_records(topic, 0, before=170)

    with pytest.raises(RunError, match=r"70 events are gone.*100 to 169.*--accept-loss"):
        engine(state=tmp_path).run(mock.url(topic))
    assert engine(state=tmp_path, accept_loss=True).run(mock.url(topic)).events == 170
    assert "70 events are gone" in caplog.text


@pytest.mark.parametrize("accept_loss", [False, True])
def test_retention_overtakes_a_run(mock, engine, accept_loss):
    topic = mock.topic(1)
    for first in (0, 70):
        mock.produce(topic, points(70, 1, first))
    opened = KafkaSource(mock.url(topic), engine(accept_loss=accept_loss).options)
    mock.delete_records(topic, 0, before=70)
    if accept_loss:
        assert Engine(OnlineKMeans(2)).run(opened).events == 70
    else:
        with pytest.raises(RunError, match="70 events are gone"):
            Engine(OnlineKMeans(2)).run(opened)


def make_anew(cluster, topic, count):
    cluster.delete(topic)
    cluster.create(topic, 3)
    cluster.produce(topic, points(count, first=3000))


@pytest.mark.parametrize("count", [0, 900])
def test_a_topic_that_was_made_anew_is_refused(cluster, topic, engine, count, tmp_path):
    cluster.produce(topic, points(300))
    engine(state=tmp_path).run(cluster.url(topic))
    make_anew(cluster, topic, count)
    with pytest.raises(UsageError, match=r"made anew.*--accept-loss"):
        engine(state=tmp_path).run(cluster.url(topic))
    assert load(tmp_path).events == 300


def test_a_mirror_with_other_offsets_is_refused(mock, topic, engine, tmp_path):
    mock.produce(topic, points(300))
    engine(state=tmp_path).run(mock.url(topic))
    with closing(MockCluster()) as mirror:
        mirror.create(topic, 3)
        mirror.produce(topic, points(600, first=150))
        with pytest.raises(UsageError, match="another cluster"):
            engine(state=tmp_path).run(mirror.url(topic))


@pytest.mark.slow
# The mock crashes if confluent fetches from such a partition. Apache Kafka's tests have that case.
@pytest.mark.parametrize(
    ("client", "when"),
    [("kafka-python", "at the start"), ("kafka-python", "later"), ("confluent", "at the start")],
)
def test_a_partition_without_a_leader_is_waited_for(mock, topic, live, caplog, when, tmp_path):
    output = tmp_path / "out.jsonl"
    mock.produce(topic, points(30))
    if when == "at the start":
        mock.call("partition_set_leader", topic, 1, -1)
    with live(mock.url(topic), output=output):
        if when == "later":
            eventually(lambda: len(lines(output)) == 30)
            mock.call("partition_set_leader", topic, 1, -1)
        eventually(lambda: "Waiting for it" in caplog.text)
        mock.call("partition_set_leader", topic, 1, 1)
        mock.produce(topic, points(30, first=30))
        eventually(lambda: len(lines(output)) == 60 and "is back" in caplog.text)


def test_offsets_that_are_not_available_at_the_start_are_asked_for_again(mock, topic, engine):
    mock.produce(topic, points(30))
    mock.fail(LIST_OFFSETS, *[KafkaError.OFFSET_NOT_AVAILABLE] * 2)
    assert engine().run(mock.url(topic)).events == 30


@pytest.mark.slow
def test_a_slow_link_can_be_given_longer(mock, topic, kafka, caplog):
    options = kafka | {"kafka_option": [*mock.options, "request_timeout_ms=60000"]}
    mock.call("broker_push_request_error_rtts", 1, LIST_OFFSETS, ctypes.c_size_t(1), 0, 3500)
    KafkaSource(mock.url(topic), Options.from_keywords(options)).close()
    assert "Cannot reach" not in caplog.text


def test_a_marker_that_compaction_has_emptied_is_passed(mock, engine):
    topic = mock.topic(1)
    for first in (0, 10):
        mock.produce(topic, points(10, 1, first))
        mock.append_commit_marker(topic, 0, emptied=True)
    assert engine().run(mock.url(topic)).events == 20


@pytest.mark.slow
def test_an_idle_topic_is_fetched_only_a_few_times_a_second(mock, topic, client):
    options = Options.from_keywords({"kafka_client": client, "kafka_option": "api_version=2.3"})
    with closing(KafkaSource(mock.url(topic), options)) as source:
        began = time.monotonic()
        mock.call("start_request_tracking")
        eventually(lambda: len(source.read(1)) == 0 and mock.count_requests(FETCH) >= 5)
        assert mock.count_requests(FETCH) <= 2 + 3 * (time.monotonic() - began)
