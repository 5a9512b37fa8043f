"""Reaching a topic at the start of a run."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from threading import Timer

from stream_cluster.common.extras import needed
from stream_cluster.common.outage import ClientError, Outage, RefusedError
from stream_cluster.errors import RunError, UsageError
from stream_cluster.kafka.address import Address
from stream_cluster.kafka.client import Admin, Client, TopicDescription
from stream_cluster.kafka.settings import Settings
from stream_cluster.options.kafka import Kafka

log = logging.getLogger("stream_cluster")

_NOBODY_THERE = re.compile(
    "refused|resol|name or service|unreachable|no route|timed out|no answer|transport failure",
    re.IGNORECASE,
)
_QUIET_SECONDS = 2.0  # A client takes longer than this to say why it cannot connect.


def make_client(address: Address, options: Kafka) -> Client:
    settings = Settings(options.kafka_option)
    if options.kafka_client == "kafka-python":
        from stream_cluster.kafka.python_client import PythonClient

        return PythonClient(address, settings, options.group)
    with needed("confluent", UsageError):
        from stream_cluster.kafka.confluent_client import ConfluentClient
    return ConfluentClient(address, settings, options.group)


@contextmanager
def connecting(address: Address) -> Iterator[None]:
    """Gives a client's failure as the user's error."""
    try:
        yield
    except RefusedError as error:
        raise UsageError(
            f"cannot reach Kafka at {address.servers}: {error}. Check the address, the TLS and "
            "SASL settings in --kafka-option, and this user's rights"
        ) from None
    except ClientError as error:
        raise RunError(f"cannot reach Kafka at {address.servers}: {error}") from None


def wait_for_topic(
    client: Client, outage: Outage, stopped: Callable[[], bool]
) -> tuple[Admin, TopicDescription]:
    """A broker that had to be waited for may lack its topics at first, so they get time too."""
    address = client.address

    def connect() -> tuple[Admin, TopicDescription]:
        with ExitStack() as on_failure:
            try:
                admin = client.admin()
                on_failure.callback(admin.close)
                description = admin.describe()
            except ClientError as error:
                if outage.is_on or _NOBODY_THERE.search(str(error)):
                    raise
                raise RefusedError(error) from None  # as a port for TLS does to a plain client
            if description.leaders:
                on_failure.pop_all()
                return admin, description
            missing = f"has no topic {address.topic!r} that this user may see"
            if outage.is_on or notice.finished.is_set():
                raise ClientError(f"it {missing}")
            near = get_close_matches(address.topic, list(admin.topics()), n=1, cutoff=0.75)
            advice = f"; did you mean {near[0]!r}?" if near else ". Create it first"
            raise UsageError(f"Kafka at {address.servers} {missing}{advice}")

    notice = Timer(_QUIET_SECONDS, log.info, [f"Waiting for Kafka at {address.servers}."])
    notice.start()
    try:
        return outage.until_answered(connect, stopped)
    finally:
        notice.cancel()
