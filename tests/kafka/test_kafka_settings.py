import logging
import zipfile
from contextlib import closing

import pytest
from brokers import points
from gateway import Gateway

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.errors import UsageError
from stream_cluster.options import Kafka

SECRET = "correct=horse,battery"


@pytest.fixture
def guarded(mock, tmp_path):
    """The address of a broker behind TLS and SASL, with 30 `events` and an empty `verdicts`."""
    for topic in ("events", "verdicts"):
        mock.create(topic, 3)
    mock.produce("events", points(30))
    with closing(Gateway(mock, "reader", SECRET, tmp_path / "ca.pem")) as gateway:
        yield f"kafka://127.0.0.1:{gateway.port}"


def secure(kafka, tmp_path, **changes):
    settings = {
        "security.protocol": "sasl_ssl",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "reader",
        "sasl.password": SECRET,
        "ssl.ca.location": tmp_path / "ca.pem",
    }
    given = {name: value for name, value in (settings | changes).items() if value}
    return [*kafka["kafka_option"], *(f"{name}={value}" for name, value in given.items())]


@pytest.mark.slow
def test_tls_and_sasl_from_options_config_and_environment_together(guarded, command, tmp_path):
    (tmp_path / "run.toml").write_text(
        '[kafka]\nuntil-end = true\nfrom = "earliest"\npartitions = [0, 1]\n'
        '[kafka.kafka-option]\nsecurity.protocol = "SASL_SSL"\nssl_cafile = "ca.pem"\n'
        'sasl_mechanism = "PLAIN"\nsasl_plain_username = "overridden"\n'
    )
    process = command(
        *("kmeans", f"{guarded}/events", "-k", 2, "--output", f"{guarded}/verdicts"),
        *("--config", "run.toml", "--kafka-option", "sasl.username=reader", "--state", "state"),
        environment={"STREAM_CLUSTER_KAFKA_SASL_PLAIN_PASSWORD": SECRET},
    )
    said = process.communicate(timeout=90)[0]
    assert process.returncode == 0, said
    assert "Judged 20 events" in said
    assert SECRET not in said


def test_a_secret_reaches_no_log_and_no_snapshot(guarded, engine, kafka, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    secured = engine(kafka_option=secure(kafka, tmp_path), state=tmp_path / "state")
    assert secured.run(f"{guarded}/events").events == 30
    assert SECRET not in caplog.text + repr(secured.options)
    with zipfile.ZipFile(tmp_path / "state" / "snapshot.zip") as snapshot:
        assert not any(SECRET.encode() in snapshot.read(name) for name in snapshot.namelist())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sasl.password": "wrong-horse"}, "authentication"),
        ({"ssl.ca.location": ""}, "certificate"),
    ],
)
def test_a_refused_connection_names_its_cause(guarded, engine, kafka, tmp_path, change, cause):
    with pytest.raises(UsageError, match=f"(?i){cause}") as raised:
        engine(kafka_option=secure(kafka, tmp_path, **change)).run(f"{guarded}/events")
    assert "horse" not in str(raised.value)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("horse", "NAME=VALUE"),
        ("sasl_pasword=horse", "sasl.pasword"),
        ("enable.auto.commit=true", "cannot be set"),
        ("auto_offset_reset=latest", "--accept-loss"),
        ("ssl.key.location=horse.pem", "ssl_keyfile .* does not exist"),
        ("acks=0", "confirmed"),
        ("security_protocol=sometimes", "security.protocol"),
    ],
)
def test_bad_client_options(cluster, engine, option, message):
    with pytest.raises(UsageError, match=message) as raised:
        engine(kafka_option=option).run(cluster.url("events"))
    assert "horse" not in str(raised.value)


@pytest.mark.parametrize(
    "address",
    [
        "kafka:/{}/t",
        "kafka://{}",
        "kafka:///t",
        "kafka://{}00000/t",
        "kafka://{}/a,b",
        "kafka://me:horse@{}/t",
    ],
)
def test_bad_addresses(cluster, address):
    with pytest.raises(UsageError, match=r"Kafka address|one topic") as raised:
        Engine(OnlineKMeans()).run(address.format(cluster.servers))
    assert "horse" not in str(raised.value)


@pytest.mark.parametrize(
    "text", ["2023-11-14T22:13:20", "2023-11-14 23:13:20+01:00", "1700000000", 1_700_000_000_000]
)
def test_spellings_of_a_start_time(text):
    assert Kafka(from_=text).start_time() == 1_700_000_000_000


@pytest.mark.parametrize(
    "options", [{"from_": "soon"}, {"partitions": "a"}, {"kafka_client": "java"}, {"group": "g"}]
)
def test_options_that_make_no_sense(options):
    with pytest.raises(UsageError, match="--" + next(iter(options)).strip("_").replace("_", "-")):
        Engine(OnlineKMeans(), **options).run([{"x": 1}])


def test_the_log_level_of_confluent_can_be_set(cluster, topic):
    options = {"kafka_client": "confluent", "kafka_option": "log_level=1", "until_end": True}
    cluster.produce(topic, points(3))
    assert Engine(OnlineKMeans(1), **options).run(cluster.url(topic)).events == 3
