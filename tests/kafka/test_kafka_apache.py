"""Both clients against Apache Kafka. The tests share one cluster, and so one process."""

import base64
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
import trustme
from apache import SCRIPT, ApacheCluster, free_ports
from brokers import eventually, lines, points, positions
from confluent_kafka import Producer, admin
from cryptography.hazmat.primitives import serialization
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.record import MemoryRecords
from test_kafka_faults import (  # noqa: F401 (they run here too)
    make_anew,
    sent_positions,
    test_a_topic_that_was_made_anew_is_refused,
    test_an_unknown_topic_is_a_clear_error_and_is_not_created,
    test_kill_and_resume_learns_each_event_once,
)
from test_kafka_sink import (  # noqa: F401
    test_a_long_binary_value_does_not_stop_a_run_that_sends_rejects,
    test_a_report_too_long_for_a_message_is_shortened,
    test_both_clients_send_a_key_to_the_same_partition,
    test_every_output_gives_a_topic_the_lines_of_its_file_keyed_like_the_input,
)
from test_kafka_source import (  # noqa: F401
    read,
    test_a_live_run_is_not_stalled_by_idle_partitions_and_its_recording_replays,
    test_a_partition_added_during_a_run_is_read,
    test_a_restart_reads_only_what_is_new_and_the_group_hears_of_it,
    test_a_topic_gives_the_verdicts_of_a_file_with_the_same_events,
    test_an_idle_partition_is_read_during_and_after_the_backlog_of_another,
    test_compressed_topics,
    test_partitions_that_are_far_ahead_are_paused_and_lose_nothing,
    test_starting_after_the_backlog,
)

from stream_cluster import Engine, OnlineKMeans, load
from stream_cluster.errors import RunError, UsageError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("apache")]

CLIENTS = ("kafka-python", "confluent")
PASSWORD = "correct=horse,battery"
SET = admin.AlterConfigOpType.SET


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("keys"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, identity in (("broker", "127.0.0.1"), ("client", "reader.example")):
        issued = authority.issue_cert(identity)
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        text = key.private_bytes(*pem, serialization.NoEncryption())
        (folder / f"{name}.pem").write_bytes(text + issued.cert_chain_pems[0].bytes())
    return folder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, keys):
    ports = free_ports(4)
    names = ("PLAINTEXT", "CONTROLLER", "SSL", "SASL_SSL")
    jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
    security = "org.apache.kafka.common.security"
    settings = {
        "listeners": ",".join(f"{n}://127.0.0.1:{p}" for n, p in zip(names, ports, strict=True)),
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,"
        "SASL_SSL:SASL_SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
        jaas("scram-sha-512"): f"{security}.scram.ScramLoginModule required;",
        # With no more settings, the broker checks a token itself, and takes an unsigned one.
        jaas("oauthbearer"): f"{security}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";',
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "super.users": "User:ANONYMOUS",
    }
    with closing(ApacheCluster(tmp_path_factory.mktemp("kafka"), ports, settings)) as cluster:
        cluster.tls, cluster.sasl = (f"kafka://127.0.0.1:{port}" for port in ports[2:])
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        user = admin.UserScramCredentialUpsertion("reader", scram, PASSWORD.encode())
        cluster.admin.alter_user_scram_credentials([user])["reader"].result()
        yield cluster


def test_the_script_refuses_a_port_that_is_in_use(cluster):
    port = str(cluster.brokers[0].port)
    ended = subprocess.run([SCRIPT, "--port", port], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert "in use" in ended.stderr


def test_from_a_time_inside_the_backlog(cluster, topic, engine):
    cluster.produce(topic, [*points(300), *points(2, 2, first=300)])
    everything = positions(topic, 302)
    assert read(engine(from_=1_700_000_100), cluster.url(topic)) == everything[100:]
    assert read(engine(from_=1_700_000_300.5), cluster.url(topic)) == everything[301:]


def in_transaction(producer, topic, messages):
    producer.begin_transaction()
    for message in messages:
        producer.produce(topic, **message | {"value": json.dumps(message["value"])})
    assert producer.flush(90) == 0


def transactional_producer(cluster, name):
    config = {"bootstrap.servers": cluster.servers, "transactional.id": name, "log_level": 0}
    producer = Producer(config | {"transaction.timeout.ms": 600_000})
    producer.init_transactions(90)
    return producer


def test_only_committed_transactions_are_read(cluster, engine, tmp_path):
    topic = cluster.topic(1)
    producer, options = transactional_producer(cluster, topic), {"keep": "@key", "state": tmp_path}

    def keys_read():
        return [verdict.fields["@key"] for verdict in engine(**options).stream(cluster.url(topic))]

    for first in (0, 10, 20, 30):
        in_transaction(producer, topic, points(10, 1, first))
        (producer.abort_transaction if first % 20 else producer.commit_transaction)(90)
    in_transaction(producer, topic, points(10, 1, 40))
    cluster.produce(topic, points(10, 1, 50))  # behind the open transaction
    assert keys_read() == [f"key-{n}" for n in (*range(10), *range(20, 30))]

    producer.commit_transaction(90)
    eventually(lambda: len(cluster.consume(topic)) == 40)
    assert keys_read() == [f"key-{n}" for n in range(40, 60)]


def has_empty_marker(broker, topic):
    for segment in broker.folder.glob(f"{topic}-0/*.log"):
        with suppress(FileNotFoundError):
            records = MemoryRecords(segment.read_bytes())
            while records.has_next():
                batch = records.next_batch()
                if batch.is_control_batch and not batch.records_count:
                    return True
    return False


def test_a_compacted_transactional_topic(cluster, tmp_path):
    eager = {"segment_ms": 1, "min_cleanable_dirty_ratio": 0, "delete_retention_ms": 0}
    topic = cluster.topic(1, cleanup_policy="compact", **eager)
    now = [message | {"timestamp": 0} for message in points(20, 1)]
    producer = transactional_producer(cluster, topic)
    in_transaction(producer, topic, now)
    producer.commit_transaction(90)
    in_transaction(producer, topic, now)
    transactional_producer(cluster, topic)  # which aborts that, with a marker that can be emptied

    def run(client, state):
        options = {"kafka_client": client, "until_end": True, "keep": "@key"}
        engine = Engine(OnlineKMeans(2), state=tmp_path / f"{client}-{state}", **options)
        return {verdict.fields["@key"] for verdict in engine.stream(cluster.url(topic))}

    eventually(lambda: len(cluster.consume(topic)) == 20)
    for client in CLIENTS:
        assert len(run(client, "early")) == 20
    cluster.produce(topic, now)

    def is_compacted():
        cluster.produce(topic, now[:1])
        time.sleep(0.2)
        return has_empty_marker(cluster.brokers[0], topic)

    eventually(is_compacted)
    for client in CLIENTS:
        # The message that the early state read last is gone, which is no sign of another log.
        assert run(client, "early") == run(client, "late") == {one["key"] for one in now}


def test_retention_removes_unread_events(cluster, engine, caplog, tmp_path):
    topic = cluster.topic(1)
    cluster.produce(topic, points(100, 1))
    engine(state=tmp_path).run(cluster.url(topic))
    cluster.produce(topic, points(70, 1, 100))
    day = admin.ConfigEntry("retention.ms", "86400000", incremental_operation=SET)
    resource = admin.ConfigResource("topic", topic, incremental_configs=[day])
    cluster.admin.incremental_alter_configs([resource])[resource].result()
    eventually(lambda: cluster.offsets(topic, admin.OffsetSpec.earliest) == [170])
    cluster.produce(topic, [message | {"timestamp": 0} for message in points(30, 1)])

    with pytest.raises(RunError, match=r"70 events are gone.*100 to 169"):
        engine(state=tmp_path).run(cluster.url(topic))
    assert engine(state=tmp_path, accept_loss=True).run(cluster.url(topic)).events == 130


def test_a_topic_made_anew_with_the_same_messages_is_known_by_its_id(
    cluster, topic, engine, client, tmp_path
):
    cluster.produce(topic, points(30))
    engine(state=tmp_path).run(cluster.url(topic))
    other = {"state": tmp_path, "kafka_client": CLIENTS[client == CLIENTS[0]]}
    assert engine(**other).run(cluster.url(topic)).events == 30
    cluster.delete(topic)
    cluster.create(topic, 3)
    cluster.produce(topic, points(90))

    with pytest.raises(UsageError, match="deleted and made anew"):
        engine(**other).run(cluster.url(topic))
    assert engine(accept_loss=True, **other).run(cluster.url(topic)).events == 120


def test_a_live_run_stops_when_its_topic_is_made_anew(cluster, topic, live, tmp_path):
    cluster.produce(topic, points(30))
    output = tmp_path / "out.jsonl"
    with (
        pytest.raises(UsageError, match="made anew"),
        live(cluster.url(topic), output=output) as run,
    ):
        eventually(lambda: len(lines(output)) == 30)
        make_anew(cluster, topic, 900)
        eventually(run.done)


def test_tls_with_a_client_certificate(cluster, topic, engine, keys):
    cluster.produce(topic, points(30))
    verdicts, url = cluster.topic(), f"{cluster.tls}/{topic}"
    tls = {"security_protocol": "SSL", "ssl_cafile": keys / "ca.pem"}
    own = dict.fromkeys(["ssl_certfile", "ssl_keyfile"], keys / "client.pem")
    engine(kafka_option=tls | own, output=f"{cluster.tls}/{verdicts}").run(url)
    assert sent_positions(cluster, verdicts) == set(positions(topic, 30))
    with pytest.raises(UsageError, match=r"cannot reach Kafka.*TLS"):
        engine(kafka_option=tls).run(url)


def sasl(keys, mechanism, **more):
    tls = {"security_protocol": "SASL_SSL", "ssl_cafile": keys / "ca.pem"}
    return tls | {"sasl_mechanism": mechanism} | more


def scram(keys, password=PASSWORD):
    return sasl(keys, "SCRAM-SHA-512", sasl_username="reader", sasl_password=password)


def test_scram(cluster, topic, engine, keys):
    cluster.produce(topic, points(30))
    assert engine(kafka_option=scram(keys)).run(f"{cluster.sasl}/{topic}").events == 30
    with pytest.raises(UsageError, match=r"(?i)authentication") as raised:
        engine(kafka_option=scram(keys, "wrong-horse")).run(f"{cluster.sasl}/{topic}")
    assert "horse" not in str(raised.value)


def allow_only(cluster, topic, operation):
    """Once a topic has a rule, all that no rule allows is denied."""
    rule = admin.AclBinding("topic", topic, "literal", "User:reader", "*", operation, "allow")
    cluster.admin.create_acls([rule])[rule].result()
    asked = admin.AclBindingFilter("topic", topic, "literal", None, None, "any", "any")
    eventually(lambda: cluster.admin.describe_acls(asked).result())


def test_denied_by_an_acl(cluster, topic, engine, keys):
    listed, hidden, url = cluster.topic(), cluster.topic(), f"{cluster.sasl}/{{}}".format
    for name in (topic, listed):
        cluster.produce(name, points(30))
    allow_only(cluster, listed, "describe")
    allow_only(cluster, hidden, "alter_configs")

    with pytest.raises(RunError, match=r"(?i)cannot read .*authorization"):
        engine(kafka_option=scram(keys)).run(url(listed))
    with pytest.raises(RunError, match=r"(?i)cannot write .*authorization"):
        engine(kafka_option=scram(keys), output=url(listed)).run(url(topic))
    with pytest.raises(UsageError, match="that this user may see"):
        engine(kafka_option=scram(keys)).run(url(hidden))


class TokenProvider(AbstractTokenProvider):
    def token(self):
        claims = {"sub": "reader", "iat": int(time.time()) - 5, "exp": int(time.time()) + 3600}
        parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
        return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


def test_a_token_provider_signs_in(cluster, topic, engine, client, keys):
    cluster.produce(topic, points(30))
    verdicts = cluster.topic()
    provider = {"sasl_oauth_token_provider": TokenProvider()}
    if client == "confluent":
        provider = {"oauth_cb": lambda _: (TokenProvider().token(), time.time() + 3600)}
    settings = sasl(keys, "OAUTHBEARER", **provider)
    engine(kafka_option=settings, output=f"{cluster.sasl}/{verdicts}").run(
        f"{cluster.sasl}/{topic}"
    )
    assert sent_positions(cluster, verdicts) == set(positions(topic, 30))


@contextmanager
def both_clients(cluster, topic, folder, **options):
    """A live run with each client, so that one slow fault serves both."""
    engines = [
        Engine(
            OnlineKMeans(2),
            kafka_client=client,
            record=folder / f"{client}.jsonl",
            state=folder / client,
            **options,
        )
        for client in CLIENTS
    ]
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(engine.run, cluster.url(topic)) for engine in engines]
        try:
            yield runs
        finally:
            for engine in engines:
                engine.stop()


def wait_until_read(runs, folder, count):
    def is_read():
        assert not any(run.done() and run.result() for run in runs)
        return all(len(lines(folder / f"{client}.jsonl")) > count for client in CLIENTS)

    eventually(is_read, 300)


def assert_each_once(runs, folder, topic, count):
    for client, run in zip(CLIENTS, runs, strict=True):
        assert run.result().events == count
        recorded = [line["@position"] for line in lines(folder / f"{client}.jsonl")[1:]]
        assert sorted(recorded) == sorted(positions(topic, count))


def test_the_only_broker_restarts(cluster, topic, caplog, tmp_path):
    verdicts, [broker] = cluster.topic(), cluster.brokers
    cluster.produce(topic, points(300))
    patient = "delivery_timeout_ms=600000"
    options = {"output": cluster.url(verdicts), "kafka_option": patient}
    with both_clients(cluster, topic, tmp_path, **options) as runs:
        wait_until_read(runs, tmp_path, 300)
        broker.stop()
        try:
            eventually(lambda: caplog.text.count("Cannot reach") >= 2)
        finally:
            broker.start()
        cluster.produce(topic, points(300, first=300))
        wait_until_read(runs, tmp_path, 600)
    assert_each_once(runs, tmp_path, topic, 600)
    assert sent_positions(cluster, verdicts) == set(positions(topic, 600))


def test_a_leader_changes_and_later_an_unclean_election_cuts_the_log(cluster, caplog, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        first, second = pair = list(pool.map(lambda _: cluster.add_broker(), range(2)))
    topic = cluster.topic(replicas=pair, unclean_leader_election_enable="true")
    verdicts = cluster.topic(replicas=[first, cluster.brokers[0]])

    def is_led_by(broker):
        leaders = [partition.leader for partition in cluster.partitions(topic).values()]
        return leaders == [broker.port] * 3 and cluster.offsets(topic)

    cluster.produce(topic, points(300))
    with both_clients(cluster, topic, tmp_path, output=cluster.url(verdicts)) as runs:
        wait_until_read(runs, tmp_path, 300)
        first.stop()
        cluster.produce(topic, points(300, first=300))
        wait_until_read(runs, tmp_path, 600)
        eventually(lambda: f"Broker {second.port} now leads" in caplog.text)
    assert_each_once(runs, tmp_path, topic, 600)
    assert sent_positions(cluster, verdicts) == set(positions(topic, 600))

    # The first broker comes back alone. It lacks 300 events, and other ones take their offsets.
    (later := tmp_path / "later").mkdir()
    with both_clients(cluster, topic, later) as runs:
        wait_until_read(runs, later, 600)
        second.stop()
        first.start()
        eventually(lambda: is_led_by(first), 300)
        cluster.produce(topic, points(600, first=900))
        eventually(lambda: all(run.done() for run in runs), 300)
    for client, run in zip(CLIENTS, runs, strict=True):
        assert "cut short" in str(run.exception())
        assert load(later / client).events <= 600
        options = {"kafka_client": client, "state": tmp_path / client, "until_end": True}
        with pytest.raises(UsageError, match="cut short"):
            Engine(OnlineKMeans(2), **options).run(cluster.url(topic))
        report = Engine(OnlineKMeans(2), accept_loss=True, **options).run(cluster.url(topic))
        assert report.events == 1200
