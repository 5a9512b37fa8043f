"""The services that Apprise knows, which get a message's text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from stream_cluster.alerts.receivers import DeliveryError, Message, inert
from stream_cluster.common.extras import needed
from stream_cluster.errors import UsageError


class AppriseService:
    def __init__(self, address: str) -> None:
        with needed("notify", UsageError):
            import apprise

        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        with _libraries_silenced():
            if not self._apprise.add([address]):
                raise ValueError

    def send(self, message: Message) -> None:
        with _libraries_silenced():
            taken = self._apprise.notify(
                f"{inert(message['text'])} {message.get('link', '')}".strip(),
                title=f"stream-cluster: {message['status']}",
                notify_type="success" if message["status"] == "resolved" else "warning",
                body_format="text",
            )
        if not taken:
            raise DeliveryError("Apprise could not deliver to it")


_handling_secrets = ContextVar("handling_secrets", default=False)


def _may_be_logged(record: logging.LogRecord) -> bool:
    return not _handling_secrets.get()


@contextmanager
def _libraries_silenced() -> Iterator[None]:
    """They log addresses. Other uses of them in the same program are left alone."""
    for name in ("apprise", "urllib3.connectionpool", "urllib3.connection"):
        logging.getLogger(name).addFilter(_may_be_logged)
    token = _handling_secrets.set(True)
    try:
        yield
    finally:
        _handling_secrets.reset(token)
