"""The services that Apprise knows: chats, which show a text, and pagers, which hold incidents."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from stream_cluster.alerts.outbox import DigestOutbox, Message, Outbox
from stream_cluster.alerts.receivers import (
    LONGEST_TEXT,
    DeliveryError,
    Receiver,
    inert,
    text_with_link,
)
from stream_cluster.common.extras import needed
from stream_cluster.errors import UsageError

# What Apprise's plugins call the value by which a pager tells one incident from another.
_IDENTITIES = ("dedup", "alias", "entity_id", "external_id", "thirdparty")


def apprise_services(address: str) -> list[Receiver]:
    """One for each target of the address, so that one which fails holds up no other."""
    with needed("notify", UsageError):
        import apprise

    def plugin_for(settings: dict[str, Any]) -> Any:
        asset = apprise.AppriseAsset(async_mode=False)
        return apprise.Apprise.instantiate(dict(settings), asset=asset)

    with _libraries_silenced():
        settings = apprise.plugins.url_to_dict(address)  # type: ignore[no-untyped-call]
        if settings is None or (whole := plugin_for(settings)) is None:
            raise ValueError
        identity = next((name for name in _IDENTITIES if hasattr(whole, name)), None)
        targets = settings.get("targets")
        if isinstance(targets, list) and len(targets) > 1 and identity != "alias":
            parts = [plugin_for(settings | {"targets": [target]}) for target in targets]
            is_split = None not in parts and sum(map(len, parts)) == len(whole)
            plugins = parts if is_split else [whole]
        else:  # Opsgenie's targets are the responders of one alert.
            plugins = [whole]
    return [_Pager(plugin, identity) if identity else _Chat(plugin) for plugin in plugins]


class _Chat:
    def __init__(self, plugin: Any) -> None:
        self.outbox, self._plugin = DigestOutbox(), plugin

    def send(self, message: Message) -> None:
        kind = "success" if message["status"] == "resolved" else "warning"
        _notify(self._plugin, message, f"stream-cluster: {message['status']}", kind)


class _Pager:
    def __init__(self, plugin: Any, identity: str) -> None:
        self.outbox, self._plugin, self._identity = Outbox(), plugin, identity
        plugin.action = "map"  # so that a success closes the incident
        plugin.request_rate_per_sec = 0  # A page does not wait its turn. One that fails is retried.
        if hasattr(plugin, "batch_size"):
            plugin.batch_size = plugin.default_batch_size

    def send(self, message: Message) -> None:
        plugin, status = self._plugin, message["status"]
        identity = "stream-cluster-" + message["incident"].replace(" ", "-")
        setattr(plugin, self._identity, identity)
        module = vars(sys.modules[type(plugin).__module__])
        regions = module.get("OPSGENIE_API_LOOKUP") or module.get("JIRA_API_LOOKUP")
        if regions and status in ("worse", "resolved"):
            # These two plugins find an alert by an id that they hold in memory, which a restart
            # loses. The services can also find it by its alias.
            action = "close" if status == "resolved" else "notes"
            url = f"{regions[plugin.region_name]}/{identity}/{action}"
            content, query = {"note": text_with_link(message)}, {"identifierType": "alias"}
            with _libraries_silenced():
                if not plugin._fetch(module["requests"].post, url, content, query)[0]:
                    raise DeliveryError("Apprise could not deliver to it")
            return
        title = inert(message["text"], plugin.title_maxlen)
        _notify(plugin, message, title, "success" if status == "resolved" else "failure")


def _notify(plugin: Any, message: Message, title: str, kind: str) -> None:
    import apprise

    longest = min(plugin.body_maxlen - len(title) - 2, LONGEST_TEXT)  # It may join the two.
    with _libraries_silenced():
        service = apprise.Apprise(plugin, asset=plugin.asset)
        if not service.notify(text_with_link(message, longest), title, kind, body_format="text"):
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
