"""`watch` finds its time field by itself, and a topic's partitions must be merged by that field."""

from brokers import lines, points, positions

from stream_cluster import Detector


def test_a_backfilled_topic_is_read_in_order_and_no_key_seems_silent(
    cluster, topic, engine, tmp_path
):
    messages = points(1500)
    for n, message in enumerate(messages):
        message["value"] = {"time": 1_700_000_000 + 20 * n, "host": f"web{n % 3}", "ms": n % 7}
        message["timestamp"] = 1_800_000_000_000 + n // 300  # when it was loaded
    cluster.produce(topic, messages)
    output, incidents = tmp_path / "output.jsonl", tmp_path / "incidents.jsonl"
    options = {"key": "host", "state": tmp_path / "state", "output": output, "incidents": incidents}

    for limit in (500, None):
        engine(Detector(), limit=limit, **options).run(cluster.url(topic))

    assert [line["position"] for line in lines(output)] == positions(topic, 1500)
    assert not lines(incidents)


def test_values_without_a_time_are_merged_by_their_timestamps(cluster, topic, engine, tmp_path):
    cluster.produce(topic, points(300))
    runs = (engine(Detector(), limit=limit, state=tmp_path) for limit in (100, None))
    found = [verdict.position for run in runs for verdict in run.stream(cluster.url(topic))]
    assert found == positions(topic, 300)


def test_a_field_that_comes_late_is_watched(cluster, topic, engine):
    messages = points(1500)
    for n, message in enumerate(messages):
        late = {"queue": 900 if n == 1450 else n % 5} if n >= 1200 else {}
        message["value"] = {"time": 1_700_000_000 + 20 * n, "ms": n % 7} | late
    cluster.produce(topic, messages)
    verdicts = engine(Detector()).stream(cluster.url(topic))
    assert [one.position for one in verdicts if one.anomaly][:1] == [positions(topic, 1500)[1450]]


def test_a_partition_can_be_muted(cluster, topic, engine, tmp_path):
    messages = points(1500)
    for n, message in enumerate(messages):
        ms = 900 if n in (900, 1201) else n % 7
        message["value"] = {"time": 1_700_000_000 + 20 * n, "ms": ms}
    cluster.produce(topic, messages)
    engine(Detector(), mute="@partition=1", incidents=tmp_path / "lines").run(cluster.url(topic))
    opened = [line["position"] for line in lines(tmp_path / "lines") if line["status"] == "open"]
    assert messages[1201]["partition"] == 1 and opened == [positions(topic, 1500)[900]]
