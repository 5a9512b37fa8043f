"""Wait on a blocking iterator without being blocked by it."""

from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Generic, TypeVar

from stream_cluster.formats.records import BATCH_BYTES
from stream_cluster.sources.base import IDLE_WAIT

Item = TypeVar("Item")

_LAST_WAIT = 0.25  # seconds, after a stop, for the item that is on its way


class _End:
    def __init__(self, error: BaseException | None) -> None:
        self.error = error


class Background(Generic[Item]):
    """A thread pulls the items, but never more than were asked for, or than fill a batch."""

    def __init__(
        self,
        items: Iterator[Item],
        count: Callable[[Item], int],
        size: Callable[[Item], int],
        stopped: Callable[[], bool],
    ) -> None:
        self._count, self._size, self._stopped = count, size, stopped
        # Each item comes with the count and the bytes of all so far.
        self._queue: SimpleQueue[tuple[Item, int, int] | _End] = SimpleQueue()
        self._asked = Event()
        self._allowed = self._taken = self._taken_bytes = 0
        self._closed = False
        self._end: _End | None = None
        self._thread = Thread(
            target=self._pull, args=(items,), name="stream-cluster source", daemon=True
        )
        self._thread.start()

    def take(self, limit: int) -> list[Item] | None:
        """What has come, after a short wait if nothing has; None at the end."""
        items: list[Item] = []
        if self._end is None:
            if self._stopped():
                self.close()
                self._thread.join(_LAST_WAIT)
                self._queue.put(_End(None))
            else:
                self._allowed = self._taken + limit
                self._asked.set()
            try:
                arrived = [self._queue.get(timeout=IDLE_WAIT)]
            except Empty:
                return []
            arrived += [self._queue.get() for _ in range(self._queue.qsize())]
            self._end = next((item for item in arrived if isinstance(item, _End)), None)
            if pulled := [item for item in arrived if not isinstance(item, _End)]:
                items = [item for item, _, _ in pulled]
                _, self._taken, self._taken_bytes = pulled[-1]
        if not items and self._end and self._end.error:
            raise self._end.error
        return items or None

    def close(self) -> None:
        self._closed = True
        self._allowed = 0
        self._asked.set()

    def _pull(self, items: Iterator[Item]) -> None:
        pulled = pulled_bytes = 0
        try:
            while not self._closed and not self._stopped():
                if pulled < self._allowed and pulled_bytes < self._taken_bytes + BATCH_BYTES:
                    item = next(items)
                    pulled += self._count(item)
                    pulled_bytes += self._size(item)
                    self._queue.put((item, pulled, pulled_bytes))
                else:
                    self._asked.wait()
                    self._asked.clear()
        except StopIteration:
            self._queue.put(_End(None))
        except BaseException as error:
            self._queue.put(_End(error))
