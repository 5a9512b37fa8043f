"""Paging: each incident line goes to every `--notify` address, in order and at least once."""

import logging
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from stream_cluster.alerts.digests import line_count
from stream_cluster.alerts.receivers import Message, Receiver
from stream_cluster.alerts.sender import Sender
from stream_cluster.errors import RunError, UsageError
from stream_cluster.sinks import to_json

log = logging.getLogger("stream_cluster")

# How long the end of a run waits for a receiver that takes nothing.
_PATIENCE_SECONDS = 30.0
_PATIENCE_WITH_STATE = 10.0  # The next run will try again.
_PATIENCE_WHEN_STOPPED = 3.0
_POLL_SECONDS = 0.01


class Delivery:
    """Making one checks the addresses. Nothing is sent before `start`."""

    def __init__(self, addresses: Sequence[str]) -> None:
        names = [f"--notify address {number}" for number in range(1, len(addresses) + 1)]
        self.senders = [
            Sender(_make_receiver(address, name), name)
            for address, name in zip(addresses, names, strict=True)
        ]
        # Two bytes tell a run's addresses apart, and are too few to give one away.
        self._tags = [zlib.crc32(address.encode()) & 0xFFFF for address in addresses]
        self._has_given_up = False
        self._unclaimed: list[dict[str, Any]] = []

    def restore(self, saved: dict[str, Any]) -> None:
        """The lines of an address that is gone go to those that are new, as after a mended typo."""
        queues = list(saved["queues"])
        new = []
        for sender, tag in zip(self.senders, self._tags, strict=True):
            if own := next((queue for queue in queues if queue["tag"] == tag), None):
                queues.remove(own)
                sender.restore(orjson.loads(own["messages"]))
            else:
                new.append(sender)
        orphans: list[list[Message]] = [orjson.loads(queue["messages"]) for queue in queues]
        left = max([[], *orphans], key=_lines)
        for sender in new:
            sender.restore(left)
        if left and not self.senders:
            self._unclaimed = queues
            log.warning(f"{_lines(left):,} unsent incident lines wait for a run with --notify.")
        elif left and not new:
            log.warning(f"{_lines(left):,} incident lines never reached an address that is gone.")

    def snapshot(self) -> dict[str, Any]:
        queues = [
            {"tag": tag, "messages": to_json(sender.unsent()).decode()}
            for sender, tag in zip(self.senders, self._tags, strict=True)
        ]
        return {"queues": queues or self._unclaimed}

    def start(self) -> None:
        for sender in self.senders:
            sender.start()

    def send(self, lines: Sequence[Message], *, caught_up: bool) -> None:
        """Returns at once. `caught_up` says that the source has nothing more to read for now."""
        for sender in self.senders:
            sender.add(lines, caught_up=caught_up)

    def unsent(self) -> int:
        return sum(_lines(sender.unsent()) for sender in self.senders)

    def delivered(self) -> int:
        return sum(sender.delivered for sender in self.senders)

    def failures(self) -> int:
        return sum(sender.failures for sender in self.senders)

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
            if count := _lines(sender.unsent()):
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


def _make_receiver(address: str, name: str) -> Receiver:
    """`name` stands for the address in errors."""
    # Imported here, since most runs have no address.
    from stream_cluster.alerts.apprise_service import AppriseService
    from stream_cluster.alerts.webhook import Webhook

    is_webhook = address.lower().startswith(("http://", "https://"))
    try:
        return Webhook(address) if is_webhook else AppriseService(address)
    except UsageError:
        raise
    except ValueError:
        raise UsageError(
            f"{name} is neither a valid http(s):// address nor one that Apprise knows"
        ) from None


def _lines(messages: Sequence[Message]) -> int:
    return sum(map(line_count, messages))
