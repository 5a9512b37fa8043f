import json
import logging
import struct
import tracemalloc
from contextlib import closing

import pytest
from brokers import eventually, lines, points, positions

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.errors import UsageError
from stream_cluster.formats.records import Wanted
from stream_cluster.kafka import KafkaSource, merging_reader
from stream_cluster.kafka import source as kafka_source
from stream_cluster.options import Options
from stream_cluster.sources import base

SMALL_FETCHES = ["max_partition_fetch_bytes=2000"]


def read(engine, source):
    return [verdict.position for verdict in engine.stream(source)]


def test_a_topic_gives_the_verdicts_of_a_file_with_the_same_events(
    cluster, topic, engine, tmp_path
):
    messages = points(1500)
    cluster.produce(topic, messages)
    file = tmp_path / "events.jsonl"
    file.write_text("".join(json.dumps(message["value"]) + "\n" for message in messages))

    verdicts = list(engine().stream(cluster.url(topic)))

    assert [verdict.position for verdict in verdicts] == positions(topic, 1500)
    expected = Engine(OnlineKMeans(2)).stream(file)
    assert [verdict[1:] for verdict in verdicts] == [verdict[1:] for verdict in expected]


def test_partitions_that_are_far_ahead_are_paused_and_lose_nothing(
    cluster, topic, engine, kafka, monkeypatch
):
    monkeypatch.setattr(merging_reader, "MOST_WAITING_BYTES", 0)
    monkeypatch.setattr(merging_reader, "LEAST_SHARE_BYTES", 60_000)
    cluster.produce(topic, [m | {"partition": 2 - n // 1000} for n, m in enumerate(points(3000))])
    small = engine(kafka_option=kafka["kafka_option"] + SMALL_FETCHES, batch_size=77)
    expected = [f"{topic}/{2 - n // 1000}/{n % 1000}" for n in range(3000)]
    assert read(small, cluster.url(topic)) == expected


def test_the_time_field_orders_a_backlog_so_that_nothing_is_late(cluster, topic, engine, kafka):
    messages = points(3000)
    for n, message in enumerate(messages):
        message["value"]["at"] = f"2024-03-01T{n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}Z"
        message["timestamp"] = 1_700_000_000_000 + 10**6 * (3 - message["partition"])
    messages[30]["value"]["at"] = "2099-01-01T00:00:00Z"
    cluster.produce(topic, messages)
    model = IncrementalDBSCAN(0.5, window="1m")
    timed = engine(model, time="at", kafka_option=kafka["kafka_option"] + SMALL_FETCHES)

    found = read(timed, cluster.url(topic))

    found.remove(wild := positions(topic, 3000)[30])
    assert found == [at for at in positions(topic, 3000) if at != wild]
    assert (timed.reports.overall().late, timed.reports.overall().rejected) == (0, 0)


def test_key_timestamp_and_partition_are_fields(cluster, topic, engine):
    messages = points(6)
    messages[5]["key"] = b"\xff\x00"
    cluster.produce(topic, messages)
    keyed = engine(key="@partition", time="@timestamp", keep="@key")

    verdicts = list(keyed.stream(cluster.url(topic)))

    assert [verdict.time for verdict in verdicts] == [1_700_000_000 + n for n in range(6)]
    assert verdicts[4].fields == {"@timestamp": 1_700_000_004_000, "@partition": 1, "@key": "key-4"}
    assert verdicts[5].fields["@key"] == "0xff00"
    assert set(keyed.models) == {"0", "1", "2"}
    assert keyed.models["0"].feature_names == ("x", "y")


def test_a_message_field_can_be_a_feature_or_a_filter(cluster, topic, engine):
    cluster.produce(topic, points(30))
    chosen = engine(OnlineKMeans(1), features="@partition,y", where="@partition=2")
    report = chosen.run(cluster.url(topic))
    assert (report.events, report.clusters[0].center[0]) == (10, 2)


@pytest.mark.parametrize(
    "options", [{}, {"time": "at", "delete_when": "state=gone", "where": "Kind=car"}]
)
def test_a_tombstone_deletes_its_point_even_right_after_a_restart(
    cluster, engine, options, tmp_path
):
    topic, options = cluster.topic(1), options | {"entity": "@key", "state": tmp_path}
    cars = [{"key": f"car{n}", "value": {"x": n, "at": 1.7e9 + n, "kind": "car"}} for n in range(4)]
    cluster.produce(topic, [*cars, {"key": "car1", "value": None}])
    engine(IncrementalDBSCAN(), features="x", **options).run(cluster.url(topic))
    cluster.produce(topic, [{"key": "car3", "value": None}])

    model = IncrementalDBSCAN()
    report = engine(model, features="x", **options).run(cluster.url(topic))

    assert model.points().X.ravel().tolist() == [0, 2]
    assert (report.events, report.rejected) == (6, 0)


def test_poison_messages_are_rejected_with_their_positions(cluster, engine, tmp_path):
    topic = cluster.topic(1)
    poison = [b"{oops", b"\xff\xfe\x00", b"", None, b'{"x": "?", "y": 1}', b'{"x":1}\n{"y":2}']
    pretty = {"value": json.dumps({"x": 1, "y": 2}, indent=2)}
    cluster.produce(topic, [*({"key": "k", "value": v} for v in poison), pretty, *points(20, 1)])

    report = engine(rejects=tmp_path / "bad.jsonl", incomplete="reject").run(cluster.url(topic))

    rejects = lines(tmp_path / "bad.jsonl")
    assert [reject["position"] for reject in rejects] == positions(topic, 6, 1)
    assert rejects[0]["text"] == "{oops"
    assert "tombstone" in rejects[3]["reason"]
    assert (report.events, report.rejected) == (21, 6)


def test_a_decoder_reads_binary_values(cluster, engine, tmp_path):
    topic = cluster.topic(1)
    values = [struct.pack(">dd", n, 2 * n) for n in range(5)] + [b"short"]
    cluster.produce(topic, [{"value": value} for value in values])

    def decode(value):
        return dict(zip("ab", struct.unpack(">dd", value), strict=True))

    binary = engine(OnlineKMeans(1), decoder=decode, features="a,b", rejects=tmp_path / "bad.jsonl")
    assert list(binary.run(cluster.url(topic)).clusters[0].center) == [2, 4]
    [reject] = lines(tmp_path / "bad.jsonl")
    assert (reject["position"], reject["text"]) == (f"{topic}/0/5", "short")
    assert "16 bytes" in reject["reason"]


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_topics(cluster, topic, engine, codec):
    cluster.produce(topic, points(300), **{"compression.type": codec})
    assert engine().run(cluster.url(topic)).events == 300


def test_a_restart_reads_only_what_is_new_and_the_group_hears_of_it(
    cluster, topic, engine, tmp_path
):
    options = {"state": tmp_path, "group": topic}
    cluster.produce(topic, points(30))
    assert read(engine(limit=10, **options), cluster.url(topic)) == positions(topic, 10)
    assert cluster.committed(topic, topic, 3) == [4, 3, 3]
    cluster.produce(topic, points(30, first=30))
    assert read(engine(**options), cluster.url(topic)) == positions(topic, 60)[10:]
    assert cluster.committed(topic, topic, 3) == [20, 20, 20]


def test_the_group_is_never_ahead_of_the_snapshot(cluster, topic, live, tmp_path):
    cluster.produce(topic, points(40))
    output = tmp_path / "out.jsonl"
    options = {"state": tmp_path / "state", "snapshot_every": 30, "group": topic, "output": output}
    with live(cluster.url(topic), **options):
        eventually(lambda: len(lines(output)) == 40)
        eventually(lambda: cluster.committed(topic, topic, 3) == [10, 10, 10])
    assert cluster.committed(topic, topic, 3) == [14, 13, 13]


def test_until_end_leaves_what_comes_after_the_start(cluster, topic, engine):
    cluster.produce(topic, points(30))
    source = KafkaSource(cluster.url(topic), engine().options)
    cluster.produce(topic, points(30, first=30))
    assert read(Engine(OnlineKMeans(2)), source) == positions(topic, 30)


def test_until_end_passes_last_offsets_that_hold_no_record(mock, topic, engine, tmp_path):
    mock.produce(topic, points(10, 2))
    for partition in (0, 0, 2):
        mock.append_commit_marker(topic, partition)
    assert read(engine(state=tmp_path, group="g"), mock.url(topic)) == positions(topic, 10, 2)
    assert mock.committed("g", topic, 3) == [7, 5, 1]


def test_an_empty_topic_ends_at_once(cluster, topic, engine):
    assert engine().run(cluster.url(topic)).events == 0


def test_a_live_run_is_not_stalled_by_idle_partitions_and_its_recording_replays(
    cluster, topic, live, tmp_path
):
    output, recording = tmp_path / "out.jsonl", tmp_path / "recording.jsonl"
    with live(cluster.url(topic), output=output, record=recording, keep="@key"):
        for done in range(0, 900, 300):
            cluster.produce(topic, points(300, 2, first=done))
            eventually(lambda done=done: len(lines(output)) == done + 300)

    Engine(OnlineKMeans(2), output=tmp_path / "again.jsonl").run(recording)
    assert (tmp_path / "again.jsonl").read_text() == output.read_text()


def drain(source, count, limit=100):
    found = []
    eventually(lambda: found.extend(source.read(limit).positions) or len(found) >= count)
    return found


@pytest.mark.parametrize("start", ["latest", "2100-01-01"])
def test_starting_after_the_backlog(cluster, topic, kafka, start):
    cluster.produce(topic, points(30))
    options = Options.from_keywords(kafka | {"from": start})
    with closing(KafkaSource(cluster.url(topic), options)) as source:
        cluster.produce(topic, points(1, first=30))
        assert drain(source, 1) == [f"{topic}/0/10"]


@pytest.mark.quick_cases(1)
def test_a_partition_added_during_a_run_is_read(cluster, kafka):
    topic = cluster.topic(1)
    with closing(KafkaSource(cluster.url(topic), Options.from_keywords(kafka))) as source:
        assert len(source.read(1)) == 0
        cluster.widen(topic, 3)
        cluster.produce(topic, points(9))
        assert sorted(drain(source, 9)) == sorted(positions(topic, 9))


@pytest.mark.quick_cases(1)
def test_an_idle_partition_is_read_during_and_after_the_backlog_of_another(cluster, kafka):
    topic = cluster.topic(2)
    cluster.produce(topic, points(25_000, 1))
    with closing(KafkaSource(cluster.url(topic), Options.from_keywords(kafka))) as source:
        found = []
        for late in (0, 1):
            found.extend(source.read(100).positions)
            cluster.produce(topic, [points(1)[0] | {"partition": 1}])
            found += drain(source, 25_001 + late - len(found), 10_000)
    assert sorted(found) == sorted([*positions(topic, 25_000, 1), f"{topic}/1/0", f"{topic}/1/1"])


def test_workers_share_a_topic_by_partitions_and_one_can_take_on_more(
    cluster, topic, engine, tmp_path
):
    cluster.produce(topic, points(30))
    first = read(engine(partitions="0,2", state=tmp_path), cluster.url(topic))
    assert first == [at for at in positions(topic, 30) if "/1/" not in at]
    assert read(engine(state=tmp_path), cluster.url(topic)) == positions(topic, 30)[1::3]
    with pytest.raises(UsageError, match="no partition 3"):
        engine(partitions=[3]).run(cluster.url(topic))


@pytest.mark.parametrize("output", ["output", "incidents", "rejects", "record"])
def test_the_input_cannot_be_an_output(cluster, topic, engine, output):
    with pytest.raises(UsageError, match="is the input"):
        engine(**{output: cluster.url(topic)}).run(cluster.url(topic))


def test_a_message_field_that_no_option_names_is_a_column_but_not_in_the_record(
    cluster, topic, engine
):
    cluster.produce(topic, points(3))
    options = engine(where="note!=@partition").options
    with closing(KafkaSource(cluster.url(topic), options)) as source:
        while not len(records := source.read(3)):
            pass
    assert list(records.columns(Wanted({}, ["@partition"])).texts["@partition"]) == ["0", "1", "2"]
    assert records.parsed([0])[0].keys() == {"x", "y"}


@pytest.mark.quick_cases(1)
def test_large_messages_are_sampled_read_and_held_by_their_bytes(mock, engine, monkeypatch):
    for module, name in ((base, "PEEK_BYTES"), (merging_reader, "MOST_WAITING_BYTES")):
        monkeypatch.setattr(module, name, 2_000_000)
    for module in (kafka_source, merging_reader):
        monkeypatch.setattr(module, "BATCH_BYTES", 500_000)
    monkeypatch.setattr(merging_reader, "LEAST_SHARE_BYTES", 0)
    topic, messages = mock.topic(), points(600)
    for message in messages:
        message["value"]["unused"] = "a" * 100_000
    mock.produce(topic, messages, **{"compression.type": "zstd"})

    with closing(KafkaSource(mock.url(topic), engine().options)) as opened:
        tracemalloc.start()
        *sample, last = opened.peek(10_000)
        batches = [list(batch.positions) for batch in iter(lambda: opened.read(10_000), None)]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

    assert (sum(map(len, sample)), len(last), max(map(len, batches))) == (20, 0, 5)
    assert [at for batch in batches for at in batch] == positions(topic, 600)
    assert peak < 30_000_000  # of the topic's 60 million


def test_lag_is_in_reports(cluster, topic, engine, tmp_path):
    cluster.produce(topic, points(300))
    reports = tmp_path / "reports.jsonl"
    engine(reports=reports, report_every=100).run(cluster.url(topic))
    assert [line["lag"] for line in lines(reports)] == [200, 100, 0]


def test_the_backlog_serves_for_eps_and_for_two_passes(cluster, topic, engine, caplog):
    caplog.set_level(logging.INFO, "stream_cluster")
    cluster.produce(topic, points(900))
    twice = engine(IncrementalDBSCAN("auto"), two_pass=True)
    assert read(twice, cluster.url(topic)) == positions(topic, 900)
    assert "from the first events" in caplog.text


def test_a_state_refuses_another_input(cluster, topic, engine, tmp_path):
    cluster.produce(topic, points(30))
    engine(state=tmp_path / "state").run(cluster.url(topic))
    with pytest.raises(UsageError, match=f"has read the topic {topic}"):
        engine(state=tmp_path / "state").run(cluster.url(cluster.topic()))
    (tmp_path / "file.csv").write_text("x,y\n1,2\n")
    with pytest.raises(UsageError):
        Engine(OnlineKMeans(2), state=tmp_path / "state").run(tmp_path / "file.csv")


def test_the_survey_ends_with_the_backlog_though_messages_keep_coming(cluster, topic, engine):
    cluster.produce(topic, points(30))
    with closing(KafkaSource(cluster.url(topic), engine(until_end=False).options)) as source:
        seen = 0
        for records in source.peek(10_000):
            if not len(records):
                break
            seen += len(records)
            assert seen < 60
            cluster.produce(topic, points(3, first=seen))
    assert seen >= 30
