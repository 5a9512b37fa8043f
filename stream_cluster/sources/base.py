"""What every source offers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from stream_cluster.formats.records import Records

# Where a source stands, in JSON values only. User text is never a key.
Position = dict[str, Any]

PEEK_BYTES = 128 * 2**20  # of records, past which a source does not look ahead
IDLE_WAIT = 0.05  # seconds that a read may wait before it gives an empty batch


class Progress(NamedTuple):
    fraction: float | None = None  # of a finite input that has been read
    lag: int | None = None  # records waiting in a topic or on a server
    is_history: bool = False  # It is reading the past, to learn from. That pages nobody.


class Source(Protocol):
    """A stream of records, pulled in batches."""

    rewindable: bool  # whether it can be read ahead at no risk of waiting, and read again
    finite: bool  # whether it is known to end
    paths: Sequence[Path]  # the files it reads, which no output may overwrite

    def read(self, limit: int) -> Records | None:
        """Up to `limit` records, at once; an empty batch after a short wait; None at the end."""

    def peek(self, limit: int) -> Iterator[Records]:
        """The batches that `read` will give, `limit` records in all, without consuming them.

        An empty batch means that nothing more is there yet. The iterator stops at the end. It also
        stops at the record that reaches PEEK_BYTES, and then its last batch is an empty one.
        """

    def position(self) -> Position:
        """The place just after the last record that `read` gave."""

    def seek(self, position: Position) -> None:
        """Go to a saved place, or raise UsageError if the input is no longer the same.

        A source that is not rewindable skips nothing, and only carries on the numbering.
        """

    def commit(self, position: Position) -> None:
        """Hear that a snapshot holding this position is safely stored."""

    def stop(self) -> None:
        """Take in nothing more. It is safe in a signal handler.

        A source that is not rewindable then gives the whole records that it has taken, and ends.
        """

    def progress(self) -> Progress: ...

    def close(self) -> None: ...


def peeked(coming: Iterator[Records], limit: int) -> Iterator[Records]:
    """The batches to come, as far as `Source.peek` goes. No further one is asked for."""
    room = PEEK_BYTES
    while limit > 0 and (records := next(coming, None)) is not None:
        records = records.slice(0, limit)
        sizes = records.sizes()
        yield records.slice(0, int(sizes.cumsum().searchsorted(room)) + 1)
        limit, room = limit - len(records), room - sizes.sum()
        if room <= 0:
            yield records.slice(0, 0)
            return
