"""The latest Server-Sent Events. All clients read one copy, so a slow one holds nothing."""

import secrets
from collections import deque
from collections.abc import Iterable
from itertools import islice
from threading import Lock

from stream_cluster.dashboard.page import to_json

_MOST_MESSAGES = 4096
_MOST_BYTES = 8 << 20
_BYTES_AT_ONCE = 256 << 10


def message(name: str, data: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), to_json(data))


class Backlog:
    def __init__(self) -> None:
        self._run = secrets.token_hex(4)  # in each id, so that those of another run are known
        self._messages: deque[bytes] = deque()
        self._first = self._bytes = 0
        self._lock = Lock()

    def publish(self, name: str, lines: Iterable[object]) -> None:
        for line in lines:
            with self._lock:
                number = self._first + len(self._messages)
                self._messages.append(f"id: {self._run}-{number}\n".encode() + message(name, line))
                self._bytes += len(self._messages[-1])
                while len(self._messages) > _MOST_MESSAGES or self._bytes > _MOST_BYTES:
                    self._bytes -= len(self._messages.popleft())
                    self._first += 1

    def cursor_after(self, last_id: str) -> int:
        """Where a client goes on that saw this id last. A new one gets all that is still held."""
        run, _, number = last_id.partition("-")
        is_ours = run == self._run and number.isdecimal() and len(number) < 20
        return int(number) + 1 if is_ours else self._first

    def read(self, cursor: int) -> tuple[bytes, int]:
        """Some of the messages from `cursor` on, and the cursor that follows them."""
        with self._lock:
            missed, chunk = self._first - cursor, bytearray()
            if missed > 0:
                chunk += message("skipped", {"messages": missed})
                cursor = self._first
            if cursor < self._first + len(self._messages):
                for text in islice(self._messages, cursor - self._first, None):
                    chunk += text
                    cursor += 1
                    if len(chunk) > _BYTES_AT_ONCE:
                        break
        return bytes(chunk), cursor
