"""Paging: each incident line goes to every `--notify` address, in order and at least once."""

import logging
import re
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import orjson

from stream_cluster.alerts.outbox import Message, Situation, line_count, without
from stream_cluster.alerts.receivers import Receiver
from stream_cluster.alerts.sender import Sender
from stream_cluster.errors import RunError, UsageError
from stream_cluster.sinks import to_json

log = logging.getLogger("stream_cluster")

# How long the end of a run waits for a receiver that takes nothing.
_PATIENCE_SECONDS = 30.0
_PATIENCE_WITH_STATE = 10.0  # The next run will try again.
_PATIENCE_WHEN_STOPPED = 3.0
_POLL_SECONDS = 0.01

# These services refuse a body that is not of their own shape, which Apprise knows.
_PICKY_SERVICE = re.compile(
    r"https://([\w-]+\.)*(discord(app)?\.com|logic\.azure\.\w+|powerplatform\.\w+"
    r"|chat\.googleapis\.com|webexapis\.com|larksuite\.com|zoom\.us)[:/]",
    re.IGNORECASE,
)


class Delivery:
    """Making one checks the addresses. Nothing is sent before `start`."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self.senders: list[Sender] = []
        self._wanted = _senders_for(addresses)
        self._queues: list[tuple[int, list[Message]]] = []  # by tag, those that have no sender
        self._retired: list[Sender] = []
        self._has_given_up = False

    def restore(self, saved: dict[str, Any]) -> None:
        self._queues = [(one["tag"], orjson.loads(one["messages"])) for one in saved["queues"]]

    def snapshot(self) -> dict[str, Any]:
        queues = self._queues + [(sender.tag, sender.unsent()) for sender in self.senders]
        return {"queues": [{"tag": tag, "messages": to_json(own).decode()} for tag, own in queues]}

    def change(self, addresses: Sequence[str]) -> None:
        """Check other addresses, which the next `start` takes up."""
        self._wanted = _senders_for(addresses)

    def start(self, situation: Situation) -> None:
        """The lines of an address that is gone go to those that are new, as after a mended typo."""
        running = {sender.address: sender for sender in self.senders}
        senders, new = [], []
        for wanted in self._wanted:
            sender = running.pop(wanted.address, wanted)
            sender.name = wanted.name
            senders.append(sender)
            stored = next((queue for queue in self._queues if queue[0] == sender.tag), None)
            if stored:
                self._queues.remove(stored)
                sender.start(stored[1], situation)
            elif sender not in self.senders:
                new.append(sender)
        for gone in running.values():
            gone.close()
            self._queues.append((gone.tag, gone.unsent()))
        left = max((messages for _, messages in self._queues), key=line_count, default=[])
        for sender in new:
            sender.start(left, situation)
        self.senders, self._retired = senders, [*self._retired, *running.values()]
        if senders or not left:
            self._queues = []
        if left and not new:
            fate = "never reached an address that is gone" if senders else "wait for --notify"
            log.warning(f"{line_count(left):,} unsent incident lines {fate}.")

    def send(self, lines: Sequence[Message], *, caught_up: bool) -> None:
        """Returns at once. `caught_up` says that the source has nothing more to read for now."""
        for sender in self.senders:
            sender.add(lines, caught_up=caught_up)

    def erase(self, entities: Collection[str]) -> None:
        for sender in self.senders:
            sender.erase(entities)
        for _, messages in self._queues:
            messages[:] = [without(message, entities) for message in messages]

    def unsent(self) -> int:
        return sum(line_count(sender.unsent()) for sender in self.senders)

    def delivered(self) -> int:
        return sum(sender.delivered for sender in (*self.senders, *self._retired))

    def failures(self) -> int:
        return sum(sender.failures for sender in (*self.senders, *self._retired))

    def drain(self, *, has_state: bool, stopped: Callable[[], bool]) -> None:
        """Wait while the receivers take what is left, at the end of a run."""
        for sender in self.senders:
            sender.drain()
        patience = _PATIENCE_WITH_STATE if has_state else _PATIENCE_SECONDS
        left, deadline = 0, 0.0
        while any(sender.unsent() and not sender.is_refused for sender in self.senders):
            now = time.monotonic()
            if left != (unsent := self.unsent()) and not (left and stopped()):
                left, deadline = unsent, now + patience
            if stopped():
                deadline = min(deadline, now + _PATIENCE_WHEN_STOPPED)
            if self._has_given_up or now >= deadline:
                self._has_given_up = True
                return
            time.sleep(_POLL_SECONDS)

    def conclude(self, *, has_state: bool, was_stopped: bool) -> None:
        """Say what is unsent. That is a failure if it is lost, or if it is being refused."""
        for sender in self.senders:
            if count := line_count(sender.unsent()):
                fate = "The next run sends them" if has_state else "Only --state keeps them"
                problem = (
                    f"incident lines not delivered to {sender.name}: {count:,}, because "
                    f"{sender.error or 'it is slow to answer'}. {fate}"
                )
                if not has_state or (sender.is_refused and not was_stopped):
                    raise RunError(problem)
                log.warning(f"{problem[0].upper()}{problem[1:]}.")

    def close(self) -> None:
        for sender in self.senders:
            sender.close()


def _senders_for(addresses: Sequence[str]) -> list[Sender]:
    senders = []
    for number, address in enumerate(addresses, 1):
        name = f"--notify address {number}"
        try:
            receivers = _receivers_at(address)
        except UsageError:
            raise
        except ValueError:
            raise UsageError(
                f"{name} is neither a valid http(s):// or alertmanager(s):// address nor one that "
                "Apprise knows"
            ) from None
        if len(receivers) == 1:
            senders.append(Sender(receivers[0], name, address))
            continue
        for target, receiver in enumerate(receivers, 1):
            senders.append(Sender(receiver, f"target {target} of {name}", f"{address} {target}"))
    return senders


def _receivers_at(address: str) -> Sequence[Receiver]:
    # Imported here, since most runs have no address.
    from stream_cluster.alerts.alertmanager import Alertmanager
    from stream_cluster.alerts.apprise_service import apprise_services
    from stream_cluster.alerts.webhook import Webhook

    scheme = address.partition("://")[0].lower()
    if scheme in ("alertmanager", "alertmanagers"):
        return [Alertmanager(address)]
    if scheme not in ("http", "https"):
        return apprise_services(address)
    if _PICKY_SERVICE.match(address):
        with suppress(ValueError):  # Discord's address for Slack's bodies is a plain webhook.
            return apprise_services(address)
    return [Webhook(address)]
